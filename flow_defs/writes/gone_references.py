"""The keys that have left an entity, as a column that refers to it has seen them go.

Each such column has a log of its own, which no overwrite ends and no recovery writes off. Whatever reads its
table's rows from another place, the input or the write log, learns there which references have been cleared since.
"""

from collections.abc import Sequence

from flow_defs.ledger.records import LoadId
from flow_defs.ledger.updates import AddLogEntry
from flow_defs.records.hidden_columns import EFFECTIVE
from flow_defs.storage.blobs import write_query
from flow_defs.storage.sql import quote, subquery
from flow_defs.transaction.write_log import ENTRY, LogEntry, WriteLog, file_prefix, reference_log
from flow_defs.writes.table_write import TableWrite


def save_gone_values(write: TableWrite, column: str, relations: Sequence[str], load: LoadId) -> AddLogEntry:
    """Each relation has the column, and the EFFECTIVE of what removes each entity."""
    query = " UNION ".join(f"SELECT {quote(column)}, {EFFECTIVE} FROM {values}" for values in relations)
    blob = write_query(write.sql, write.services.metadata_store, file_prefix(load), query)
    entry = LogEntry(sequence=write.draft.sequence, blob=blob.path, size=blob.rows)
    return AddLogEntry(target=reference_log(write.name, column), entry=entry.model_dump_json(exclude_defaults=True))


def gone_values(write: TableWrite, column: str) -> str | None:
    """A table of them, with the EFFECTIVE and ENTRY of the last time that each went. Some may be back."""
    log = WriteLog.of(write.services, reference_log(write.name, column))
    if not log.entries:
        return None
    rows = log.rows_in(write.sql, log.entries, [entry.blob or "" for entry in log.present(log.entries)])
    last = f"max({EFFECTIVE}) AS {EFFECTIVE}, max({ENTRY}) AS {ENTRY}"
    return write.sql.table(f"SELECT {quote(column)}, {last} FROM {rows} GROUP BY ALL")


def went_since(gone: str, column: str, load: str) -> str:
    """An SQL test of the row `r`. `load` is SQL for a load's number, or its entry's sequence: both are times."""
    return f"EXISTS (FROM {gone} g WHERE g.{quote(column)} = r.{quote(column)} AND g.{ENTRY} >= {load})"


def ever_went(gone: str, column: str) -> str:
    return went_since(gone, column, "0")


def with_null(rows: str, column: str, test: str) -> str:
    """Where a test of the row `r` holds."""
    name = quote(column)
    return subquery(f"SELECT * REPLACE (CASE WHEN {test} THEN NULL ELSE {name} END AS {name}) FROM {rows} r")
