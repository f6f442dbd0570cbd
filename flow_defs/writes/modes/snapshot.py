"""`mode: snapshot`: a delivery, or with `explode` a record, is the whole truth for its scope."""

from flow_defs.writes.keys import KeyResolver, Rules
from flow_defs.writes.modes.mode import WriteMode


class SnapshotMode(WriteMode):
    def apply(self) -> None:
        write = self.write
        if self.output.explode:
            KeyResolver(write, Rules(merges=True)).resolve()
            return
        # A reload has passed the guard before.
        limit = write.run.runtime.errors.max_deleted_percent if write.selection.kind == "new" else None
        KeyResolver(
            write, Rules(merges=True, scope=self.output.scope, lists_changes=True, most_deleted_percent=limit)
        ).resolve()
