"""Change events that have been loaded before. Their log position makes most of them harmless, but not all."""

from flow_defs.records.hidden_columns import COMMITTED, EVENT_DIGEST, IDENTITY, LOG_POSITION, TOMBSTONE
from flow_defs.storage.sql import quoted, same
from flow_defs.transaction.row_positions import row_digest
from flow_defs.writes.table_write import TableWrite


def drop_repeated_changes(write: TableWrite, *, is_screened: bool) -> None:
    """A row of an incremental snapshot has no position. And in a table that others write, any could undo their work."""
    if not (write.run.pipeline.source.envelope and write.target.key and write.rows):
        return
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
    repeated = sql.table(" UNION ".join(repeats))
    write.counts["superseded"] += sql.count(repeated)
    write.rows = sql.view(f"FROM {rows} ANTI JOIN {repeated} USING ({quoted(IDENTITY)})")
