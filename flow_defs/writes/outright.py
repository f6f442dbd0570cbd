"""Settles without a timeline the keys whose last event is a put that leaves nothing of the others.

Such are nearly all the keys of a late file, of a reset, and of several files that repeat them.
"""

from dataclasses import dataclass

from flow_defs.records.hidden_columns import DELIVERY, POSITION, ROW_IDENTITY, TIME
from flow_defs.storage.sql import quoted, same, subquery
from flow_defs.writes.events import BASE, ERASE, IS_RETRACTED, KIND, NEW, ORIGIN, PASSED, PUT, TRUTH, listed
from flow_defs.writes.table_write import TableWrite
from flow_defs.writes.timeline import AS_SENT, stated_order, states_its_place


@dataclass(frozen=True)
class Outright:
    keys: str
    # Those of the load's puts that have the last word. The other keys stay as they are stored.
    puts: str


def settle_outright(write: TableWrite, new: str, contested: str, stored: str, *, needs_log: bool) -> Outright:
    """Of the `contested` keys. No truth may speak against one that has a put in `new`."""
    sql, events = write.sql, write.events
    entries = write.log.live_entries if needs_log else []
    logged = subquery(f"FROM {write.logged.of_entries(entries)} WHERE {KIND} <> {TRUTH}")
    everything = events.union(new, logged, events.of_stored(stored) if events.order_by else None)
    last = _last_puts(write, events.of_keys(everything, contested))

    # A put that is silent on some columns leaves them as they are stored. That is right if all the others are too.
    is_stored = f"EXISTS (FROM {stored} s WHERE {same(events.key, 's', 'e')})"
    covers_all = f"__all_are_puts AND (__is_whole OR __all_pass_the_same) AND (__is_new OR {is_stored})"
    is_outright = f"(__is_new AND __is_whole) OR ({covers_all})"
    keys = sql.table(f"SELECT {quoted([*events.key, *ROW_IDENTITY])}, __is_new FROM {last} e WHERE {is_outright}")
    is_last = f"{same([*events.key, *ROW_IDENTITY], 'n', 'k')} AND n.{KIND} = {PUT}"
    return Outright(keys, subquery(f"SELECT n.* FROM {new} n SEMI JOIN (FROM {keys} WHERE __is_new) k ON {is_last}"))


def _last_puts(write: TableWrite, relation: str) -> str:
    """A table of the puts that surely come last for a key of the load, with what is known of all that key's events."""
    sql, events = write.sql, write.events
    is_void = f"coalesce({IS_RETRACTED}, false)"
    # A timeline may give a logged message another time, and a new delete another age.
    is_placed = states_its_place(events, has_effective=write.uses_effective)
    is_usual = f"{is_placed} AND if({ORIGIN} = {NEW}, {KIND} = {PUT}, {TIME} IS NULL)"
    marks = {
        "__is_put": f"{KIND} = {PUT}",
        "__is_new": f"{ORIGIN} = {NEW}",
        "__is_void": is_void,
        "__is_whole": f"{PASSED} = {listed(events.values)}",
        "__is_usual": f"{KIND} = {ERASE} OR ({is_usual})",
        "__list": f"CASE WHEN {ORIGIN} <> {BASE} THEN {_rank(PASSED)} END",
    }
    # A record that is read again comes after the one that it takes back, on whichever line it is now.
    in_place_of = {DELIVERY: [_rank(DELIVERY)], POSITION: [_rank(POSITION), f"NOT {is_void}"]}
    order = [*stated_order(events), *(value for name in AS_SENT for value in in_place_of.get(name, [name]))]
    terms = {f"__order_{index}": value for index, value in enumerate(order)}
    selected = ", ".join(f"{value} AS {name}" for name, value in (marks | terms).items())
    narrow = sql.table(f"SELECT {quoted([*events.key, *ROW_IDENTITY])}, {selected} FROM {_with_ranks(write, relation)}")

    row = quoted([*events.key, *ROW_IDENTITY])
    in_order = ", ".join(f"{name} NULLS FIRST" for name in terms)
    return sql.table(
        f"""SELECT {row}, __is_new, __is_whole, bool_and(__is_put) OVER w AS __all_are_puts,
                min(__list) OVER w = max(__list) OVER w AS __all_pass_the_same
            FROM {narrow} WINDOW w AS (PARTITION BY {quoted(events.key)} ORDER BY {in_order} ROWS UNBOUNDED PRECEDING)
            QUALIFY lead(__is_put) OVER w IS NULL AND __is_put AND NOT __is_void
                AND bool_and(__is_usual) OVER w AND bool_or(__is_put AND __is_new) OVER w"""
    )


def _with_ranks(write: TableWrite, relation: str) -> str:
    """Numbers sort many times quicker than these long texts."""
    texts = [DELIVERY, POSITION, PASSED]
    ranks = ", ".join(f"dense_rank() OVER (ORDER BY {name} NULLS FIRST)::INT AS {_rank(name)}" for name in texts)
    ranked = write.sql.table(f"SELECT *, {ranks} FROM (SELECT DISTINCT {quoted(texts)} FROM {relation})")
    joined = f"{relation} e JOIN {ranked} r ON {same(texts, 'e', 'r')}"
    return subquery(f"SELECT e.*, {quoted(map(_rank, texts))} FROM {joined}")


def _rank(column: str) -> str:
    return f"{column}_rank"
