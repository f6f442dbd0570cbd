"""Keys that several snapshots have alike. Only the first of them says anything, and the others imply it."""

from collections.abc import Collection

from flow_defs.records.hidden_columns import DELIVERY, EFFECTIVE
from flow_defs.storage.sql import quoted, same, subquery
from flow_defs.writes.events import IS_MOVED, IS_RETRACTED, KIND, PASSED, PUT, SCOPE, TRUTH, moment
from flow_defs.writes.new_truths import differing_keys
from flow_defs.writes.table_write import TableWrite
from flow_defs.writes.truths import in_scope


class SteadyKeys:
    def __init__(self, write: TableWrite, truths: str, scope: tuple[str, ...]) -> None:
        self._write = write
        self._sql = write.sql
        self._events = write.events
        self._truths = truths
        self._scope = scope
        window = f"PARTITION BY {quoted(scope) or 'NULL'} ORDER BY {moment('t')}"
        self._firsts = subquery(f"FROM {truths} t QUALIFY row_number() OVER ({window}) = 1")

    def without_repeats(self, incoming: str, silent: Collection[str], unsettled: str | None) -> str:
        """Where a load has several snapshots of a scope."""
        sql, events, truths = self._sql, self._events, self._truths
        snapshots, scopes, lists = sql.rows(
            f"SELECT count(*), (SELECT count(*) FROM {self._firsts}), count(DISTINCT {PASSED}) FROM {truths}"
        )[0]
        if snapshots == scopes or lists > 1:
            return incoming
        first_puts = self.first_puts(incoming)
        varying = differing_keys(self._write, incoming, first_puts, truths, self._scope, silent)
        varying = events.keys_of(varying, unsettled)
        return events.union(
            sql.table(f"FROM {events.of_keys(incoming, varying)}"), events.without_keys(first_puts, varying)
        )

    def restated_keys(self, unchanged: str, logged_truths: str | None) -> str | None:
        """Those `unchanged` keys of which the log has a single put, whose place the load's first can take.

        That is so for nearly all when a scope's first snapshot is reset or corrected, or an earlier one comes.
        """
        write, sql, events = self._write, self._sql, self._events
        if not write.draft.had_values:
            return None
        if baseline := write.logged.baseline():
            unchanged = events.without_keys(unchanged, baseline)
        logged = subquery(f"FROM {write.logged.of_entries(write.log.live_entries)} WHERE {KIND} <> {TRUTH}")
        logged = events.of_keys(logged, unchanged)
        is_next = same([DELIVERY, EFFECTIVE, PASSED, *self._scope], "e", "t")
        paired = f"{logged} e LEFT JOIN {self._neighbours(logged_truths)} t ON {is_next}"
        keys = sql.table(
            f"SELECT {quoted(events.key, 'e')}, bool_or({IS_MOVED}) AS {IS_MOVED} FROM {paired} GROUP BY ALL "
            f"HAVING count(*) = 1 AND bool_and(e.{KIND} = {PUT} AND {IS_MOVED} IS NOT NULL)"
        )
        return sql.if_any(keys)

    def _neighbours(self, logged_truths: str | None) -> str:
        """A table of the retracted or later snapshots that have no other between them and the load's first."""
        write, scope = self._write, self._scope
        logged = write.logged.of_entries([entry for entry in write.log.live_entries if entry.has_scopes])
        is_alike = same([SCOPE, PASSED, *scope], "t", "f")
        pairs = (
            f"SELECT t.*, t.{EFFECTIVE} IS DISTINCT FROM f.{EFFECTIVE} AS {IS_MOVED}, "
            f"least({moment('t')}, {moment('f')}) AS __from, greatest({moment('t')}, {moment('f')}) AS __to "
            f"FROM (FROM {logged} WHERE {KIND} = {TRUTH}) t JOIN {self._firsts} f ON {is_alike} "
            f"WHERE t.{IS_RETRACTED} OR {moment('t')} > {moment('f')}"
        )
        is_related = f"(o.{SCOPE} <> t.{SCOPE} OR ({in_scope(scope, 'o', 't')}))"
        is_between = f"{is_related} AND {moment('o')} > __from AND {moment('o')} < __to"
        others = logged_truths or self._events.union()
        return self._sql.table(f"FROM ({pairs}) t WHERE NOT EXISTS (FROM {others} o WHERE {is_between})")

    def first_puts(self, events: str) -> str:
        is_first = same([DELIVERY, *self._scope], "e", "t")
        return subquery(f"SELECT e.* FROM {events} e SEMI JOIN {self._firsts} t ON {is_first} WHERE {KIND} = {PUT}")
