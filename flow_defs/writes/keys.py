"""From a load's records for an entity or relation to one whole row for each key.

Most keys have one record, which is later than all that is stored: it simply replaces the row. The others are played
on a timeline (contest.py), which costs ten times as much. So those whose outcome is plain are taken out first
(steady_keys.py, outright.py). Only the keys that are unsettled (unsettled.py) need the write log.
"""

from collections.abc import Callable
from dataclasses import dataclass

from flow_defs.records.hidden_columns import (
    DELIVERY,
    EFFECTIVE,
    IDENTITY,
    ITEM,
    TOMBSTONE,
)
from flow_defs.storage.sql import quote, quoted, same, subquery
from flow_defs.targets.change import Match
from flow_defs.writes import new_truths
from flow_defs.writes.contest import Contest
from flow_defs.writes.deletion_guard import DeletionGuard
from flow_defs.writes.events import (
    DELETE,
    FORGETS_AGES,
    HOLD,
    IMPLIED,
    KIND,
    LACK,
    NEW,
    ORIGIN,
    PUT,
    SEQUENCE,
    moment,
    passes,
)
from flow_defs.writes.new_truths import ROWS
from flow_defs.writes.outright import settle_outright
from flow_defs.writes.parent_ages import ParentAges
from flow_defs.writes.replacing import replaced_keys
from flow_defs.writes.steady_keys import SteadyKeys
from flow_defs.writes.table_write import TableWrite
from flow_defs.writes.timeline import CHANGES
from flow_defs.writes.truths import in_scope, lacks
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
    # A delivery also replaces the rows that have a greater `order_by`.
    forgets_ages: bool = False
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
        self._restated_puts: str | None = None

    def resolve(self) -> None:
        write, sql, events = self._write, self._sql, self._events
        write.rows = None
        if self._has_deletes:
            write.counts["tombstones"] = sql.count(f"{self._own} WHERE {KIND} = {DELETE}")
        own = events.union(self._own, self._holds)
        all_truths = self._truths(own)
        if self._rules.forgets_ages and events.order_by:
            own, all_truths = _forgetting_ages(own), all_truths and _forgetting_ages(all_truths)
        ages = ParentAges(write, all_truths, self._scope)
        own, all_truths = ages.given_to(own), all_truths and ages.given_to(all_truths)
        later = LaterEvents(write, own, all_truths, self._scope, ages)
        truths = later.without_logged_truths(all_truths) if all_truths else None
        incoming, replaced = replaced_keys(write, own, later.retracted)
        steady = SteadyKeys(write, truths, self._scope) if truths and self._rules.lists_changes else None
        changed = None
        if steady and truths and write.exists:
            changed = events.keys_of(self._differing_keys(own, truths), replaced)
            self._restate(own, changed, steady, later)
            # For a snapshot, the only keys that need any work.
            changed = events.keys_of(changed, later.keys) if later.keys else changed
            incoming = sql.table(f"FROM {events.of_keys(incoming, changed)}")
        affected = events.union(incoming, replaced)
        stored = self._stored(changed or self._affected_keys(affected, truths, later))
        if self._rules.check_keys:
            outdated = events.keys_of(replaced, later.retracted)
            self._rules.check_keys(
                subquery(f"FROM {incoming} WHERE {KIND} = {PUT}"), events.without_keys(stored, outdated)
            )

        unsettled = later.unsettled_keys(affected, stored, replaced, changed)
        write.draft.unsettled += filter(None, [unsettled])
        new = affected
        if steady and not events.order_by:
            new = events.union(steady.without_repeats(incoming, self._silent, unsettled), replaced)
        contest = Contest(write, new, stored, unsettled, replaced, ages)
        write.conflicting_splits = contest.conflicting_splits(new)
        are_all_plain = not (contest.keys or truths or later.keys)
        plain = self._settle(contest, new, events.union(affected, events.of_stored(stored)), truths, later)
        self._put_rows(plain, stored, contest, are_all_plain=are_all_plain)
        if truths and changed:
            write.counts["unchanged"] = self._count_unchanged(truths, incoming, later)
        write.counts["written"] += write.counts["unchanged"]
        write.counts["superseded"] += self._records - write.counts["tombstones"] - write.counts["written"]
        if truths and contest.played and not write.has_failed_splits:
            self._check_deletes(truths, contest.played, own, plain, stored, later)

    def _settle(self, contest: Contest, new: str, known: str, truths: str | None, later: LaterEvents) -> str:
        """Plays the keys that need it, and gives the puts that simply replace a row.

        A truth may lack any key that is `known`, or logged.
        """
        write, events = self._write, self._events
        plain = contest.uncontested(new)
        if contest.keys and self._may_settle_outright(truths, later):
            outright = settle_outright(write, new, contest.keys, contest.stored, needs_log=bool(contest.unsettled))
            contest.leave_out(outright.keys)
            plain, known = events.union(plain, outright.puts), events.without_keys(known, outright.keys)
        lacking = truths and self._lacks(truths, events.union(known, contest.before))
        if lacking:
            contest.take_in(lacking)
        write.draft.note_events(contest.uncontested(new), truths)
        if contest.keys:
            contest.play(events.union(new, lacking), later.truths if contest.unsettled else None)
        return events.without_keys(plain, lacking) if lacking else plain

    def _may_settle_outright(self, truths: str | None, later: LaterEvents) -> bool:
        """Whether no key that the load has a put for can get a lack."""
        if self._rules.lists_changes or later.truths or self._write.has_parent_ages:
            return False
        return truths is None or self._sql.count(truths) == 1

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
            truths = new_truths.of_deliveries(
                write, self._events, own, rules.scope, self._sequence, lists_changes=rules.lists_changes
            )
            return self._sql.if_any(truths) if write.selection.kind == "replay" else truths
        if write.staged_scopes() is None:
            return None
        self._scope, truths = new_truths.of_records(write, self._events, self._sequence)
        return truths

    def _differing_keys(self, own: str, truths: str) -> str:
        stored = new_truths.stored_in_scope(self._write, truths, self._scope)
        return new_truths.differing_keys(self._write, own, stored, truths, self._scope, self._silent)

    def _restate(self, own: str, changed: str, steady: SteadyKeys, later: LaterEvents) -> None:
        """Logs the puts that only take the place of an equal one. Their keys then need no other work."""
        events = self._events
        keys = later.keys and steady.restated_keys(events.without_keys(later.keys, changed), later.truths)
        if keys:
            self._restated_puts = events.of_keys(steady.first_puts(own), keys)
            self._write.draft.note_restated(self._restated_puts, keys)
            later.keys = events.other_keys(later.keys, keys)

    def _affected_keys(self, affected: str, truths: str | None, later: LaterEvents) -> str:
        in_scopes = new_truths.stored_in_scope(self._write, truths, self._scope) if truths else None
        return self._events.keys_of(affected, in_scopes, later.keys) if in_scopes or later.keys else affected

    def _stored(self, keys: str) -> str:
        """A table of the stored rows with these keys, with no more columns than a plain put or a lack needs."""
        needed = {*self._silent, *self._events.order_by, *self._scope}
        columns = [*self._events.key, *(name for name in self._events.values if name in needed)]
        return self._sql.table(f"SELECT {quoted(columns)} FROM {self._write.stored(Match(self._events.key, keys))}")

    def _lacks(self, truths: str, known: str) -> str | None:
        # A first delivery has all the rows that there are. A truncate has none.
        is_first = not (self._write.exists or self._write.takes_changes) and self._sql.count(truths) == 1
        return None if is_first else self._sql.if_any(lacks(self._events, truths, known))

    def _put_rows(self, plain: str, stored: str, contest: Contest, *, are_all_plain: bool) -> None:
        write, sql, events, key = self._write, self._sql, self._events, self._key
        values = [self._plain_value(name) for name in events.values]
        source = f"{plain} n LEFT JOIN {stored} s USING ({key})" if self._silent else f"{plain} n"
        parts = [f"SELECT {', '.join([quoted(events.key, 'n'), *values])} FROM {source}"]
        if are_all_plain or not sql.exists(stored):
            rows, updated = sql.count(plain), sql.count(stored)
        else:
            joined = f"{plain} LEFT JOIN (SELECT DISTINCT {key}, true AS __is_stored FROM {stored}) USING ({key})"
            [(rows, updated)] = sql.rows(f"SELECT count(*), count(__is_stored) FROM {joined}")
        written = rows
        if contest.played:
            last = contest.last_rows()
            parts.append(f"SELECT {quoted([*events.key, *events.values])} FROM {last}")
            write.overtaken_keys = subquery(f"SELECT {key} FROM {last} WHERE {ORIGIN} <> {NEW}")
            counts = sql.rows(f"SELECT count(*), count_if(__is_written), count_if(__was_stored) FROM {last}")[0]
            rows, written, updated = rows + counts[0], written + int(counts[1] or 0), updated + int(counts[2] or 0)
        write.rows = subquery(" UNION ALL ".join(parts)) if rows else None
        write.counts.update(written=written, inserted=rows - updated, updated=updated)
        write.replaces_keys = updated > 0

    def _plain_value(self, name: str) -> str:
        column = quote(name)
        if name not in self._silent:
            return f"n.{column}"
        return f"CASE WHEN {passes(name, 'n.')} THEN n.{column} ELSE s.{column} END AS {column}"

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
        guarded = guard.without_those_read_again(guarded)
        added = self._events.union(self._events.without_keys(plain, stored), self._restated_puts)
        guard.check_in_their_places(guarded, played, own, added, stored)
        if write.draft.retracts and write.deletes:
            guard.check_against_the_table(truths, write.deletes[-1].relation)


def _forgetting_ages(relation: str) -> str:
    return subquery(f"SELECT * REPLACE (true AS {FORGETS_AGES}) FROM {relation}")


def removed_keys(write: TableWrite) -> str | None:
    """The keys that the change takes out of the table, or keeps from coming in."""
    key, sql = quoted(write.target.key), write.sql
    if write.wipe:
        stored = write.stored_keys()
        return sql.table(f"{stored} EXCEPT SELECT {key} FROM {write.rows}" if write.rows else stored)
    deleted = [match.relation for match in write.deletes if match.columns == write.target.key]
    return write.events.keys_of(*deleted, write.ended_keys) if deleted or write.ended_keys else None
