"""`mode: insert`: adds rows with new keys, and fails the splits that bring a key that is taken."""

from flow_defs.problems import plural
from flow_defs.records.hidden_columns import DERIVED, ITEM, LINE, SPLIT
from flow_defs.sources.source import SplitFault
from flow_defs.storage.sql import quoted
from flow_defs.writes.failure import DataFailure
from flow_defs.writes.keys import KeyResolver, Rules
from flow_defs.writes.modes.mode import WriteMode


class Insert(WriteMode):
    def apply(self) -> None:
        KeyResolver(self.write, Rules(merges=False, check_keys=self._refuse_taken_keys)).resolve()

    def _refuse_taken_keys(self, rows: str, stored: str) -> None:
        """A key that a later delivery has taken is a fault too."""
        write, key = self.write, quoted(self.write.target.key)
        place = f"{SPLIT}, {LINE}, {DERIVED}"
        in_table = f"{rows} SEMI JOIN {stored} USING ({key})"
        of_repeated_keys = f"{rows} SEMI JOIN (SELECT {key} FROM {rows} GROUP BY ALL HAVING count(*) > 1) USING ({key})"
        repeated = f"{of_repeated_keys} QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY {place}, {ITEM}) > 1"
        taken = f"SELECT {place}, true AS __stored FROM {in_table} UNION ALL SELECT {place}, false FROM {repeated}"
        first = f"min({LINE}) FILTER (WHERE {DERIVED} = 0), arg_min(__stored, {LINE})"
        faults = {}
        for split, count, line, is_stored in write.sql.rows(
            f"SELECT {SPLIT}, count(*), {first} FROM ({taken}) GROUP BY 1"
        ):
            where = "is already in" if is_stored else "repeats in this load for"
            faults[split] = SplitFault(
                f"{write.selection.splits[split].place(line)}: the key ({', '.join(write.target.key)}) {where} "
                f"{write.name}, which mode: insert refuses ({plural(count, 'record')} in all). "
                "Use mode: upsert to update it."
            )
        if faults:
            raise DataFailure("", faults)
