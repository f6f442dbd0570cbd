"""Snapshots, overwrites and exploded records: each is the whole truth for a scope, and so deletes what it lacks.

The log has only what a snapshot changed. Its other keys are implied to be as they were just before it. So before
anything is put in front of a logged snapshot, or taken away there, what it implied for those keys is written out.
"""

from collections.abc import Iterator, Sequence

from flow_defs.records.hidden_columns import SPLIT
from flow_defs.storage.sql import literal, quote, quoted, same, subquery
from flow_defs.transaction.write_log import HAS_VALUES
from flow_defs.writes.events import (
    FORGETS_AGES,
    IMPLIED,
    INHERITS_AGE,
    IS_RETRACTED,
    KIND,
    LACK,
    MOMENT,
    NEW,
    ORIGIN,
    PASSED,
    PUT,
    SCOPE,
    SEQUENCE,
    Events,
    belongs,
    columns_in,
    moment,
)
from flow_defs.writes.timeline import TURN, timeline

# What an event that a truth gives rise to has of it.
_OF_TRUTH = (*MOMENT, SCOPE, SEQUENCE, SPLIT, INHERITS_AGE, FORGETS_AGES)


def in_scope(scope: Sequence[str], left: str, right: str) -> str:
    return same(scope, left, right) or "true"


def scopes_of(events: Events, truths: str) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each list of columns that the truths have, with a view of those that have it."""
    for (text,) in events.sql.rows(f"SELECT DISTINCT {SCOPE} FROM {truths} ORDER BY 1"):
        yield columns_in(text), subquery(f"FROM {truths} WHERE {SCOPE} = {literal(text)}")


def lacks(events: Events, truths: str, known: str) -> str:
    """For new truths: a lack for each key that was ever in their scope and is not in them.

    `known` has the events of all the keys that may be affected.
    """
    sql, found = events.sql, []
    for scope, of_scope in scopes_of(events, truths):
        pairs = f"{_keys_with_scopes(events, known, scope)} k JOIN {of_scope} t ON {in_scope(scope, 'k', 't')}"
        selected = _selected(events, scope)
        has_it = f"{same(events.key, 'e', 'p')} AND {belongs('e', 'p')}"
        own = f"(FROM {known} WHERE {ORIGIN} = {NEW})"
        lacking = subquery(f"SELECT p.* FROM (SELECT {selected} FROM {pairs}) p ANTI JOIN {own} e ON {has_it}")
        found.append(events.shaped(lacking, {KIND: LACK, ORIGIN: NEW, HAS_VALUES: "true"}))
    return sql.table(f"FROM {events.union(*found)}")


def implied(events: Events, truths: str, before: str, new: str) -> str:
    """What logged truths imply for these keys. `before` has their events as they were, and `new` those of this load.

    Only the first truth after each event matters: those that follow it imply the same again.
    """
    sql, everything, found = events.sql, events.union(before, new), []
    as_it_was = None
    for scope, of_scope in scopes_of(events, truths):
        pairs = _next_truths(events, of_scope, scope, everything, new)
        has_it = f"{same(events.key, 'e', 'p')} AND {belongs('e', 'p')} AND NOT e.{IS_RETRACTED}"
        silent = sql.table(f"SELECT p.* FROM {pairs} p ANTI JOIN {before} e ON {has_it}")
        if sql.exists(f"{silent} WHERE {PASSED} IS NOT NULL"):
            as_it_was = as_it_was or timeline(events, before)
            found.append(_as_they_were(events, silent, as_it_was, scope))
        else:
            found.append(events.shaped(silent, {KIND: LACK, ORIGIN: IMPLIED, HAS_VALUES: "true"}))
    return sql.table(f"FROM {events.union(*found)}")


def _next_truths(events: Events, truths: str, scope: Sequence[str], everything: str, new: str) -> str:
    """Each key with the truths that follow its events, and with those that this load adds a part to."""
    sql, key = events.sql, quoted(events.key)
    selected = f"{_selected(events, scope)}, t.{PASSED}"
    # A truth that has other columns does not stand for this one.
    lists = sql.table(f"SELECT DISTINCT coalesce({PASSED}, '') AS __list FROM {truths}")
    probes = (
        f"SELECT k.*, __list, e.__moment FROM (SELECT {key}, {moment('e')} AS __moment FROM {everything} e) e "
        f"JOIN {_keys_with_scopes(events, everything, scope)} k USING ({key}), {lists}"
    )
    placed = f"SELECT *, coalesce({PASSED}, '') AS __list, {moment('t')} AS __moment FROM {truths} t"
    is_next = " AND ".join(filter(None, (same(scope, "k", "t"), "k.__list = t.__list", "k.__moment < t.__moment")))
    following = f"SELECT {selected} FROM ({probes}) k ASOF JOIN ({placed}) t ON {is_next}"
    completed = f"SELECT {selected} FROM {new} k JOIN {truths} t ON {in_scope(scope, 'k', 't')} AND {belongs('k', 't')}"
    return subquery(f"{following} UNION {completed}")


def _as_they_were(events: Events, silent: str, as_it_was: str, scope: Sequence[str]) -> str:
    """A put of the row that each key had then, if it was in the scope, and otherwise a lack."""
    sql = events.sql
    numbered = sql.table(f"SELECT *, row_number() OVER () AS __pair FROM {silent}")
    states = (
        f"SELECT p.__pair, e.* FROM {numbered} p JOIN {as_it_was} e ON {same(events.key, 'p', 'e')} "
        f"AND {moment('e')} < {moment('p')} QUALIFY e.{TURN} = max(e.{TURN}) OVER (PARTITION BY p.__pair)"
    )
    was_listed = f"p.{PASSED} IS NOT NULL AND e.{KIND} = {PUT} AND {in_scope(scope, 'p', 'e')}"
    values = [f"e.{quote(name)}" for name in events.values if name not in scope]
    joined = f"{numbered} p LEFT JOIN ({states}) e ON p.__pair = e.__pair AND {was_listed}"
    rows = subquery(f"SELECT {', '.join(['p.*', *values])}, e.__pair IS NOT NULL AS __was_listed FROM {joined}")
    kind = f"CASE WHEN __was_listed THEN {PUT} ELSE {LACK} END"
    passed = f"CASE WHEN __was_listed THEN {PASSED} END"
    return events.shaped(rows, {KIND: kind, PASSED: passed, ORIGIN: IMPLIED, HAS_VALUES: "true"})


def _keys_with_scopes(events: Events, known: str, scope: Sequence[str]) -> str:
    columns = quoted(dict.fromkeys([*events.key, *scope]))
    return f"(SELECT DISTINCT {columns} FROM {known} WHERE {KIND} = {PUT})"


def _selected(events: Events, scope: Sequence[str]) -> str:
    """Of a key `k` and a truth `t`."""
    return f"{quoted(dict.fromkeys([*events.key, *scope]), 'k')}, {quoted(_OF_TRUTH, 't')}"
