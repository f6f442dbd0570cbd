"""`mode: append`: adds the rows to a dataset."""

from flow_defs.writes.datasets import DatasetWriter
from flow_defs.writes.modes.mode import WriteMode


class Append(WriteMode):
    def apply(self) -> None:
        DatasetWriter(self.write).append()
