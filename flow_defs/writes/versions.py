"""From events to the versions of their keys."""

from collections.abc import Sequence

from flow_defs.records.hidden_columns import EFFECTIVE
from flow_defs.spec.targets import VALID_FROM, VALID_TO
from flow_defs.storage.sql import quote, quoted, subquery
from flow_defs.writes.events import (
    BASE,
    CLEARED,
    DELETE,
    INHERITS,
    KIND,
    LACK,
    ORIGIN,
    PASSED,
    PUT,
    Events,
    listed,
    passes,
)
from flow_defs.writes.timeline import TURN, states_its_place, timeline

# A row that is older than its history is valid from long ago.
LONG_AGO = "TIMESTAMPTZ '1900-01-01 00:00:00+00'"
# It is before every record, also one that is dated earlier still.
_SINCE = f"coalesce({EFFECTIVE}, TIMESTAMPTZ '-infinity')"
# A put that only clears makes no row.
_MAKES_A_ROW = f"({KIND} = {PUT} AND {CLEARED} IS NULL)"
_IS_OPEN = f"NULL::TIMESTAMPTZ AS {VALID_TO}"


class Versions:
    def __init__(self, events: Events, track: Sequence[str]) -> None:
        self._events = events
        self._sql = events.sql
        self._track = track
        self._key = quoted(events.key)
        values = (f"if(__is_whole OR {passes(name)}, {quote(name)}, NULL) AS {quote(name)}" for name in events.values)
        self._row = ", ".join([self._key, *values, f"{_SINCE} AS {VALID_FROM}"])
        self.columns = quoted([*events.columns, VALID_FROM, VALID_TO])

    def of_whole_log(self, relation: str) -> str:
        """That of a first load has one event for each key, and needs no table on the way."""
        if self._sql.exists(subquery(f"SELECT {self._key} FROM {relation} GROUP BY ALL HAVING count(*) > 1")):
            return self.of_many([relation])
        puts = f"SELECT {self._row}, {_IS_OPEN} FROM {self._marked(relation)} WHERE {_MAKES_A_ROW}"
        return subquery(self._dated(puts))

    def of_few(self, relations: Sequence[str]) -> str:
        """A table."""
        versions = self._by_sorting(self._sql.table(f"FROM {self._events.union(*relations)}"))
        return self._sql.table(self._dated(versions))

    def of_many(self, relations: Sequence[str]) -> str:
        """The same table. Most keys have only puts that say the same, and so one version.

        Each relation is read by itself: their joins and a grouping of whole rows would not fit in memory together.
        """
        sql, events = self._sql, self._events
        is_placed = states_its_place(events, has_effective=True)
        selected = f"{self._row}, hash({PASSED}) AS __list, {_MAKES_A_ROW} AS __is_put, {is_placed} AS __is_placed"
        rows = events.union(*(sql.table(f"SELECT {selected} FROM {self._marked(relation)}") for relation in relations))
        earliest = f"* REPLACE (min({VALID_FROM}) AS {VALID_FROM})"
        said = sql.table(f"SELECT {earliest}, count(*) AS __times FROM {rows} GROUP BY ALL")
        varies = "count(*) > 1 OR NOT bool_and(__is_placed OR __times = 1)"
        varying = sql.table(f"SELECT {self._key} FROM {said} GROUP BY ALL HAVING {varies}")
        parts = [f"SELECT *, {_IS_OPEN} FROM {events.without_keys(said, varying)} WHERE __is_put"]
        if sql.exists(varying):
            of_varying = (sql.table(f"FROM {events.of_keys(relation, varying)}") for relation in relations)
            parts.append(self._by_sorting(events.union(*of_varying)))
        return sql.table(" UNION ALL ".join(map(self._dated, parts)))

    def _dated(self, versions: str) -> str:
        since = f"if(isinf({VALID_FROM}), {LONG_AGO}, {VALID_FROM})"
        columns = f"{quoted(self._events.columns)}, {since} AS {VALID_FROM}, {VALID_TO}"
        return f"SELECT {columns} FROM ({versions}) WHERE {VALID_TO} IS NULL OR {VALID_TO} > {since}"

    def _marked(self, relation: str) -> str:
        """Searching the list for each column takes the square of their number, and is seldom needed."""
        return subquery(f"SELECT *, {PASSED} = {listed(self._events.values)} AS __is_whole FROM {relation}")

    def _states(self, relation: str) -> str:
        """The outcome of each time's events.

        Whole rows at different times need no timeline. A lack may be of a scope that the key had left by then.
        """
        sql, events, key = self._sql, self._events, self._key
        is_whole = f"{KIND} IN ({DELETE}, {LACK}) OR {PASSED} = {listed(events.values)}"
        follows_the_open_version = f"count(*) = 2 AND arg_min({ORIGIN}, {EFFECTIVE}) = {BASE}"
        is_plain = (
            f"count(DISTINCT {EFFECTIVE}) = count(*) AND (bool_and({KIND} <> {LACK}) OR {follows_the_open_version}) "
            f"AND bool_and(coalesce({is_whole}, false) AND {INHERITS} IS NOT true)"
        )
        others = sql.table(f"SELECT {key} FROM {relation} GROUP BY ALL HAVING NOT ({is_plain})")
        columns = f"{quoted([*events.columns, KIND])}, {_SINCE} AS __since"
        parts = [f"SELECT {columns} FROM {events.without_keys(relation, others)}"]
        if sql.exists(others):
            played = timeline(events, sql.table(f"FROM {events.of_keys(relation, others)}"))
            is_outcome = f"{TURN} = max({TURN}) OVER (PARTITION BY {key}, {_SINCE})"
            parts.append(f"SELECT {columns} FROM {played} QUALIFY {is_outcome}")
        return subquery(" UNION ALL ".join(parts))

    def _by_sorting(self, relation: str) -> str:
        states, window = self._states(relation), f"PARTITION BY {self._key} ORDER BY __since"
        tracked = [f"({KIND} = {PUT})", *map(quote, self._track)]
        starts = " OR ".join(f"{value} IS DISTINCT FROM lag({value}) OVER ({window})" for value in tracked)
        marked = f"SELECT *, {starts} AS __starts, lead(__since) OVER ({window}) AS {VALID_TO} FROM {states}"
        # A version has the values that it had last, also in the columns that are not tracked.
        return (
            f"SELECT *, max(CASE WHEN __starts THEN __since END) OVER ({window}) AS {VALID_FROM} FROM ({marked}) "
            f"QUALIFY {KIND} = {PUT} AND coalesce(lead(__starts) OVER ({window}), true)"
        )
