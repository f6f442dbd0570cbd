"""The keys that a load does not simply put once, after all that is stored. They are played on a timeline."""

from functools import cached_property

from flow_defs.records.hidden_columns import (
    LINE,
    PARENT_AGE,
    SPLIT,
)
from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.storage.sql import quote, quoted, same, subquery
from flow_defs.targets.change import Match
from flow_defs.writes.events import (
    DELETE,
    IS_RETRACTED,
    KIND,
    NEW,
    ORIGIN,
    PUT,
    as_parent_age,
    passes,
)
from flow_defs.writes.logged import with_values, without_erased
from flow_defs.writes.parent_ages import ParentAges
from flow_defs.writes.table_write import TableWrite
from flow_defs.writes.timeline import IS_LAST, timeline
from flow_defs.writes.truths import implied


class Contest:
    def __init__(
        self, write: TableWrite, new: str, stored: str, unsettled: str | None, replaced: str | None, ages: ParentAges
    ) -> None:
        """`stored` has the narrow rows of all the keys that the load may change."""
        self._write = write
        self._sql = write.sql
        self._events = write.events
        self._key = quoted(write.target.key)
        self.stored = stored
        self._replaced = replaced
        self._ages = ages
        # Tables, or None if empty. The unsettled keys need the write log.
        self.unsettled = unsettled
        self._repeated = self._repeated_keys(new)
        self.keys = self._contested_keys(new)
        # Once they are played: a table of the keys' stored rows, and their timeline.
        self._stored_rows = ""
        self.played: str | None = None

    def _repeated_keys(self, new: str) -> str:
        """A table, also of those that are not simply put. Counting distinct splits would take twice as long."""
        splits = f"bit_count(bit_or(1::BIGINT << ({SPLIT} % 62)))"
        return self._sql.table(
            f"SELECT {self._key}, count(*) > {splits} AS __may_repeat_in_a_split FROM {new} "
            f"GROUP BY ALL HAVING count(*) > 1 OR bool_or({KIND} <> {PUT})"
        )

    def _contested_keys(self, new: str) -> str | None:
        sql, events, key = self._sql, self._events, self._key
        older = None
        if events.order_by and not self._write.uses_effective:
            has_age = " OR ".join(passes(name, "n.") for name in events.order_by)
            is_older = f"({has_age}) AND {events.age('n')} < {events.age('s')}"
            older = subquery(f"SELECT {key} FROM {new} n JOIN {self.stored} s USING ({key}) WHERE {is_older}")
        return sql.if_any(events.keys_of(self._repeated, older, self.unsettled))

    def uncontested(self, relation: str) -> str:
        return self._events.without_keys(relation, self.keys) if self.keys else relation

    def leave_out(self, keys: str) -> None:
        self.keys = self._events.other_keys(self.keys, keys)
        self.unsettled = self._events.other_keys(self.unsettled, keys)

    def take_in(self, keys: str) -> None:
        self.keys = self._events.keys_of(self.keys, keys)

    def conflicting_splits(self, new: str) -> list[int]:
        """Those that have differing records for one key."""
        suspects = subquery(f"FROM {self._repeated} WHERE __may_repeat_in_a_split")
        if self.keys is None or not self._sql.exists(suspects):
            return []
        compared = quoted(name for name in self._events.columns if name not in ADDED_COLUMNS)
        records = f"{self._events.of_keys(new, suspects)} WHERE {KIND} IN ({PUT}, {DELETE}) AND {LINE} >= 0"
        distinct = f"(SELECT DISTINCT {SPLIT}, {compared} FROM {records})"
        query = f"SELECT DISTINCT {SPLIT} FROM {distinct} GROUP BY {SPLIT}, {self._key} HAVING count(*) > 1 ORDER BY 1"
        return [split for (split,) in self._sql.rows(query) if not self._write.selection.splits[split].is_removed]

    @cached_property
    def before(self) -> str | None:
        """The logged events of the unsettled keys, retracted ones too, and their base rows. Not before `leave_out`."""
        write, sql, events = self._write, self._sql, self._events
        unsettled, replaced = self.unsettled, self._replaced
        if unsettled is None:
            return None
        logged = self._ages.given_to(write.logged.of_keys(unsettled))
        base = write.stored(Match(events.key, unsettled))
        if write.draft.had_values:
            # The stored row is no base of a key whose every value the log has.
            baseline = write.logged.baseline()
            older = events.of_keys(baseline, unsettled) if baseline else None
            unknown = events.without_keys(base, events.keys_of(logged, older))
            base = events.union(older, events.shaped(unknown))
        base = sql.table(f"SELECT {quoted(events.columns)} FROM {base}")
        kept = without_erased(events, logged, replaced) if replaced else logged
        return sql.table(f"FROM {events.union(with_values(events, kept, base), self._base(base, logged, replaced))}")

    def _base(self, rows: str, logged: str | None = None, replaced: str | None = None) -> str:
        """A row keeps its age, unless that came from a logged event, or from one that is replaced."""
        events = self._events
        if not events.order_by:
            return events.of_stored(rows, {IS_RETRACTED: "false"})
        tests = []
        if logged:
            tests.append(
                f"EXISTS (FROM {logged} e WHERE {same([*events.key, *events.order_by], 'e', 'b')} AND e.{KIND} = {PUT})"
            )
        if replaced:
            tests.append(f"EXISTS (FROM {replaced} e WHERE {same(events.key, 'e', 'b')})")
        ages = (
            f"CASE WHEN NOT ({' OR '.join(tests) or 'false'}) THEN {quote(n)} END AS {quote(n)}"
            for n in events.order_by
        )
        aged = subquery(f"SELECT * REPLACE ({', '.join(ages)}) FROM {rows} b")
        parent = {PARENT_AGE: as_parent_age(self._write.target.order_by)} if self._write.has_parent_ages else {}
        return events.of_stored(aged, {IS_RETRACTED: "false"} | parent)

    def play(self, new: str, logged_truths: str | None) -> None:
        """Also notes what the log gets, and the rows that are deleted."""
        sql, events, unsettled = self._sql, self._events, self.unsettled
        assert self.keys is not None
        own = sql.table(f"FROM {events.of_keys(new, self.keys)}")
        self._stored_rows = self._stored_to_play(self.keys, own)
        settled = events.without_keys(self._stored_rows, unsettled) if unsettled else self._stored_rows
        parts = [own, self._base(settled)]
        if self.before and unsettled:
            parts.append(subquery(f"FROM {self.before} WHERE NOT {IS_RETRACTED}"))
            if logged_truths:
                parts.append(implied(events, logged_truths, self.before, events.of_keys(own, unsettled)))
        # A log without values may lack the deleted row's age. In one with values, a correction may withdraw that age.
        dates_deletes = not self._write.draft.keeps_values
        self.played = timeline(events, sql.table(f"FROM {events.union(*parts)}"), dates_deletes=dates_deletes)
        self._write.draft.note_played(self.played, own)
        self._delete_rows(self.played, self.keys)

    def _stored_to_play(self, contested: str, own: str) -> str:
        """A table of these keys' stored rows. Those that are only deleted need no more than the narrow ones."""
        sql, events = self._sql, self._events
        needing_values = events.keys_of(subquery(f"FROM {own} WHERE {KIND} = {PUT}"), self.unsettled)
        whole = self._write.stored(Match(events.key, needing_values)) if sql.exists(needing_values) else None
        narrow = events.without_keys(events.of_keys(self.stored, contested), needing_values)
        return sql.table(f"FROM {whole or self._write.no_rows} UNION ALL BY NAME FROM {narrow}")

    def last_rows(self) -> str:
        """The rows that a new record has the last word on, and those that come out otherwise than they are stored."""
        events, key = self._events, self._key
        was_stored = f"s.{quote(events.key[0])} IS NOT NULL"
        differences = (f"p.{quote(name)} IS DISTINCT FROM s.{quote(name)}" for name in events.values)
        differs = " OR ".join([f"NOT {was_stored}", *differences])
        has_new_put = f"bool_or({ORIGIN} = {NEW} AND {KIND} = {PUT}) OVER (PARTITION BY {key})"
        last = f"SELECT *, {has_new_put} AS __is_written FROM {self.played} QUALIFY {IS_LAST} AND {KIND} = {PUT}"
        return self._sql.table(
            f"SELECT p.*, {was_stored} AS __was_stored FROM ({last}) p LEFT JOIN {self._stored_rows} s USING ({key}) "
            f"WHERE p.{ORIGIN} = {NEW} OR {differs}"
        )

    def _delete_rows(self, played: str, contested: str) -> None:
        write, sql, events = self._write, self._sql, self._events
        staying = subquery(f"FROM {played} WHERE {IS_LAST} AND {KIND} = {PUT}")
        write.ended_keys = events.keys_of(events.without_keys(contested, staying))
        deleted = events.keys_of(events.of_keys(self._stored_rows, write.ended_keys))
        if count := sql.count(deleted):
            write.deletes.append(Match(events.key, deleted))
            write.counts["deleted"] += count
