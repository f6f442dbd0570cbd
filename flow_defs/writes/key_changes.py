"""A change of key is a delete and a create at one log position. The create's placeholders take the old row's values."""

from flow_defs.records.hidden_columns import ABSENT, LOG_POSITION, ROW_IDENTITY, UNAVAILABLE
from flow_defs.storage.sql import literal, quote, quoted, same, subquery
from flow_defs.targets.change import Match
from flow_defs.writes.events import DELETE, KIND, PUT, TRUTH, passes
from flow_defs.writes.table_write import TableWrite


def own_events(write: TableWrite) -> str:
    """Of the staged rows as they are now."""
    assert write.rows is not None
    silent = write.events.silences(write.sql.types(f"FROM {write.rows}"), merges=True)
    return write.events.of_rows(write.rows, silent, 0)


def carry_over(write: TableWrite, column: str) -> None:
    """Where the load has both events, and has them for the first time."""
    sql, events = write.sql, write.events
    moves = sql.table(_moves(write, column))
    if not sql.exists(moves):
        return
    old_keys = events.keys_of(moves)
    of_old_keys = f"FROM {events.of_keys(own_events(write), old_keys)}"
    said = sql.table(
        f"SELECT {quoted(events.key)}, {LOG_POSITION}, {KIND}, {quote(column)} AS __value FROM ({of_old_keys}) "
        f"WHERE {KIND} = {DELETE} OR {passes(column)}"
    )
    stored = f"SELECT {quoted(events.key)}, {quote(column)} AS __value FROM {write.stored(Match(events.key, old_keys))}"
    loaded = sql.table(
        f"SELECT *, coalesce(__last, '') AS __loaded FROM (SELECT *, true AS __is_stored FROM ({stored})) "
        f"FULL JOIN {last_logged(write, old_keys)} USING ({quoted(events.key)})"
    )
    filled = sql.table(f"{_values(write, moves, said, loaded)} LIMIT 0")
    # A row may change its key again in the same load.
    while sql.exists(found := sql.table(_values(write, moves, said, loaded))):
        sql.run(f"INSERT INTO {filled} FROM {found}")
        sql.run(f"INSERT INTO {said} SELECT unnest(__new_key), __created, {PUT}, __value FROM {found}")
        moves = sql.table(f"FROM {moves} ANTI JOIN {found} USING ({quoted(ROW_IDENTITY)})")
    name, is_filled = quote(column), "f.__created IS NOT NULL"
    marks = (quote(prefix + column) for prefix in (ABSENT, UNAVAILABLE))
    replaced = [f"CASE WHEN {is_filled} THEN f.__value ELSE r.{name} END AS {name}"]
    replaced += [f"r.{mark} AND NOT ({is_filled}) AS {mark}" for mark in marks]
    joined = f"{write.rows} r LEFT JOIN {filled} f ON {same(ROW_IDENTITY, 'r', 'f')}"
    write.rows = sql.view(f"SELECT r.* REPLACE ({', '.join(replaced)}) FROM {joined}")


def _moves(write: TableWrite, column: str) -> str:
    """A query for each create with a placeholder there, under its old key. A position ends in its operation's turn."""
    key = write.events.key
    deletes = f"SELECT DISTINCT {quoted(key)}, {LOG_POSITION} FROM {own_events(write)} WHERE {KIND} = {DELETE}"
    only = f"FROM ({deletes}) QUALIFY count(*) OVER (PARTITION BY {LOG_POSITION}) = 1"
    new_key = ", ".join(f"{quote(name)} := c.{quote(name)}" for name in key)
    return (
        f"SELECT {quoted(ROW_IDENTITY, 'c')}, struct_pack({new_key}) AS __new_key, c.{LOG_POSITION} AS __created, d.* "
        f"FROM (FROM {write.rows} WHERE {quote(UNAVAILABLE + column)}) c "
        f"JOIN ({only}) d ON left(c.{LOG_POSITION}, -1) = left(d.{LOG_POSITION}, -1)"
    )


def last_logged(write: TableWrite, keys: str) -> str:
    """For each key `__last`, the greatest position that is loaded already, unless that is before all of this load's."""
    first = write.sql.value(f"SELECT min({LOG_POSITION}) FROM {write.rows}") or "~"
    entries = [entry for entry in write.log.live_entries if (entry.last_parent_age or "") >= first]
    logged = write.events.of_keys(write.logged.of_entries([] if write.wipe else entries), keys)
    is_relevant = f"{KIND} <> {TRUTH} AND {LOG_POSITION} >= {literal(first)}"
    last = f"max({LOG_POSITION}) AS __last"
    return subquery(f"SELECT {quoted(write.events.key)}, {last} FROM {logged} WHERE {is_relevant} GROUP BY ALL")


def _values(write: TableWrite, moves: str, said: str, loaded: str) -> str:
    """A query for the moves whose old row had a known value: by the load's last word on it, or else by the table."""
    key = write.events.key
    is_before = f"{same(key, 'm', 's')} AND m.{LOG_POSITION} > s.{LOG_POSITION}"
    is_newer = f"s.{LOG_POSITION} > coalesce(t.__loaded, '')"
    return (
        f"SELECT {quoted(ROW_IDENTITY, 'm')}, __new_key, __created, if({is_newer}, s.__value, t.__value) AS __value "
        f"FROM {moves} m ASOF LEFT JOIN {said} s ON {is_before} LEFT JOIN {loaded} t ON {same(key, 'm', 't')} "
        f"WHERE coalesce(t.__loaded, '') < m.{LOG_POSITION} AND if({is_newer}, s.{KIND} = {PUT}, t.__is_stored)"
    )
