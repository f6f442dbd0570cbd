"""What every write mode does."""

from abc import ABC, abstractmethod

import polars as pl

from flow_defs.sources.selection import Selection
from flow_defs.targets.change import Match
from flow_defs.writes.table_write import TableWrite

_SOURCE_FILE = "_source_file"


class WriteMode(ABC):
    """Turns the rows that a load has staged for one target into a change to its table, by editing the TableWrite.

    It leaves in `write.rows` the rows to put, adds to `write.deletes` and `write.nulls`, and keeps `write.counts`.
    For a keyed target KeyResolver (writes/keys.py) does all that, once `write.rows` has the records that compete.
    """

    def __init__(self, write: TableWrite, selection: Selection) -> None:
        self.write = write
        self.selection = selection

    def begin(self) -> None:
        """Before references are checked, which must know whether the stored rows stay. Not called for late rows."""

    @abstractmethod
    def apply(self) -> None:
        """Raises DataFailure if the rows cannot go in."""

    @abstractmethod
    def apply_late(self) -> None:
        """For a replay. Its rows complete what their first load wrote, and whatever was loaded since still wins."""

    def replaced_rows(self) -> Match | None:
        """The stored rows of the files that this load takes the place of, under `files.on_change: replace`."""
        write = self.write
        state = write.table.state() if self.selection.replaced and not write.wipe else None
        if state is None or _SOURCE_FILE not in state.columns:
            return None
        paths = write.sql.register(pl.DataFrame({_SOURCE_FILE: self.selection.replaced}))
        return Match((_SOURCE_FILE,), write.sql.table(f"FROM {paths}"))
