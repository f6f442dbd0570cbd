"""`mode: overwrite_partitions`: a delivery's rows take the place of those in the partitions that it has rows for."""

from flow_defs.writes.datasets import DatasetWriter
from flow_defs.writes.modes.mode import WriteMode


class OverwritePartitions(WriteMode):
    def apply(self) -> None:
        DatasetWriter(self.write).overwrite(self.output.partition_columns)
