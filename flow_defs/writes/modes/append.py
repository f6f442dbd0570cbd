"""`mode: append`: adds the rows to a dataset."""

from flow_defs.writes.later_writes import LaterWrites
from flow_defs.writes.modes.mode import WriteMode


class Append(WriteMode):
    def apply(self) -> None:
        write = self.write
        write.counts["written"] = write.count_rows()
        if replaced := self.replaced_rows():
            write.delete(replaced)

    def apply_late(self) -> None:
        LaterWrites(self.write, self.selection.splits).drop_superseded_rows()
        self.apply()
