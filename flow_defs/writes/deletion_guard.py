"""A snapshot that was cut short must not empty its scope: `errors.max_deleted_percent`."""

import polars as pl

from flow_defs.problems import plural
from flow_defs.records.hidden_columns import DELIVERY
from flow_defs.storage.sql import quote, quoted, same
from flow_defs.writes.events import HOLD, KIND, LACK, NEW, ORIGIN, PUT, Events, moment
from flow_defs.writes.new_truths import ROWS, stored_in_scope
from flow_defs.writes.table_write import TableWrite
from flow_defs.writes.timeline import CHANGES, WAS_THERE
from flow_defs.writes.truths import in_scope


class DeletionGuard:
    def __init__(self, write: TableWrite, events: Events, scope: tuple[str, ...], most_percent: float) -> None:
        self._write = write
        self._sql = write.sql
        self._events = events
        self._scope = scope
        self._most_percent = most_percent
        self._columns = ", ".join([DELIVERY, *map(quote, scope)])

    def without_those_read_again(self, truths: str) -> str:
        """They were accepted in their places, so only what they now delete from the table counts."""
        selection = self._write.selection
        reread = set(selection.reread)
        if not reread:
            return truths
        others = {split.placement.delivery for split in selection.splits if split.placement.position not in reread}
        frame = self._sql.register(pl.DataFrame({DELIVERY: list(others)}, {DELIVERY: pl.String}))
        return self._sql.table(f"FROM {truths} SEMI JOIN {frame} USING ({DELIVERY})")

    def check_in_their_places(self, truths: str, played: str, incoming: str, added: str, stored: str) -> None:
        """Each snapshot against the rows that its scope had just before it.

        `added` has the puts of new keys that were not `played`, and `stored` the rows of the keys that were.
        """
        sql, events, columns = self._sql, self._events, self._columns
        own = f"FROM {played} WHERE {ORIGIN} = {NEW}"
        deleted = sql.table(
            f"SELECT {columns}, count(*) AS __deleted {own} AND {KIND} = {LACK} AND {CHANGES} GROUP BY ALL"
        )
        # Counting the rows of a scope takes a pass over all its keys, and few deletes among many rows pass anyway.
        perhaps_new = f"SELECT {DELIVERY} FROM {played} UNION ALL SELECT {DELIVERY} FROM {added}"
        perhaps_new = f"(SELECT {DELIVERY}, count(*) AS __new FROM ({perhaps_new}) GROUP BY 1)"
        joined = f"{deleted} d JOIN {truths} t ON {same([DELIVERY, *self._scope], 'd', 't')}"
        many = f"__deleted * 100 > {self._most_percent} * (t.{ROWS} - __new)"
        if not sql.exists(f"{joined} JOIN {perhaps_new} n ON n.{DELIVERY} = t.{DELIVERY} WHERE {many}"):
            return
        keys, with_scopes = (
            quoted([DELIVERY, *events.key]),
            quoted(dict.fromkeys([DELIVERY, *self._scope, *events.key])),
        )
        held = f"(SELECT {keys} FROM {incoming} WHERE {KIND} = {HOLD}) JOIN {stored} USING ({quoted(events.key)})"
        named = f"SELECT {with_scopes} FROM {incoming} WHERE {KIND} = {PUT} UNION SELECT {with_scopes} FROM {held}"
        # Each key that it names was there, unless it is new.
        counted = [
            f"SELECT {columns}, __deleted, __deleted AS __rows FROM {deleted}",
            f"SELECT {columns}, 0, 1 FROM ({named})",
            f"SELECT {columns}, 0, -1 {own} AND {KIND} = {PUT} AND NOT {WAS_THERE}",
            f"SELECT {columns}, 0, -1 FROM (SELECT DISTINCT {with_scopes} FROM {added})",
        ]
        totals = "sum(__deleted) AS __deleted, sum(__rows) AS __rows"
        sums = f"SELECT {columns}, {totals} FROM ({' UNION ALL '.join(counted)}) GROUP BY ALL"
        self._refuse(f"SELECT s.* FROM ({sums}) s SEMI JOIN {truths} t ON {same([DELIVERY, *self._scope], 's', 't')}")

    def check_against_the_table(self, truths: str, deleted_keys: str) -> None:
        """For one that is read again, or a new version, which also takes away the rows that only the old one had."""
        sql, scope, key = self._sql, self._scope, quoted(self._events.key)
        stored = stored_in_scope(self._write, truths, scope)
        counts = ["count(*) AS __rows", "count(d.__is_deleted) AS __deleted"]
        joined = f"{stored} s LEFT JOIN (SELECT *, true AS __is_deleted FROM {deleted_keys}) d USING ({key})"
        sums = sql.table(f"SELECT {', '.join([*map(quote, scope), *counts])} FROM {joined} GROUP BY ALL")
        window = f"PARTITION BY {quoted(scope) or 'NULL'} ORDER BY {moment('t')} DESC"
        last = f"FROM {truths} t QUALIFY row_number() OVER ({window}) = 1"
        self._refuse(
            f"SELECT t.{DELIVERY}, __deleted, s.__rows FROM {sums} s JOIN ({last}) t ON {in_scope(scope, 's', 't')}"
        )

    def _refuse(self, counts: str) -> None:
        too_many = f"__deleted * 100 > round({self._most_percent} * greatest(__rows, __deleted), 6)"
        found = self._sql.rows(
            f"SELECT {DELIVERY}, __deleted, greatest(__rows, __deleted) FROM ({counts}) WHERE {too_many}"
        )
        where = "its scope of " if self._scope else ""
        reasons = {
            delivery: (
                f"This snapshot would delete {deleted:,} of the {plural(int(rows), 'row')} in {where}"
                f"{self._write.name}, which is more than errors.max_deleted_percent ({self._most_percent:g}). "
                "It may be cut short. If it is whole, run it with --set errors.max_deleted_percent=100."
            )
            for delivery, deleted, rows in found
        }
        if reasons:
            raise self._write.blame_deliveries(reasons)
