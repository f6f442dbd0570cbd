"""`mode: upsert`: each record updates the row with its key, or adds one. What it says nothing of stays."""

from flow_defs.writes.keys import KeyResolver
from flow_defs.writes.later_writes import LaterWrites
from flow_defs.writes.modes.mode import WriteMode


class Upsert(WriteMode):
    def apply(self) -> None:
        KeyResolver(self.write, self.replaced_rows(), merges=True).resolve()

    def apply_late(self) -> None:
        LaterWrites(self.write, self.selection.splits).drop_superseded_rows()
        self.apply()
