"""`mode: overwrite`: a delivery's rows take the place of all the table's. The row of a rejected record's key stays."""

from flow_defs.spec.log_needs import needs_earlier_states
from flow_defs.writes.datasets import DatasetWriter
from flow_defs.writes.keys import KeyResolver, Rules
from flow_defs.writes.modes.mode import WriteMode
from flow_defs.writes.rivals import require_one_delivery


class Overwrite(WriteMode):
    def begin(self) -> None:
        write = self.write
        if write.target.key and self._is_after_everything() and not write.held_blobs:
            write.wipe = True

    def _is_after_everything(self) -> bool:
        """Then the table can simply be emptied first."""
        write, splits = self.write, self.write.selection.splits
        if not (splits and write.has_input) or write.selection.kind == "replay":
            return False
        if needs_earlier_states(write.services.project, write.name):
            return False
        first = min(split.placement.delivery for split in splits)
        is_later = any(entry.last_position >= first for entry in write.log.live_entries)
        return not is_later and not write.uses_effective

    def apply(self) -> None:
        write = self.write
        if not write.target.key:
            DatasetWriter(write).overwrite(())
            return
        if write.wipe and write.exists and write.held_rows():
            write.wipe = False
        elif write.wipe and write.exists:
            write.counts["deleted"] = write.table.row_count()
        require_one_delivery(write, write.positions.table, ())
        KeyResolver(write, Rules(merges=False, scope=() if write.has_input else None, forgets_ages=True)).resolve()
