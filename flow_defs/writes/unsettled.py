"""Finds the keys whose stored row is not simply what comes before this load's records. They need the write log."""

from functools import cached_property
from typing import Any

from flow_defs.records.hidden_columns import DELIVERY, EFFECTIVE, LINE, PARENT_AGE
from flow_defs.storage.sql import literal, quoted, same, subquery
from flow_defs.transaction.write_log import LogEntry
from flow_defs.writes.events import (
    DELETE,
    IS_RETRACTED,
    KIND,
    LACK,
    SCOPE,
    TRUTH,
)
from flow_defs.writes.parent_ages import ParentAges
from flow_defs.writes.table_write import TableWrite
from flow_defs.writes.truths import in_scope, scopes_of


class LaterEvents:
    """The logged events that may come after one of the load's, and those that it takes back."""

    def __init__(
        self, write: TableWrite, own: str, truths: str | None, scope: tuple[str, ...], ages: ParentAges
    ) -> None:
        self._ages = ages
        self._write = write
        self._sql = write.sql
        self._events = write.events
        self._own = own
        self._own_truths = truths
        self._scope = scope
        # The keys that have such events, and the events that are taken back. None if there are none.
        self.keys: str | None = None
        self.retracted: str | None = None
        self._has_later_truths = False
        self._entries = [] if write.wipe else write.log.live_entries
        if self._entries:
            self._find()

    def _find(self) -> None:
        write, sql, events = self._write, self._sql, self._events
        position, effective, parent_age = self._earliest()
        retracts = write.draft.retracts

        def may_be_later(entry: LogEntry) -> bool:
            if retracts and entry.pipeline == write.pipeline and entry.last_position >= min(retracts):
                return True
            bounds: tuple[tuple[Any, Any], ...] = (
                (position, entry.last_position),
                (effective, entry.last_effective),
                (parent_age, entry.last_parent_age),
            )
            return any(first is not None and last is not None and last >= first for first, last in bounds)

        entries = list(filter(may_be_later, self._entries))
        if not entries:
            return
        tests = [IS_RETRACTED]
        tests += [f"{DELIVERY} >= {literal(position)}"] if position is not None else []
        tests += [f"epoch_us({EFFECTIVE}) >= {effective}"] if effective is not None else []
        tests += [f"{PARENT_AGE} >= {literal(parent_age)}"] if parent_age is not None else []
        later = subquery(f"FROM {write.logged.of_entries(entries)} WHERE {' OR '.join(tests)}")
        of_keys = subquery(f"FROM {later} WHERE {KIND} <> {TRUTH}")
        if retracts:
            self.retracted = self._sql.if_any(subquery(f"FROM {of_keys} WHERE {IS_RETRACTED}"))
        self.keys = self._sql.if_any(
            events.keys_of(events.of_keys(of_keys, self._own), self._in_own_scopes(of_keys), self.retracted)
        )
        if any(entry.has_scopes for entry in entries):
            self._has_later_truths = sql.exists(
                self._of_related_scopes(subquery(f"FROM {later} WHERE {KIND} = {TRUTH}"))
            )

    def _earliest(self) -> tuple[str | None, int | None, str | None]:
        """Of this load's positions, `effective` times and parents' ages."""
        write, sql = self._write, self._sql
        position = sql.value(f"SELECT min({DELIVERY}) FROM {write.positions.table}")
        if not (write.uses_effective or write.has_parent_ages):
            return position, None, None
        truths = self._own_truths and self._events.shaped(self._own_truths)
        everything = self._events.union(self._own, truths)
        effective, parent_age = sql.rows(f"SELECT epoch_us(min({EFFECTIVE})), min({PARENT_AGE}) FROM {everything}")[0]
        return position, effective, parent_age

    def _in_own_scopes(self, logged: str) -> str | None:
        """The events of the keys that one of the load's truths may lack."""
        if self._own_truths is None:
            return None
        fixed = [name for name in self._scope if name in self._events.key]
        return subquery(f"SELECT e.* FROM {logged} e SEMI JOIN {self._own_truths} t ON {in_scope(fixed, 'e', 't')}")

    def _of_related_scopes(self, truths: str) -> str:
        """Without the truths that cannot speak of this load's keys. Only a key's own columns fix its scope."""
        sql, events, found = self._sql, self._events, []
        own_truths = self._own_truths and events.shaped(self._own_truths)
        if self._write.keeps_lacking_rows:
            truths = subquery(f"FROM {truths} WHERE {LINE} < 0")
        for scope, of_scope in scopes_of(events, sql.table(f"FROM {truths}")):
            fixed = [name for name in scope if name in events.key]
            if not fixed or (own_truths and not set(fixed) <= set(self._scope)):
                found.append(of_scope)
                continue
            named = f"SELECT DISTINCT {quoted(fixed)} FROM {events.union(self._own, own_truths, self.retracted)}"
            found.append(subquery(f"SELECT t.* FROM {of_scope} t SEMI JOIN ({named}) o ON {same(fixed, 't', 'o')}"))
        return sql.table(f"FROM {events.union(*found)}")

    @cached_property
    def truths(self) -> str | None:
        """All the logged truths that may speak of this load's keys, if one of them may be later.

        An earlier overwrite matters too: it ends the age of a key that was deleted before it.
        """
        forgets_ages = self._events.order_by and any(entry.forgets_ages for entry in self._entries)
        if not (self._has_later_truths or forgets_ages):
            return None
        logged = self._write.logged.of_entries([entry for entry in self._entries if entry.has_scopes])
        truths = self._of_related_scopes(subquery(f"FROM {logged} WHERE {KIND} = {TRUTH} AND NOT {IS_RETRACTED}"))
        return self._sql.if_any(self._ages.given_to(truths))

    def without_logged_truths(self, truths: str) -> str | None:
        """A replay, or a further part, completes a delivery whose truth the log has."""
        if self.truths:
            is_logged = f"{same([DELIVERY, SCOPE, *self._scope], 't', 'o')} AND o.{LINE} < 0"
            truths = self._sql.table(f"SELECT t.* FROM {truths} t ANTI JOIN {self.truths} o ON {is_logged}")
        return self._sql.if_any(truths)

    def unsettled_keys(self, affected: str, stored: str, replaced: str | None, changed: str | None) -> str | None:
        """A table, or None if there are none. `stored` has the rows of all the keys that the load may change."""
        events = self._events
        if self._has_later_truths:
            return self._sql.if_any(events.keys_of(affected, stored, self.keys, changed))
        by_age = self._by_age(affected, stored) if events.order_by else []
        if not (self.keys or replaced or by_age):
            return None
        return self._sql.if_any(events.keys_of(self.keys, replaced, *by_age))

    def _by_age(self, affected: str, stored: str) -> list[str]:
        """The keys of records that may be older than a delete, or may have what only older records spoke of."""
        sql, events, found = self._sql, self._events, []
        # A row that came back without an age is as new as its delete.
        absent = events.without_keys(affected, subquery(f"FROM {stored} WHERE {events.has_age}"))
        with_deletes = [entry for entry in self._entries if entry.has_deletes or not entry.sequence]
        if with_deletes and sql.exists(absent):
            deletes = subquery(f"FROM {self._write.logged.of_entries(with_deletes)} WHERE {KIND} IN ({DELETE}, {LACK})")
            found.append(events.of_keys(deletes, absent))
        if any(entry.has_gaps for entry in self._entries):
            joined = f"{affected} n JOIN {stored} s USING ({quoted(events.key)})"
            found.append(subquery(f"SELECT n.* FROM {joined} WHERE {events.age('n')} < {events.age('s')}"))
        return found
