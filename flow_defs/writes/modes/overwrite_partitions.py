"""`mode: overwrite_partitions`: the load's rows take the place of those in the partitions that it has rows for."""

from flow_defs.storage.sql import quoted
from flow_defs.targets.change import Match
from flow_defs.writes.later_writes import LaterWrites
from flow_defs.writes.modes.append import Append
from flow_defs.writes.modes.mode import WriteMode


class OverwritePartitions(WriteMode):
    def apply(self) -> None:
        write, columns = self.write, self.write.definition.partition_columns
        Append(write, self.selection).apply()
        if write.rows:
            write.delete(Match(columns, write.sql.table(f"SELECT DISTINCT {quoted(columns)} FROM {write.rows}")))

    def apply_late(self) -> None:
        """A load that rejected all its records for a partition did not replace it, so the replay does."""
        missed = LaterWrites(self.write, self.selection.splits).drop_superseded_partitions()
        Append(self.write, self.selection).apply()
        if missed:
            self.write.delete(missed)
