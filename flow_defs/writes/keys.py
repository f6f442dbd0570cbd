"""From a load's records for an entity or relation to one whole row for each key.

Most keys have one record, which is later than all that is stored: it simply replaces the row. The others are played
on a timeline. Only the keys that are unsettled (unsettled.py) need the write log for that.
"""

from collections.abc import Callable
from dataclasses import dataclass

from flow_defs.records.hidden_columns import (
    DELIVERY,
    EFFECTIVE,
    IDENTITY,
    ITEM,
    LINE,
    PARENT_AGE,
    SPLIT,
    TOMBSTONE,
)
from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.storage.sql import quote, quoted, same, subquery
from flow_defs.targets.change import Match
from flow_defs.writes import new_truths
from flow_defs.writes.deletion_guard import DeletionGuard
from flow_defs.writes.events import (
    DELETE,
    HOLD,
    IMPLIED,
    IS_RETRACTED,
    KIND,
    LACK,
    NEW,
    ORIGIN,
    PUT,
    SEQUENCE,
    as_parent_age,
    moment,
    passes,
)
from flow_defs.writes.logged import with_values, without_erased
from flow_defs.writes.new_truths import ROWS
from flow_defs.writes.replacing import replaced_keys
from flow_defs.writes.table_write import TableWrite
from flow_defs.writes.timeline import CHANGES, IS_LAST, timeline
from flow_defs.writes.truths import implied, in_scope, lacks
from flow_defs.writes.unsettled import LaterEvents


@dataclass(frozen=True)
class Rules:
    """How a write mode treats keys."""

    # A column that a record has no value for keeps the stored one.
    merges: bool
    # Each delivery is the whole truth for these columns' values; and whether the log gets only what it changes.
    scope: tuple[str, ...] | None = None
    lists_changes: bool = False
    most_deleted_percent: float | None = None
    # These may refuse the load. One gets its puts and the stored keys that stay; the other the lacks that delete a row.
    check_keys: Callable[[str, str], None] | None = None
    check_lacks: Callable[[str], None] | None = None


class KeyResolver:
    def __init__(self, write: TableWrite, rules: Rules) -> None:
        self._write = write
        self._rules = rules
        self._sql = write.sql
        self._events = write.events
        self._key = quoted(write.target.key)
        self._sequence = write.draft.sequence
        self._records = write.count_rows()
        rows = write.rows if self._records else None
        present = self._sql.types(f"FROM {rows}") if rows else {}
        self._silent = self._events.silences(present, merges=rules.merges) if rows else {}
        self._has_deletes = TOMBSTONE in present
        self._own = self._events.of_rows(write.positions.added_to(rows), self._silent, self._sequence) if rows else None
        self._holds = self._held_keys()
        self._scope: tuple[str, ...] = rules.scope or ()
        # The stored rows of the contested keys.
        self._stored_rows = ""

    def resolve(self) -> None:
        write, sql, events = self._write, self._sql, self._events
        write.rows = None
        if self._has_deletes:
            write.counts["tombstones"] = sql.count(f"{self._own} WHERE {KIND} = {DELETE}")
        own = events.union(self._own, self._holds)
        all_truths = self._truths(own)
        later = LaterEvents(write, own, all_truths, self._scope)
        truths = later.without_logged_truths(all_truths) if all_truths else None
        incoming, replaced = replaced_keys(write, own, later.retracted)
        changed = self._changed_keys(own, truths, later, replaced)
        if changed:
            incoming = sql.table(f"FROM {events.of_keys(incoming, changed)}")
        affected = events.union(incoming, replaced)
        stored = self._stored(changed or self._affected_keys(affected, truths, later))
        if self._rules.check_keys:
            outdated = events.keys_of(replaced, later.retracted)
            self._rules.check_keys(
                subquery(f"FROM {incoming} WHERE {KIND} = {PUT}"), events.without_keys(stored, outdated)
            )

        unsettled = later.unsettled_keys(affected, stored, replaced, changed)
        before = self._events_before(unsettled, replaced) if unsettled else None
        new = events.union(affected, self._lacks(truths, affected, before, stored))
        contested = self._contested_keys(new, stored, unsettled)
        plain = events.without_keys(new, contested) if contested else new
        played = None
        if contested:
            own_contested = sql.table(f"FROM {events.of_keys(new, contested)}")
            self._stored_rows = self._stored_to_play(contested, own_contested, stored, unsettled)
            played = self._play(own_contested, before, unsettled, later)

        self._put_rows(plain, stored, played, contested)
        if truths and changed:
            write.counts["unchanged"] = self._count_unchanged(truths, incoming, later)
        write.counts["written"] += write.counts["unchanged"]
        write.counts["superseded"] += self._records - write.counts["tombstones"] - write.counts["written"]
        if truths and played and not write.has_failed_splits:
            self._check_deletes(truths, played, own, plain, stored, later)
        write.draft.note_events(plain, played, new, truths, unsettled)

    def _held_keys(self) -> str | None:
        """Those of rejected records."""
        write = self._write
        values = {KIND: HOLD, ORIGIN: NEW, SEQUENCE: str(self._sequence), ITEM: "0"}
        held = [f"SELECT {self._key}, {quoted(IDENTITY)} FROM {rows}" for rows in write.held_rows()]
        if not held:
            return None
        rows = write.positions.added_to(self._sql.table(" UNION ".join(held)))
        if write.uses_effective and self._own:
            times = f"SELECT {DELIVERY}, max({EFFECTIVE}) AS {EFFECTIVE} FROM {self._own} GROUP BY 1"
            rows = subquery(f"FROM {rows} LEFT JOIN ({times}) USING ({DELIVERY})")
        return self._sql.table(f"FROM {self._events.shaped(rows, values)}")

    def _truths(self, own: str) -> str | None:
        write, rules = self._write, self._rules
        if rules.scope is not None:
            return new_truths.of_deliveries(
                write, self._events, own, rules.scope, self._sequence, lists_changes=rules.lists_changes
            )
        if write.staged_scopes() is None:
            return None
        self._scope, truths = new_truths.of_records(write, self._events, self._sequence)
        return truths

    def _changed_keys(self, own: str, truths: str | None, later: LaterEvents, replaced: str | None) -> str | None:
        """For a snapshot, the only keys that need any work."""
        if not (self._rules.lists_changes and truths and self._write.exists):
            return None
        changed = new_truths.changed_keys(self._write, own, truths, self._scope, self._silent)
        return self._events.keys_of(changed, later.keys, replaced)

    def _affected_keys(self, affected: str, truths: str | None, later: LaterEvents) -> str:
        in_scopes = new_truths.stored_in_scope(self._write, truths, self._scope) if truths else None
        return self._events.keys_of(affected, in_scopes, later.keys) if in_scopes or later.keys else affected

    def _stored(self, keys: str) -> str:
        """A table of the stored rows with these keys, with no more columns than a plain put or a lack needs."""
        needed = {*self._silent, *self._events.order_by, *self._scope}
        columns = [*self._events.key, *(name for name in self._events.values if name in needed)]
        return self._sql.table(f"SELECT {quoted(columns)} FROM {self._write.stored(Match(self._events.key, keys))}")

    def _events_before(self, unsettled: str, replaced: str | None) -> str:
        """The logged events of these keys, retracted ones too, and their base rows."""
        write, sql, events = self._write, self._sql, self._events
        logged = write.logged.of_entries(write.log.live_entries, unsettled)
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

    def _lacks(self, truths: str | None, affected: str, before: str | None, stored: str) -> str | None:
        if truths is None:
            return None
        # A first delivery has all the rows that there are. A truncate has none.
        is_first = not (self._write.exists or self._write.takes_changes) and self._sql.count(truths) == 1
        known = self._events.union(affected, before, self._events.of_stored(stored))
        return None if is_first else lacks(self._events, truths, known)

    def _contested_keys(self, new: str, stored: str, unsettled: str | None) -> str | None:
        sql, events, key = self._sql, self._events, self._key
        repeated = sql.table(f"SELECT {key} FROM {new} GROUP BY ALL HAVING count(*) > 1 OR min({KIND}) <> {PUT}")
        older = None
        if events.order_by and not self._write.uses_effective:
            has_age = " OR ".join(passes(name, "n.") for name in events.order_by)
            is_older = f"({has_age}) AND {events.age('n')} < {events.age('s')}"
            older = subquery(f"SELECT {key} FROM {new} n JOIN {stored} s USING ({key}) WHERE {is_older}")
        contested = events.keys_of(repeated, older, unsettled)
        return contested if sql.exists(contested) else None

    def _stored_to_play(self, contested: str, own: str, stored: str, unsettled: str | None) -> str:
        """A table of these keys' stored rows. Those that are only deleted need no more columns than `stored` has."""
        sql, events = self._sql, self._events
        needing_values = events.keys_of(subquery(f"FROM {own} WHERE {KIND} = {PUT}"), unsettled)
        whole = self._write.stored(Match(events.key, needing_values)) if sql.exists(needing_values) else None
        narrow = events.without_keys(events.of_keys(stored, contested), needing_values)
        return sql.table(f"FROM {whole or self._write.no_rows} UNION ALL BY NAME FROM {narrow}")

    def _play(self, own: str, before: str | None, unsettled: str | None, later: LaterEvents) -> str:
        write, sql, events = self._write, self._sql, self._events
        write.conflicting_splits = self._find_conflicts(own)
        settled = events.without_keys(self._stored_rows, unsettled) if unsettled else self._stored_rows
        parts: list[str | None] = [own, self._base(settled)]
        if before and unsettled:
            parts.append(subquery(f"FROM {before} WHERE NOT {IS_RETRACTED}"))
            if logged_truths := later.truths:
                parts.append(implied(events, logged_truths, before, events.of_keys(own, unsettled)))
        return timeline(events, sql.table(f"FROM {events.union(*parts)}"))

    def _find_conflicts(self, own: str) -> list[int]:
        compared = quoted(name for name in self._events.columns if name not in ADDED_COLUMNS)
        distinct = f"SELECT DISTINCT {SPLIT}, {compared} FROM {own} WHERE {KIND} IN ({PUT}, {DELETE}) AND {LINE} >= 0"
        query = (
            f"SELECT DISTINCT {SPLIT} FROM ({distinct}) GROUP BY {SPLIT}, {self._key} HAVING count(*) > 1 ORDER BY 1"
        )
        return [split for (split,) in self._sql.rows(query) if not self._write.selection.splits[split].is_removed]

    def _put_rows(self, plain: str, stored: str, played: str | None, contested: str | None) -> None:
        write, sql, events, key = self._write, self._sql, self._events, self._key
        values = [self._plain_value(name) for name in events.values]
        source = f"{plain} n LEFT JOIN {stored} s USING ({key})" if self._silent else f"{plain} n"
        parts = [f"SELECT {', '.join([quoted(events.key, 'n'), *values])} FROM {source}"]
        rows = written = sql.count(plain)
        updated = sql.count(events.of_keys(plain, stored)) if rows and sql.exists(stored) else 0
        if played and contested:
            last = self._last_rows(played)
            parts.append(f"SELECT {quoted([*events.key, *events.values])} FROM {last}")
            write.overtaken_keys = subquery(f"SELECT {key} FROM {last} WHERE {ORIGIN} <> {NEW}")
            counts = sql.rows(f"SELECT count(*), count_if(__is_written), count_if(__was_stored) FROM {last}")[0]
            rows, written, updated = rows + counts[0], written + int(counts[1] or 0), updated + int(counts[2] or 0)
            self._delete_rows(played, contested)
        write.rows = subquery(" UNION ALL ".join(parts)) if rows else None
        write.counts.update(written=written, inserted=rows - updated, updated=updated)
        write.replaces_keys = updated > 0

    def _plain_value(self, name: str) -> str:
        column = quote(name)
        if name not in self._silent:
            return f"n.{column}"
        return f"CASE WHEN {passes(name, 'n.')} THEN n.{column} ELSE s.{column} END AS {column}"

    def _last_rows(self, played: str) -> str:
        """The rows that a new record has the last word on, and those that come out otherwise than they are stored."""
        events, key = self._events, self._key
        was_stored = f"s.{quote(events.key[0])} IS NOT NULL"
        differences = (f"p.{quote(name)} IS DISTINCT FROM s.{quote(name)}" for name in events.values)
        differs = " OR ".join([f"NOT {was_stored}", *differences])
        has_new_put = f"bool_or({ORIGIN} = {NEW} AND {KIND} = {PUT}) OVER (PARTITION BY {key})"
        last = f"SELECT *, {has_new_put} AS __is_written FROM {played} QUALIFY {IS_LAST} AND {KIND} = {PUT}"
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

    def _count_unchanged(self, truths: str, incoming: str, later: LaterEvents) -> int:
        """The records that needed no work, in the snapshots that no other has overtaken."""
        sql, last = self._sql, self._last_truths(truths, later.truths)
        worked_on = (
            f"{incoming} i SEMI JOIN {last} t ON {same([DELIVERY, *self._scope], 'i', 't')} WHERE {KIND} = {PUT}"
        )
        return int(sql.value(f"SELECT coalesce(sum({ROWS}), 0) FROM {last}")) - sql.count(worked_on)

    def _last_truths(self, truths: str, logged: str | None, *, of_this_load_too: bool = True) -> str:
        for others in filter(None, (logged, truths if of_this_load_too else None)):
            is_overtaken = f"{in_scope(self._scope, 't', 'o')} AND {moment('o')} > {moment('t')}"
            truths = subquery(f"SELECT t.* FROM {truths} t ANTI JOIN {others} o ON {is_overtaken}")
        return truths

    def _check_deletes(self, truths: str, played: str, own: str, plain: str, stored: str, later: LaterEvents) -> None:
        write, rules = self._write, self._rules
        if rules.check_lacks:
            rules.check_lacks(
                subquery(f"FROM {played} WHERE {KIND} = {LACK} AND {CHANGES} AND {ORIGIN} IN ({NEW}, {IMPLIED})")
            )
        if rules.most_deleted_percent is None:
            return
        guard = DeletionGuard(write, self._events, self._scope, rules.most_deleted_percent)
        # A snapshot that a later one has overtaken deletes nothing, except in a history.
        guarded = truths if write.histories else self._last_truths(truths, later.truths, of_this_load_too=False)
        guard.check_in_their_places(guarded, played, own, plain, stored)
        if later.retracted and write.deletes:
            guard.check_against_the_table(truths, write.deletes[-1].relation)


def removed_keys(write: TableWrite) -> str | None:
    """The keys that the change takes out of the table, or keeps from coming in."""
    key, sql = quoted(write.target.key), write.sql
    if write.wipe:
        stored = write.stored_keys()
        return sql.table(f"{stored} EXCEPT SELECT {key} FROM {write.rows}" if write.rows else stored)
    deleted = [match.relation for match in write.deletes if match.columns == write.target.key]
    return write.events.keys_of(*deleted, write.ended_keys) if deleted or write.ended_keys else None
