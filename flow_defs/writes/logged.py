"""Reads a keyed target's write log as events."""

from collections.abc import Collection, Sequence

import polars as pl

from flow_defs.records.hidden_columns import DELIVERY, DERIVED, EFFECTIVE, ITEM, LINE, POSITION, TOMBSTONE
from flow_defs.storage.sql import Sql, literal, quote, quoted, same, subquery
from flow_defs.transaction.write_log import ENTRY, HAS_VALUES, PIPELINE, LogEntry, WriteLog
from flow_defs.writes.events import (
    CLEARED,
    DELETE,
    ERASE,
    FORGETS_AGES,
    IS_RETRACTED,
    KIND,
    LACK,
    LOGGED,
    ORIGIN,
    PASSED,
    PUT,
    SCOPE,
    SEPARATOR,
    SEQUENCE,
    TRUTH,
    Events,
    listed,
)


def logged_rows(sql: Sql, log: WriteLog, entries: Sequence[LogEntry], files: Sequence[str]) -> str:
    """A view of a file of each entry, with ENTRY and PIPELINE, and without what was retracted since."""
    return _without_retracted(sql, log, log.rows_in(sql, entries, files))


def _without_retracted(sql: Sql, log: WriteLog, rows: str) -> str:
    if not log.retractions or POSITION not in sql.types(f"FROM {rows}"):
        return rows
    retractions = [(*place, sequence) for place, sequence in log.retractions.items()]
    void = sql.table("FROM " + sql.register(pl.DataFrame(retractions, [PIPELINE, POSITION, ENTRY], orient="row")))
    is_void = f"{same([PIPELINE, POSITION], 'r', 'v')} AND r.{ENTRY} < v.{ENTRY}"
    return subquery(f"SELECT r.* FROM {rows} r ANTI JOIN {void} v ON {is_void}")


def is_among(sql: Sql, pipeline: str, positions: Collection[str]) -> str:
    """A test of a row from `logged_rows`."""
    if not positions:
        return "false"
    table = sql.table("FROM " + sql.register(pl.DataFrame({POSITION: list(positions)})))
    return f"({PIPELINE} = {literal(pipeline)} AND {POSITION} IN (FROM {table}))"


class LoggedEvents:
    def __init__(self, events: Events, log: WriteLog, *, uses_effective: bool) -> None:
        self._events = events
        self._sql = events.sql
        self.log = log
        self._uses_effective = uses_effective
        # An SQL test of what the load at hand takes back.
        self.is_retracted = "false"

    def of_entries(self, entries: Sequence[LogEntry]) -> str:
        """A view."""
        events, sql = self._events, self._sql
        entries = self.log.present([entry for entry in entries if entry.columns == events.key or not entry.blob])
        own = [entry for entry in entries if entry.blob and entry.sequence]
        parts = self._of_the_first_release([entry for entry in entries if not entry.sequence])
        if own:
            rows = logged_rows(sql, self.log, own, [entry.blob or "" for entry in own])
            values = {ORIGIN: LOGGED, IS_RETRACTED: self.is_retracted}
            parts.append(events.shaped(rows, values | ({} if self._uses_effective else {EFFECTIVE: "NULL"})))
        return events.union(*parts)

    def of_keys(self, keys: str | None) -> str:
        """A view of their events, or those of all keys, without the ones that were erased."""
        events, sql, logged = self._events, self._sql, self.of_entries(self.log.live_entries)
        found = subquery(f"FROM {events.of_keys(logged, keys) if keys else logged} WHERE {KIND} <> {TRUTH}")
        erasures = sql.table(f"FROM {found} WHERE {KIND} = {ERASE}")
        kept = without_erased(events, found, erasures) if sql.exists(erasures) else found
        return subquery(f"FROM {kept} WHERE {KIND} <> {ERASE}")

    def _of_the_first_release(self, entries: Sequence[LogEntry]) -> list[str]:
        """0.1.0 kept a log while error records were open, with other columns."""
        events, sql, parts = self._events, self._sql, []
        shared = {ORIGIN: LOGGED, IS_RETRACTED: "false", HAS_VALUES: "false", SEQUENCE: "0"}
        if wipes := [position for entry in entries for position in entry.wipes]:
            table = sql.table("FROM " + sql.register(pl.DataFrame({DELIVERY: wipes})))
            if events.order_by:
                shared[FORGETS_AGES] = f"nullif({DELIVERY} IN (FROM {table}), false)"
            values = {KIND: TRUTH, SCOPE: listed([]), POSITION: DELIVERY, LINE: "-1", DERIVED: "0"}
            parts.append(events.shaped(table, shared | values))
        if with_files := [entry for entry in entries if entry.blob]:
            rows = self.log.rows_in(sql, with_files, [entry.blob or "" for entry in with_files])
            place = f"printf('%015d', __load) AS {DELIVERY}, printf('%015d-%09d', __load, __order) AS {POSITION}"
            rows = _without_retracted(sql, self.log, subquery(f"SELECT *, {place} FROM {rows}"))
            separator = literal(SEPARATOR)
            passed = f"{separator} || array_to_string(__passed, {separator}) || {separator}"
            values = {
                KIND: f"CASE WHEN {TOMBSTONE} THEN {DELETE} ELSE {PUT} END",
                PASSED: f"CASE WHEN NOT {TOMBSTONE} THEN {passed} END",
                IS_RETRACTED: self.is_retracted,
                ITEM: "0",
            }
            if events.order_by and "__age" in sql.types(f"FROM {rows}"):
                values[events.order_by[0]] = "__age"
            parts.append(events.shaped(rows, shared | values))
        return parts

    def baseline(self) -> str | None:
        """The rows that stand in for the values that the log lacks, if those are no longer the stored ones."""
        entries = self.log.present([entry for entry in self.log.entries if entry.baseline][-1:])
        if not entries:
            return None
        return self._events.shaped(self._sql.parquet(self.log.services.metadata_store, [entries[0].baseline or ""]))


def without_erased(events: Events, logged: str, erasures: str) -> str:
    is_erased = f"{same(events.key, 'e', 'x')} AND e.{POSITION} <= x.{POSITION} AND e.{SEQUENCE} < x.{SEQUENCE}"
    return subquery(f"SELECT e.* FROM {logged} e ANTI JOIN (FROM {erasures} WHERE {KIND} = {ERASE}) x ON {is_erased}")


def with_values(events: Events, logged: str, base: str) -> str:
    """A logged put without values has those of its key's base row: only the last value of a column can matter.

    If that row is gone though the log has no delete, someone else has deleted it, and the put is forgotten.
    """
    key, has_own = quoted(events.key), f"e.{HAS_VALUES} OR e.{KIND} <> {PUT} OR e.{CLEARED} IS NOT NULL"
    values = [
        f"CASE WHEN {has_own} THEN e.{name} ELSE coalesce(e.{name}, b.{name}) END AS {name}"
        for name in map(quote, sorted(set(events.values) - set(events.order_by)))
    ]
    columns = f"e.* REPLACE ({', '.join(values)})" if values else "e.*"
    was_deleted = f"bool_or(e.{KIND} IN ({DELETE}, {LACK})) OVER (PARTITION BY {quoted(events.key, 'e')})"
    is_known = f"{has_own} OR b.{quote(events.key[0])} IS NOT NULL OR {was_deleted}"
    return subquery(f"SELECT {columns} FROM {logged} e LEFT JOIN {base} b USING ({key}) QUALIFY {is_known}")
