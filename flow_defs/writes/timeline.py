"""Plays each key's events in their order, and gives the row after each."""

from flow_defs.records.hidden_columns import DELIVERY, DERIVED, EFFECTIVE, ITEM, LINE, PARENT_AGE, POSITION, TIME
from flow_defs.records.split import ROW_MARK
from flow_defs.storage.sql import literal, quote, quoted, same
from flow_defs.writes.events import (
    BASE,
    CLEARED,
    DELETE,
    FORGETS_AGES,
    HOLD,
    INHERITS,
    INHERITS_AGE,
    KIND,
    LACK,
    NEW,
    ORIGIN,
    PASSED,
    PUT,
    SCOPE,
    SEQUENCE,
    Events,
    belongs,
    columns_in,
    passes,
    sort_key,
)

# An event's place among those of its key, from 1; and whether it is the last.
TURN = "__turn"
IS_LAST = "__is_last"
# Whether the key had a row before the event, and whether the event left it otherwise.
WAS_THERE = "__was_there"
CHANGES = "__changes"
_NTH = "__nth"
_PLACE = "__place"
_AGE = "__age"
_LAST_OVERWRITE = "__last_overwrite"
# A table's row that is read again has the same position, on any line.
_READ_IN = f"CASE WHEN contains({POSITION}, {literal(ROW_MARK)}) THEN {SEQUENCE} END"
# The order in which events were sent.
AS_SENT = (DELIVERY, TIME, POSITION, _READ_IN, LINE, DERIVED, ITEM, SEQUENCE)


def timeline(events: Events, relation: str, *, dates_deletes: bool = False) -> str:
    """A table of the puts, deletes and lacks that count, with TURN and its like. A put has its key's whole row.

    The order is that of `effective`, the parent's age, the last overwrite, `order_by`, the position, and the line.
    With `dates_deletes`, a new delete without an age gets that of the row that it takes away.
    """
    return _Timeline(events, relation).play(dates_deletes)


def states_its_place(events: Events, *, has_effective: bool) -> str:
    """An SQL test that an event takes nothing of its place from others. Such events are in their `stated_order`."""
    tests = [f"{PARENT_AGE} IS NULL", f"{CLEARED} IS NULL"]
    if has_effective:
        tests.append(f"{EFFECTIVE} IS NOT NULL AND {INHERITS} IS NOT true")
    if events.order_by:
        tests.append(f"({' OR '.join(map(passes, events.order_by))}) AND {FORGETS_AGES} IS NULL")
    is_first = f"{ORIGIN} = {BASE} AND {PARENT_AGE} IS NULL"
    return f"(({is_first}) OR ({' AND '.join(tests)}))"


def stated_order(events: Events) -> list[str]:
    """What orders events before the order in which they were sent does."""
    return [EFFECTIVE, *map(quote, events.order_by)]


class _Timeline:
    def __init__(self, events: Events, relation: str) -> None:
        self._events = events
        self._sql = events.sql
        self._key = quoted(events.key)
        self._relation = relation
        about = (
            f"list(DISTINCT {PASSED}) FILTER (WHERE {KIND} = {PUT}), "
            f"list(DISTINCT {SCOPE}) FILTER (WHERE {KIND} = {LACK}), "
            f"list(DISTINCT {PASSED}) FILTER (WHERE {CLEARED} IS NOT NULL), "
            f"count({EFFECTIVE}), count({PARENT_AGE}), count({TIME}), count({FORGETS_AGES}), "
            f"bool_and({states_its_place(events, has_effective=True)}), "
            f"bool_and({states_its_place(events, has_effective=False)})"
        )
        [(passed, scopes, cleared, *counts, timed, untimed)] = self._sql.rows(
            f"SELECT {about} FROM {relation} WHERE {KIND} IN ({PUT}, {DELETE}, {LACK})"
        )
        self._has_effective, self._has_parents, self._has_times, self._has_overwrites = counts
        self._all_state_their_place = timed if self._has_effective else untimed
        self._scopes: list[str] = scopes or []
        self._cleared = [name for text in cleared or () for name in columns_in(text) if name in events.values]
        self._gaps = [name for name in events.values if any(name not in columns_in(text) for text in passed or ())]

    def play(self, dates_deletes: bool) -> str:
        query, order = self._in_order(self._counting())
        if self._gaps or self._cleared or self._tests_of_other_scopes:
            # Several passes must agree on the order of equal events.
            query, order = f"SELECT *, row_number() OVER ({self._by(*order)}) AS {_PLACE} FROM ({query})", [_PLACE]
            query = self._with_whole_rows(self._without_needless_clearing(self._without_lacks_of_other_scopes(query)))
        return self._sql.table(self._compared(query, self._by(*order), dates_deletes))

    def _counting(self) -> str:
        """A delivery may come in parts, and lacks a key only if none of them has it."""
        query = f"FROM {self._relation} WHERE {KIND} IN ({PUT}, {DELETE})"
        if not self._scopes:
            return query
        has_it = f"e.{KIND} IN ({PUT}, {HOLD}) AND {same(self._events.key, 'e', 'l')} AND {belongs('e', 'l')}"
        lacks = (
            f"SELECT l.* FROM (FROM {self._relation} WHERE {KIND} = {LACK}) l ANTI JOIN {self._relation} e ON {has_it}"
        )
        return f"{query} UNION ALL {lacks}"

    def _in_order(self, query: str) -> tuple[str, list[str]]:
        """The query, and what to sort it by.

        An event that does not say when it holds, or how new it is, is like the greatest before it. Each such step
        is another sort.
        """
        if self._has_times:
            # A replayed message has no time, and takes that of its partition.
            query = (
                f"SELECT * REPLACE (max({TIME}) OVER (PARTITION BY {self._key}, {POSITION}) AS {TIME}) FROM ({query})"
            )
        if self._all_state_their_place:
            return query, [*stated_order(self._events), *AS_SENT]
        query = f"SELECT *, row_number() OVER ({self._by(*AS_SENT)}) AS {_NTH} FROM ({query})"
        if self._has_parents and self._events.has_log_positions:
            # What comes before a change event is what its database's log has before it.
            known = f"coalesce({PARENT_AGE}, max({PARENT_AGE}) OVER ({self._by(_NTH)}))"
            query = f"SELECT * REPLACE ({known} AS {PARENT_AGE}) FROM ({query})"
            query = f"SELECT * REPLACE (row_number() OVER ({self._by(PARENT_AGE, _NTH)}) AS {_NTH}) FROM ({query})"
        first: list[str] = []
        for name, is_used in ((EFFECTIVE, self._has_effective), (PARENT_AGE, self._has_parents)):
            if is_used:
                inherits = f"{name} IS NULL OR {INHERITS if name == EFFECTIVE else INHERITS_AGE}"
                value = f"CASE WHEN {inherits} THEN max({name}) OVER ({self._by(*first, _NTH)}) ELSE {name} END"
                query = f"SELECT * REPLACE ({value} AS {name}) FROM ({query})"
                first.append(name)
        if self._events.order_by:
            age, is_stated = self._events.age(), " OR ".join(map(passes, self._events.order_by))
            overwrite = f"CASE WHEN {FORGETS_AGES} THEN {sort_key([*first, DELIVERY])} END"
            last = f"max({overwrite}) OVER ({self._by(*first, _NTH)})" if self._has_overwrites else "0"
            query = f"SELECT *, {last} AS {_LAST_OVERWRITE} FROM ({query})"
            rivals = self._by(*first, _NTH, within=_LAST_OVERWRITE)
            value = f"CASE WHEN {is_stated} THEN {age} ELSE max({age}) OVER ({rivals}) END"
            query = f"SELECT *, {value} AS {_AGE} FROM ({query})"
            first += [_LAST_OVERWRITE, _AGE]
        return query, [*first, _NTH]

    @property
    def _tests_of_other_scopes(self) -> list[str]:
        tests = []
        for scope in self._scopes:
            if movable := [name for name in columns_in(scope) if name not in self._events.key]:
                now = (
                    f"{self._last_passed(name, self._by(_PLACE))} IS DISTINCT FROM {quote(name)}" for name in movable
                )
                tests.append(f"{SCOPE} = {literal(scope)} AND ({' OR '.join(now)})")
        return tests

    def _without_lacks_of_other_scopes(self, query: str) -> str:
        tests = self._tests_of_other_scopes
        return f"FROM ({query}) QUALIFY NOT ({KIND} = {LACK} AND ({' OR '.join(tests)}))" if tests else query

    def _without_needless_clearing(self, query: str) -> str:
        """A correction may have taken the row away since, or given it another reference."""
        if not self._cleared:
            return query
        window = self._by(_PLACE)
        is_there = f"last_value(CASE WHEN {CLEARED} IS NULL THEN {KIND} END IGNORE NULLS) OVER ({window}) = {PUT}"
        has_it = []
        for name in self._cleared:
            reference = self._last_passed(name, window, among=f"{CLEARED} IS NULL")
            has_it.append(f"{passes(name)} AND {reference}::VARCHAR = {CLEARED}")
        return f"FROM ({query}) QUALIFY {CLEARED} IS NULL OR ({is_there} AND ({' OR '.join(has_it)}))"

    def _with_whole_rows(self, query: str) -> str:
        if not self._gaps:
            return query
        query = f"SELECT *, count(*) FILTER (WHERE {KIND} <> {PUT}) OVER ({self._by(_PLACE)}) AS __life FROM ({query})"
        window = f"PARTITION BY {self._key}, __life ORDER BY {_PLACE}"
        values = (
            f"CASE WHEN {KIND} = {PUT} THEN {self._last_passed(name, window)} ELSE {quote(name)} END AS {quote(name)}"
            for name in self._gaps
        )
        return f"SELECT * REPLACE ({', '.join(values)}) FROM ({query})"

    def _compared(self, query: str, window: str, dates_deletes: bool) -> str:
        order_by = self._events.order_by if dates_deletes else ()
        was_there = f"coalesce(lag({KIND}) OVER ({window}) = {PUT}, false)"
        differences = (
            f"{quote(name)} IS DISTINCT FROM lag({quote(name)}) OVER ({window})" for name in self._events.values
        )
        changes = (
            f"CASE WHEN {KIND} = {PUT} THEN {' OR '.join([f'NOT {was_there}', *differences])} ELSE {was_there} END"
        )
        is_ageless = f"{KIND} <> {PUT} AND {PASSED} IS NULL AND {ORIGIN} = {NEW} AND {FORGETS_AGES} IS NULL"
        ages = [
            f"CASE WHEN {is_ageless} THEN lag({quote(name)}) OVER ({window}) ELSE {quote(name)} END AS {quote(name)}"
            for name in order_by
        ]
        columns = f"* REPLACE ({', '.join(ages)})" if ages else "*"
        turns = f"row_number() OVER ({window}) AS {TURN}, lead({KIND}) OVER ({window}) IS NULL AS {IS_LAST}"
        marks = f"{was_there} AS {WAS_THERE}, {changes} AS {CHANGES}, {turns}"
        return f"SELECT {columns}, {marks} FROM ({query})"

    def _last_passed(self, name: str, window: str, among: str = "true") -> str:
        """The struct tells a null that was passed from no value."""
        value = f"CASE WHEN {KIND} = {PUT} AND {among} AND {passes(name)} THEN {{'v': {quote(name)}}} END"
        return f"(last_value({value} IGNORE NULLS) OVER ({window})).v"

    def _by(self, *order: str, within: str | None = None) -> str:
        partition = f"{self._key}, {within}" if within else self._key
        return f"PARTITION BY {partition} ORDER BY {', '.join(f'{value} NULLS FIRST' for value in order)}"
