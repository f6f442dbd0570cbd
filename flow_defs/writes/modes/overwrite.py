"""`mode: overwrite`: the load's rows take the place of all the table's."""

from flow_defs.writes.keys import KeyResolver
from flow_defs.writes.modes.append import Append
from flow_defs.writes.modes.mode import WriteMode
from flow_defs.writes.modes.upsert import Upsert


class Overwrite(WriteMode):
    def begin(self) -> None:
        self.write.wipe = True

    def apply(self) -> None:
        if self.write.target.key:
            KeyResolver(self.write, self.replaced_rows(), merges=False).resolve()
        else:
            Append(self.write, self.selection).apply()

    def apply_late(self) -> None:
        completing = Upsert if self.write.target.key else Append
        completing(self.write, self.selection).apply_late()
