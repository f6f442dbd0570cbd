"""`mode: upsert`: each record updates the row with its key, or adds one. What it says nothing of stays."""

from flow_defs.problems import FlowError
from flow_defs.records.hidden_columns import DERIVED, LINE, SPLIT
from flow_defs.writes.keys import KeyResolver, Rules
from flow_defs.writes.modes.mode import WriteMode


class Upsert(WriteMode):
    def apply(self) -> None:
        check_lacks = None if self.write.takes_changes else self._refuse_lacks
        KeyResolver(self.write, Rules(merges=True, check_lacks=check_lacks)).resolve()

    def _refuse_lacks(self, lacks: str) -> None:
        """Apart from truncates, only an exploded output that states no mode has any."""
        write = self.write
        first = f"SELECT {SPLIT}, CASE WHEN {DERIVED} = 0 THEN {LINE} END FROM {lacks} ORDER BY ALL LIMIT 1"
        for split, line in write.sql.rows(first):
            where = "A parent that is loaded already" if split is None else write.selection.splits[split].place(line)
            raise FlowError(
                f"{where} lacks a row of {write.name} that an earlier record of the same parent has. On that output, "
                "set mode: upsert to keep such rows, or mode: snapshot and `scope` to delete them."
            )
