"""One load's change to one table. Every choice has been made; the table only carries it out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from flow_defs.records.stored import Blob, Stored
from flow_defs.storage.sql import Sql, quote, quoted, same
from flow_defs.storage.store import Store


@dataclass(frozen=True)
class Marker:
    pipeline: str
    load: int


@dataclass(frozen=True)
class Match:
    """The rows whose `columns` equal those of some row in a DuckDB relation."""

    columns: tuple[str, ...]
    relation: str

    def found(self, alias: str) -> str:
        return f"EXISTS (SELECT 1 FROM {self.relation} m WHERE {same(self.columns, 'm', alias)})"


class StagedMatch(Stored):
    columns: tuple[str, ...]
    blobs: list[Blob]

    def open(self, sql: Sql, staging: Store) -> Match:
        staged = sql.parquet(staging, [blob.path for blob in self.blobs])
        return Match(self.columns, sql.table(f"SELECT {quoted(self.columns)} FROM {staged}"))


class Declaration(Stored):
    """What flow.yaml says of a target in a system."""

    table: str
    is_managed: bool = True
    columns: dict[str, str]
    key: tuple[str, ...] = ()


class Change(Stored):
    target: str
    # The target's system, or None for Delta.
    system: str | None = None
    declared: Declaration | None = None
    table_id: str
    key: tuple[str, ...] = ()
    # These three apply to the stored rows: remove all, remove some, set one column to null in some.
    wipe: bool = False
    deletes: list[StagedMatch] = []
    nulls: list[StagedMatch] = []
    # Whole rows. With `replaces_keys`, some take the place of the stored row with their key.
    rows: list[Blob] = []
    replaces_keys: bool = False
    # Only for a table whose `refusals` ask for a screen. The rows have an ABSENT mark for each of these columns, and
    # those of a keyed target also RESTARTS. With `merges`, a row updates its key even if another writer has added it.
    silent_columns: tuple[str, ...] = ()
    merges: bool = False

    @property
    def blobs(self) -> list[Blob]:
        return [*self.rows, *(blob for match in (*self.deletes, *self.nulls) for blob in match.blobs)]

    @property
    def is_empty(self) -> bool:
        return not self.wipe and not self.blobs


def surviving(relation: str, columns: Iterable[str], deletes: Sequence[Match], nulls: Sequence[Match]) -> str:
    """A query for what deletes and nulls leave of a relation."""
    cleared = {match.columns[0]: [m.found("s") for m in nulls if m.columns == match.columns] for match in nulls}
    values = [
        f"CASE WHEN {' OR '.join(cleared[name])} THEN NULL ELSE s.{quote(name)} END AS {quote(name)}"
        if name in cleared
        else f"s.{quote(name)}"
        for name in columns
    ]
    kept = " AND ".join(f"NOT {match.found('s')}" for match in deletes) or "true"
    return f"SELECT {', '.join(values)} FROM {relation} s WHERE {kept}"
