"""The position of each row of a target, from its write log, so that rows keep their place down a chain."""

from collections.abc import Mapping

import polars as pl

from flow_defs.records.hidden_columns import DERIVED, ITEM, LINE, POSITION
from flow_defs.records.split import ROW_MARK
from flow_defs.spec.column_types import kind_of
from flow_defs.spec.targets import ADDED_COLUMNS, Target
from flow_defs.storage.sql import Sql, literal, quote, quoted, subquery
from flow_defs.transaction.write_log import ENTRY, WriteLog

DIGEST = "__digest"


def row_digest(columns: Mapping[str, str]) -> str:
    """Nulls and a decimal's trailing zeros are left out, so that adding or widening a column changes no digest."""
    texts = []
    for name, kind in sorted(columns.items()):
        text = f"{quote(name)}::VARCHAR"
        if kind_of(kind) == "decimal":
            text = rf"regexp_replace({text}, '\.0+$|(\.\d*[1-9])0+$', '\1')"
        texts.append(f"{literal(name)} || ':' || strlen({text}) || ':' || {text}")
    return f"md5(concat({', '.join(texts)}))::UUID"


def declared_digest(target: Target) -> str:
    return row_digest({name: kind for name, kind in target.columns.items() if name not in ADDED_COLUMNS})


def row_position() -> str:
    """One text for a POSITION and a place in its split. A row that came from a table has its own already."""
    mark = literal(ROW_MARK)
    place = f"printf('%015d%010d%010d', {LINE} + 1, {DERIVED}, coalesce({ITEM} + 1, 0))"
    return f"CASE WHEN contains({POSITION}, {mark}) THEN {POSITION} ELSE {POSITION} || {mark} || {place} END"


def with_logged_positions(sql: Sql, log: WriteLog, rows: str, since: int, order: str) -> str | None:
    """A query for these rows of the table with their POSITION, or null. None if the log has none after that sequence.

    `order` is the rows' order of arrival. Of equal rows in a dataset, the last has the greatest position.
    """
    target = log.services.settings.targets[log.target]
    entries = [entry for entry in log.entries if entry.sequence > since]
    if target.key:
        # A row's position never goes back, or its reader would take the change for an old one.
        since = 0 if any(entry.is_late for entry in entries) else since
        entries = log.present([e for e in log.entries if e.sequence > since and e.blob and e.columns == target.key])
        files = [entry.blob or "" for entry in entries]
    else:
        entries = log.present([entry for entry in entries if entry.row_positions])
        files = [entry.row_positions or "" for entry in entries]
    if not files:
        return None
    logged = subquery(f"FROM {log.rows_in(sql, entries, files)} WHERE {ENTRY} > {since}")
    if target.key:
        return _by_key(rows, logged, quoted(target.key))
    return _by_digest(sql.table(f"SELECT *, {declared_digest(target)} AS {DIGEST} FROM {rows}"), logged, order)


def _by_key(rows: str, logged: str, key: str) -> str:
    events = f"{logged} SEMI JOIN {rows} USING ({key})"
    last = f"SELECT {key}, max({row_position()}) AS {POSITION} FROM {events} GROUP BY ALL"
    return f"SELECT r.*, {POSITION} FROM {rows} r LEFT JOIN ({last}) USING ({key})"


def _by_digest(rows: str, logged: str, order: str) -> str:
    def numbered(relation: str, last_first: str) -> str:
        return f"(SELECT *, row_number() OVER (PARTITION BY {DIGEST} ORDER BY {last_first}) AS __nth FROM {relation})"

    wanted = f"{logged} SEMI JOIN {rows} USING ({DIGEST})"
    joined = f"{numbered(rows, f'{order} DESC')} r LEFT JOIN {numbered(wanted, f'{POSITION} DESC')}"
    return f"SELECT r.* EXCLUDE ({DIGEST}, __nth), {POSITION} FROM {joined} USING ({DIGEST}, __nth)"


def with_corrections_last(sql: Sql, log: WriteLog, rows: str) -> str:
    """A corrected file keeps its place. Where its removed rows are kept, its new rows must still follow those."""
    if not log.retractions or log.services.settings.targets[log.target].key:
        return rows
    last = {position: f"~{sequence:020}" for (_, position), sequence in log.retractions.items()}
    corrected = sql.register(pl.DataFrame({"__corrected": list(last), "__revision": list(last.values())}))
    of_split, in_split = (f"split_part({POSITION}, {literal(ROW_MARK)}, {part})" for part in (1, 2))
    position = f"coalesce({of_split} || {literal(ROW_MARK)} || __revision || {in_split}, {POSITION})"
    joined = f"({rows}) r LEFT JOIN {sql.table(f'FROM {corrected}')} ON __corrected = {of_split}"
    return f"SELECT r.* REPLACE ({position} AS {POSITION}) FROM {joined}"
