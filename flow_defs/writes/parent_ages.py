"""An exploded record without an `order_by` value inherits the greatest one that was sent before it in its scope.

That is worked out anew in each load, since a late record may change it.
"""

from functools import cached_property

from flow_defs.records.hidden_columns import DELIVERY, DERIVED, LINE, PARENT_AGE, POSITION
from flow_defs.storage.sql import quoted, same, subquery
from flow_defs.writes.events import INHERITS_AGE, IS_RETRACTED, KIND, SEQUENCE, TRUTH
from flow_defs.writes.table_write import TableWrite
from flow_defs.writes.timeline import AS_SENT

_RECORD = (DELIVERY, POSITION, LINE, DERIVED, SEQUENCE)


class ParentAges:
    def __init__(self, write: TableWrite, truths: str | None, scope: tuple[str, ...]) -> None:
        """`truths` are the load's own."""
        self._write = write
        self._truths = truths if scope and write.has_parent_ages and not write.takes_changes else None
        self._scope = scope

    def given_to(self, relation: str) -> str:
        """These events, with the ages that they inherit."""
        if not (self._truths and self._write.sql.exists(f"{relation} WHERE {INHERITS_AGE}")):
            return relation
        inherits = f"a.{LINE} IS NOT NULL"
        age = f"if({inherits}, a.{PARENT_AGE}, e.{PARENT_AGE}) AS {PARENT_AGE}"
        joined = f"{relation} e LEFT JOIN {self._ages} a ON {same(_RECORD, 'e', 'a')}"
        return subquery(f"SELECT e.* REPLACE ({age}) FROM {joined}")

    @cached_property
    def _ages(self) -> str:
        write, scope = self._write, quoted(self._scope)
        logged = write.logged.of_entries([] if write.wipe else write.log.live_entries)
        logged = subquery(f"FROM {logged} WHERE {KIND} = {TRUTH} AND NOT {IS_RETRACTED}")
        truths = write.events.union(self._truths, subquery(f"FROM {logged} SEMI JOIN {self._truths} USING ({scope})"))
        order = ", ".join(f"{value} NULLS FIRST" for value in AS_SENT)
        greatest = f"max(if({INHERITS_AGE}, NULL, {PARENT_AGE})) OVER (PARTITION BY {scope} ORDER BY {order})"
        return write.sql.table(
            f"SELECT DISTINCT {quoted(_RECORD)}, {greatest} AS {PARENT_AGE} FROM {truths} QUALIFY {INHERITS_AGE}"
        )
