"""What the repositories share: turning rows into records, and back."""

import dataclasses
from collections.abc import Hashable, Iterable
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Executable, Select, Table, delete, select, update

from flow_defs.ledger.database import Database
from flow_defs.ledger.records import LoadId

R = TypeVar("R")


class Repository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def _fetch(self, record_type: type[R], query: Executable) -> list[R]:
        adapter = _adapter(cast(Hashable, record_type))
        return [adapter.validate_python(row) for row in self._database.rows(query)]

    def _select(self, record_type: type[R], table: Table, *conditions: ColumnElement[bool]) -> list[R]:
        """In the order of the table's key."""
        return self._fetch(record_type, select_for(record_type, table).where(*conditions).order_by(*table.primary_key))

    def _search(self, record_type: type[R], table: Table, *conditions: ColumnElement[bool]) -> list[R]:
        """In any order. To sort by the key, SQLite would walk all of a pipeline's rows in place of an index."""
        return self._fetch(record_type, select_for(record_type, table).where(*conditions))

    def _first(self, record_type: type[R], table: Table, *conditions: ColumnElement[bool]) -> R | None:
        return next(iter(self._select(record_type, table, *conditions)), None)

    def _insert(self, table: Table, records: Iterable[Any], **more_columns: Any) -> None:
        self._database.insert(table, [vars(record) | more_columns for record in records])

    def _update(self, table: Table, *conditions: ColumnElement[bool], **values: Any) -> None:
        self._database.execute(update(table).where(*conditions).values(values))

    def _delete(self, table: Table, *conditions: ColumnElement[bool]) -> None:
        self._database.execute(delete(table).where(*conditions))


def select_for(record_type: type[Any], table: Table) -> Select[Any]:
    """Only the columns that the record has: others, such as a load's plan, may be large."""
    return _select_for(cast(Hashable, record_type), table)


@cache
def _select_for(record_type: Any, table: Table) -> Select[Any]:
    return select(*(table.c[field.name] for field in dataclasses.fields(record_type)))


def of_load(table: Table, load: LoadId) -> ColumnElement[bool]:
    return (table.c.pipeline == load.pipeline) & (table.c.load == load.number)


@cache
def _adapter(record_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(record_type)
