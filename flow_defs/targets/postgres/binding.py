"""A target's declared columns, set against those that its PostgreSQL table has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.targets.change import Declaration
from flow_defs.targets.postgres.columns import StoredColumn, postgres_type
from flow_defs.targets.postgres.entry import CatalogEntry, UniqueIndex


@dataclass(frozen=True)
class BoundTable:
    entry: CatalogEntry
    is_managed: bool
    # The product's type of each column that loads read and write. The others are their owner's alone.
    types: dict[str, str]
    key: tuple[str, ...]

    @property
    def table(self) -> str:
        return self.entry.qualified

    def column(self, name: str) -> StoredColumn:
        return self.entry.columns[name]

    @property
    def other_unique_indexes(self) -> list[UniqueIndex]:
        return [index for index in self.entry.unique_indexes if not index.is_on(self.key)]

    @property
    def adds_values(self) -> bool:
        """Whether a stored row may be other than the row that was put."""
        return any(
            self.types.get(name) != column.own_type or name not in self.types or column.default
            for name, column in self.entry.columns.items()
        )

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is just as the product makes a table, and so takes any row."""
        entry = self.entry
        if not self.is_managed or self.adds_values:
            return False
        if any(
            column.domains or (column.is_required and name not in self.key) for name, column in entry.columns.items()
        ):
            return False
        if entry.may_skip_rows or entry.has_other_limits:
            return False
        return not (entry.checks or self.other_unique_indexes or entry.foreign_keys or entry.is_referred_to)

    def widened_to(self, declared: Mapping[str, str]) -> "BoundTable":
        """As it will be once the load has widened its columns. Only for trying rows."""
        wider = {name: kind for name, kind in declared.items() if self.types.get(name, kind) != kind}
        for name, kind in wider.items():
            self.entry.columns[name] = replace(self.column(name), type=postgres_type(kind))
        return replace(self, types=self.types | wider)

    def is_same(self, columns: Sequence[str], stored: str, other: str) -> str:
        """A join condition between the table and a relation that has these columns in their stored form."""
        pairs = (f"{self.column(name).of(stored)} = {self.column(name).of(other)}" for name in columns)
        return " AND ".join(pairs)


def bind(entry: CatalogEntry, declared: Declaration | None, loaded: Collection[str] | None) -> BoundTable:
    """`loaded` are the columns that the last load knew, if that is on record: any other was added by someone else."""
    wanted = declared.columns if declared else {}
    is_managed = declared is None or declared.is_managed
    types = {}
    for name, column in entry.columns.items():
        if name in wanted or name in ADDED_COLUMNS:
            types[name] = _type_of(column, wanted.get(name) or ADDED_COLUMNS[name], is_managed=is_managed)
        elif is_managed and (loaded is None or name in loaded):
            types[name] = column.nearest_type
    key = entry.primary_key if declared is None or is_managed else declared.key
    return BoundTable(entry, is_managed, types, key)


def _type_of(column: StoredColumn, wanted: str, *, is_managed: bool) -> str:
    if is_managed and column.own_type:
        return column.own_type
    return wanted if column.takes(wanted) else column.nearest_type
