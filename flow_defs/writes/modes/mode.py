"""What every write mode does."""

from abc import ABC, abstractmethod

from flow_defs.spec.pipeline import Output
from flow_defs.writes.table_write import TableWrite


class WriteMode(ABC):
    """Turns the rows that a load has staged for one target into a change to its table, by editing the TableWrite.

    It leaves in `write.rows` the rows to put, adds to `write.deletes`, and keeps `write.counts` and `write.draft`.
    KeyResolver (writes/keys.py) does all that for a keyed target, and DatasetWriter (writes/datasets.py) for a dataset.
    Both keep each record in its place, so a mode need not know whether the load is late, a reload or a replay.
    """

    def __init__(self, write: TableWrite, output: Output) -> None:
        self.write = write
        self.output = output

    def begin(self) -> None:
        """Before references are checked, which must know whether the stored rows stay."""

    @abstractmethod
    def apply(self) -> None:
        """Raises DataFailure if the rows cannot go in."""
