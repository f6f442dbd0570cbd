"""Change events with a placeholder for a value, and no earlier value to keep. They become bad records."""

from collections.abc import Sequence

from flow_defs.records.changes import NO_EARLIER_VALUE
from flow_defs.records.hidden_columns import IDENTITY, LOG_POSITION, UNAVAILABLE
from flow_defs.storage.sql import literal, quote, quoted, same, subquery
from flow_defs.targets.change import Match
from flow_defs.writes.events import DELETE, KIND, LACK, LOGGED, ORIGIN, PUT, passes
from flow_defs.writes.key_changes import carry_over, own_events
from flow_defs.writes.table_write import TableWrite

_IDENTITY = quoted(IDENTITY)


def find_unfilled_placeholders(outputs: Sequence[TableWrite]) -> str | None:
    """Takes their records out of the writes. Gives what find_late_rejects does."""
    queries = []
    for write in (write for write in outputs if write.run.pipeline.source.envelope and write.target.key and write.rows):
        marks = (name for name in write.sql.types(f"FROM {write.rows}") if name.startswith(UNAVAILABLE))
        for column in (mark.removeprefix(UNAVAILABLE) for mark in marks):
            carry_over(write, column)
            queries.append(_without_earlier_value(write, column))
    if not queries:
        return None
    sql = outputs[0].sql
    found = sql.table(" UNION ALL ".join(queries))
    if not sql.exists(found):
        return None
    for write in outputs:
        if write.rows:
            write.rows = sql.view(f"FROM {write.rows} ANTI JOIN {found} USING ({_IDENTITY})")
    return found


def _without_earlier_value(write: TableWrite, column: str) -> str:
    """A query for those records with their cause. Only where the load and the table have no value is the log read."""
    sql, events, key = write.sql, write.events, quoted(write.target.key)
    # A row of an incremental snapshot has no position, and no placeholder either.
    marked = f"SELECT {_IDENTITY}, {key}, {LOG_POSITION} FROM {write.rows} WHERE {quote(UNAVAILABLE + column)}"
    suspects = sql.table(marked)
    own = events.of_keys(own_events(write), suspects)
    stored = sql.table(f"SELECT {key} FROM {write.stored(Match(events.key, events.keys_of(suspects)))}")
    suspects = _unexplained(write, suspects, own, stored, column)
    if sql.exists(suspects) and write.log.live_entries and not write.wipe:
        logged = write.logged.of_keys(events.keys_of(suspects))
        suspects = _unexplained(write, suspects, events.union(own, logged), stored, column)
    code, message = map(literal, NO_EARLIER_VALUE)
    cause = f"{literal(f'output {write.name}')} AS stage, {literal(column)} AS field, {code} AS code"
    return f"SELECT {_IDENTITY}, {cause}, {message} AS message, NULL::VARCHAR AS entity, false AS kept FROM {suspects}"


def _unexplained(write: TableWrite, suspects: str, known: str, stored: str, column: str) -> str:
    """A table of those that have no value since their row was last deleted, and that no loaded event has overtaken."""
    sql, events = write.sql, write.events
    at, ends = f"coalesce(e.{LOG_POSITION}, '')", f"e.{KIND} IN ({DELETE}, {LACK})"
    ended = f"max({at}) FILTER ({ends} AND {at} < s.{LOG_POSITION})"
    if truncates := write.staged_scopes():
        truncated = f"SELECT max(t.{LOG_POSITION}) FROM {truncates} t WHERE t.{LOG_POSITION} < s.{LOG_POSITION}"
        ended = f"greatest({ended}, ({truncated}))"
    is_value = f"e.{KIND} = {PUT} AND {passes(column, 'e.')}"
    about = (
        f"{ended} AS __ended, max({at}) FILTER ({is_value} AND {at} <= s.{LOG_POSITION}) AS __filled, "
        f"bool_or({is_value} AND e.{LOG_POSITION} IS NULL) AS __was_read, "
        f"bool_or(e.{ORIGIN} = {LOGGED} AND {at} >= s.{LOG_POSITION}) AS __is_overtaken"
    )
    columns = quoted([*IDENTITY, *events.key, LOG_POSITION], "s")
    found = subquery(
        f"SELECT {columns}, {about} FROM {suspects} s JOIN {known} e ON {same(events.key, 's', 'e')} GROUP BY {columns}"
    )
    is_stored = Match(events.key, stored).found("s")
    has_value = f"CASE WHEN __ended IS NULL THEN __filled IS NOT NULL OR {is_stored} ELSE __filled > __ended END"
    is_explained = f"coalesce({has_value}, false) OR __was_read OR __is_overtaken"
    return sql.table(f"SELECT {columns} FROM {found} s WHERE NOT coalesce({is_explained}, false)")
