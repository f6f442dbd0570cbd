"""All that the ledger knows of one pipeline, as plain rows. With such a copy the journal can start again."""

from collections.abc import Iterable, Iterator
from typing import Any, TypedDict

from sqlalchemy import JSON, Column, ColumnElement, Table, Text, cast, select

from flow_defs.ledger import tables
from flow_defs.ledger.records import LoadState
from flow_defs.ledger.repository import Repository

_TABLES = {
    table.name: table
    for table in (
        *(tables.loads, tables.marks, tables.write_log, tables.requests),
        *(tables.files, tables.deliveries, tables.past_deliveries, tables.archives),
        *(tables.errors, tables.replays, tables.rulings, tables.outbox),
    )
}


class CopiedRows(TypedDict):
    """It is stored: a column that a later format adds must be nullable, and one that it renames be translated."""

    table: str
    # By name, without `pipeline` and those that are all null. JSON stays text.
    columns: dict[str, list[Any]]


class LedgerCopies(Repository):
    def read(self, pipeline: str) -> Iterator[CopiedRows]:
        """The caller holds the lease, so no load changes them meanwhile."""
        for table in _TABLES.values():
            columns = [column for column in table.columns if column.name != "pipeline"]
            for rows in self._database.pages(select(*map(_as_stored, columns)).where(*_lasting(table, pipeline))):
                by_name = zip((column.name for column in columns), map(list, zip(*rows, strict=True)), strict=True)
                filled = {name: values for name, values in by_name if values.count(None) < len(values)}
                yield CopiedRows(table=table.name, columns=filled)

    def restore(self, pipeline: str, copy: Iterable[CopiedRows]) -> None:
        """In place of what the ledger has."""
        with self._database.transaction():
            for table in _TABLES.values():
                self._delete(table, *_lasting(table, pipeline))
            for rows in copy:
                count = len(next(iter(rows["columns"].values())))
                columns = rows["columns"] | {"pipeline": [pipeline] * count}
                self._database.insert_as_stored(_TABLES[rows["table"]], columns, if_taken="NOTHING")


def _as_stored(column: Column[Any]) -> ColumnElement[Any]:
    return cast(column, Text) if isinstance(column.type, JSON) else column


def _lasting(table: Table, pipeline: str) -> Iterator[ColumnElement[bool]]:
    yield table.c.pipeline == pipeline
    if table is tables.loads:
        yield table.c.state == LoadState.COMMITTED
