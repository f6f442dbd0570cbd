"""Change events that have been loaded before. In a keyed table their log position makes most of them harmless."""

from flow_defs.records.hidden_columns import COMMITTED, EVENT_DIGEST, IDENTITY, LOG_POSITION, TOMBSTONE
from flow_defs.storage.sql import quoted, same
from flow_defs.transaction.row_positions import row_digest
from flow_defs.writes.logged import is_among, logged_rows
from flow_defs.writes.table_write import TableWrite


def drop_repeated_changes(write: TableWrite, *, is_screened: bool) -> None:
    if not (write.run.pipeline.source.envelope and write.rows):
        return
    if write.target.key:
        _drop_from_keyed(write, is_screened=is_screened)
    else:
        _drop_from_dataset(write, write.rows)


def _drop_from_dataset(write: TableWrite, rows: str) -> None:
    """An event may have several rows, and a later load may have brought it first."""
    sql, identity = write.sql, quoted(IDENTITY)
    own = sql.table(f"SELECT DISTINCT {identity}, {EVENT_DIGEST}::UUID AS {EVENT_DIGEST} FROM {rows}")
    turn = f"row_number() OVER (PARTITION BY {EVENT_DIGEST} ORDER BY {identity})"
    repeats = [f"SELECT {identity} FROM {own} QUALIFY {turn} > 1"]
    first = sql.value(f"SELECT min(coalesce({LOG_POSITION}, '')) FROM {rows}")
    with_changes = (entry for entry in write.log.entries if entry.changes and entry.pipeline == write.pipeline)
    if entries := write.log.present([entry for entry in with_changes if (entry.last_parent_age or "") >= first]):
        logged = logged_rows(sql, write.log, entries, [entry.changes or "" for entry in entries])
        staying = f"SELECT {EVENT_DIGEST} FROM {logged} WHERE NOT {is_among(sql, write.pipeline, write.draft.retracts)}"
        repeats.append(f"SELECT {identity} FROM {own} SEMI JOIN ({staying}) USING ({EVENT_DIGEST})")
    _drop(write, rows, repeats)


def _drop_from_keyed(write: TableWrite, *, is_screened: bool) -> None:
    """A row of an incremental snapshot has no position. And in a table that others write, any could undo their work."""
    sql, key = write.sql, write.target.key
    matters = "true" if is_screened else f"{LOG_POSITION} IS NULL"
    if not sql.exists(f"{write.rows} WHERE {matters}"):
        return
    about = dict.fromkeys({LOG_POSITION, COMMITTED, TOMBSTONE} & sql.types(f"FROM {write.rows}").keys(), "string")
    digest = f"CASE WHEN {matters} THEN {row_digest(write.target.columns | about)} END AS {EVENT_DIGEST}"
    rows = sql.view(f"SELECT *, {digest} FROM {write.rows}")
    own = sql.table(f"SELECT {quoted([*key, *IDENTITY, LOG_POSITION, EVENT_DIGEST])} FROM {rows} WHERE {matters}")
    turn = f"row_number() OVER (PARTITION BY {EVENT_DIGEST} ORDER BY {quoted(IDENTITY)})"
    repeats = [f"SELECT {quoted(IDENTITY)} FROM {own} WHERE {LOG_POSITION} IS NULL QUALIFY {turn} > 1"]
    if write.selection.kind == "new" and not (write.run.resets or write.draft.retracts):
        first = sql.value(f"SELECT min(coalesce({LOG_POSITION}, '')) FROM {own}")
        entries = [entry for entry in write.log.live_entries if (entry.last_parent_age or "") >= first]
        is_logged = same([*key, EVENT_DIGEST], "o", "l")
        repeats.append(
            f"SELECT {quoted(IDENTITY, 'o')} FROM {own} o SEMI JOIN {write.logged.of_entries(entries)} l ON {is_logged}"
        )
    _drop(write, rows, repeats)


def _drop(write: TableWrite, rows: str, repeats: list[str]) -> None:
    repeated = write.sql.table(" UNION ".join(repeats))
    write.counts["superseded"] += write.sql.count(repeated)
    write.rows = write.sql.view(f"FROM {rows} ANTI JOIN {repeated} USING ({quoted(IDENTITY)})")
