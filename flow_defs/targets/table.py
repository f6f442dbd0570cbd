"""What a target's table can do, wherever it lies."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from flow_defs.problems import FlowError
from flow_defs.records.stored import Stored
from flow_defs.spec.column_types import decimal_digits, kind_of
from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.storage.sql import Sql
from flow_defs.targets.change import Change, Marker, Match
from flow_defs.targets.screen import OfferedRows, Screen
from flow_defs.targets.snapshot import Snapshot

_INT_DIGITS = 19
RowAction = Literal["INSERT", "UPDATE", "DELETE"]


class CannotCommitError(FlowError):
    """The table refuses the change, and would refuse it again."""


class RefusedRowError(CannotCommitError):
    """It refuses one of the rows, and does not say which."""


class UnknownContentError(FlowError):
    """The table has changed in a way that does not show which loads it still holds."""


class Refusals(Stored):
    """What an existing table cannot store, beyond what its types say."""

    nulls: tuple[str, ...] = ()
    # Delta reads an empty partition value back as null.
    empty_texts: tuple[str, ...] = ()
    # It has constraints, defaults or narrower types, so the decision puts the rows through its `screen`.
    needs_screen: bool = False
    # A stored row may have more than was put, or have it in another form.
    adds_values: bool = False


class TableDefinition(Stored):
    columns: dict[str, str]
    key: tuple[str, ...] = ()
    partition_columns: tuple[str, ...] = ()
    references: dict[str, str] = {}


@dataclass(frozen=True)
class TableState:
    # Changes when the table is dropped and made again.
    id: str
    version: int
    columns: dict[str, str]
    key: tuple[str, ...]


class Table(ABC):
    name: str
    # Whether `snapshot_at` gives its earlier versions.
    has_versions = False

    @abstractmethod
    def state(self) -> TableState | None:
        """None if there is no table yet."""

    @abstractmethod
    def marker(self, pipeline: str) -> int | None:
        """The pipeline's latest load in this table."""

    @abstractmethod
    def undone_loads(self, pipeline: str, since_version: int) -> set[int]:
        """The pipeline's loads whose rows a restore or TRUNCATE took out, though their marker stayed.

        What happened up to that version may be left out. Raises UnknownContentError rather than guess.
        """

    @abstractmethod
    def marked_loads(self, pipeline: str) -> set[int]:
        """All that the pipeline has committed to this table, undone ones included."""

    @abstractmethod
    def has_only_loaded_rows(self) -> bool:
        """Whether it is known that the table began empty, and got its rows from loads alone."""

    def is_ahead_of_its_markers(self) -> bool:
        """Whether it has more rows than its last marker tells of, where markers can be restored apart from rows."""
        return False

    @abstractmethod
    def accept_content(self, *, holds_loads: bool) -> None:
        """Takes the operator's word that the table has the rows of all its loads, or of none."""

    def refusals(self) -> Refusals | None:
        """None if there is no table yet, or if it takes any row."""
        return None

    def screen(self, sql: Sql, offered: OfferedRows) -> Screen | None:
        """Asked of each table of a system once the `refusals` of one of them need it."""
        return None

    def obstacles(self, definition: TableDefinition, actions: Collection[RowAction]) -> list[str]:
        """What a load would lack and cannot make for itself, such as a column or a grant. Each is a sentence."""
        return []

    @abstractmethod
    def ensure(self, definition: TableDefinition, *, emptied: bool) -> TableState:
        """Makes the table, or adds and widens its columns, in a commit of its own. `emptied`: the rows are to go."""

    @abstractmethod
    def snapshot(self, sql: Sql, folder: str | None = None, matching: Match | None = None) -> Snapshot | None:
        """The rows as they are now, or at least those `matching`.

        A table that is not made of immutable files is copied: to that `folder` of the staging store if other
        processes need it, else to scratch space.
        """

    def snapshot_at(self, version: int) -> Snapshot | None:
        """None if that version is no longer kept."""
        return None

    @abstractmethod
    def row_count(self) -> int: ...

    def quick_row_count(self) -> int | None:
        """None where counting the table after every load would cost too much."""
        return self.row_count()

    def estimated_rows(self) -> int:
        """For display, in place of a count that is not quick."""
        return self.row_count()

    @abstractmethod
    def prepare(self, changes: Sequence[Change], marker: Marker) -> None:
        """Raises CannotCommitError now for whatever would stop the commit."""

    @abstractmethod
    def commit(self, changes: Sequence[Change], marker: Marker) -> int:
        """Commits this table's change unless its marker is there, and gives the table's version.

        Tables that share a database commit all their changes together.
        """

    @abstractmethod
    def compact(self) -> int:
        """Changes no row. Gives the number of files that were merged."""

    def first_rows(self, sql: Sql, count: int) -> Snapshot | None:
        """At least so many, for a person to look at."""
        return self.snapshot(sql)

    def has_many_small_files(self) -> bool:
        """Asked after every load."""
        return False

    def merge_small_files(self) -> None:
        """Like `compact`, but only as much as keeps loads quick."""

    def expire_log(self, keep_from: int, before: float) -> None:
        """Removes what tells of the versions that were replaced before that time, up to `keep_from`."""

    def vacuum(self, keep: Sequence[Snapshot], retention_hours: float) -> int:
        """Removes replaced files, but not those of the snapshots in `keep`. Gives their number."""
        return 0


def lossy_differences(state: TableState, definition: TableDefinition) -> list[str]:
    """Why the stored table cannot simply become this definition."""
    reasons = []
    for name, stored in state.columns.items():
        wanted = definition.columns.get(name)
        if wanted is None and name not in ADDED_COLUMNS:
            reasons.append(f"its column '{name}' is no longer in flow.yaml")
        elif wanted is not None and not holds(wanted, stored):
            reasons.append(f"its column '{name}' holds {stored} values, but flow.yaml says {wanted}")
    if set(state.key) != set(definition.key):
        reasons.append(f"its key is [{', '.join(state.key)}], but flow.yaml says [{', '.join(definition.key)}]")
    return reasons


def holds(wanted: str, stored: str) -> bool:
    """Whether every value of one type is also a value of the other."""
    if wanted == stored or (stored, wanted) == ("json", "string"):
        return True
    if kind_of(wanted) != "decimal" or kind_of(stored) not in ("decimal", "int"):
        return False
    precision, scale = decimal_digits(wanted)
    old_precision, old_scale = (_INT_DIGITS, 0) if stored == "int" else decimal_digits(stored)
    return scale >= old_scale and precision - scale >= old_precision - old_scale
