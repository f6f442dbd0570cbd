"""Stages a table's rows in the order in which they were first delivered, with their positions."""

from collections.abc import Sequence
from dataclasses import dataclass

from flow_defs.ledger.records import LoadId
from flow_defs.records.hidden_columns import DELIVERY, LINE, POSITION, SPLIT
from flow_defs.records.split import ROW_MARK, arrival_position
from flow_defs.records.stored import Blob
from flow_defs.sources.run import Run
from flow_defs.spec.builtin_sources import TableConfig
from flow_defs.spec.log_needs import depends_on_order
from flow_defs.storage.blobs import write_query
from flow_defs.storage.sql import Sql, literal
from flow_defs.transaction.row_positions import with_corrections_last, with_logged_positions
from flow_defs.transaction.write_log import WriteLog


@dataclass(frozen=True)
class RowsToStage:
    # A query that has SPLIT. Its rows came with the entries of the write log after `since`.
    query: str
    since: int = 0


def stage_rows(
    run: Run, load: LoadId, sql: Sql, parts: Sequence[RowsToStage], unlogged_after: int | None
) -> tuple[Blob, Blob | None]:
    """The rows, and their positions if they are to keep them.

    Rows that the log does not know stand after the load `unlogged_after`. If that is None, all only keep their order.
    """
    services, pipeline = run.services, run.pipeline
    log = WriteLog.with_open_loads(services, pipeline.source.upstream_target or "")
    if not log.entries or not depends_on_order(services.project, pipeline):
        return write_query(
            sql, services.staging, load.folder, " UNION ALL ".join(f"({part.query})" for part in parts)
        ), None
    placed = []
    for part in parts:
        rows = sql.view(f"SELECT *, rowid AS __arrival FROM {sql.table(part.query)}")
        placed.append(
            with_logged_positions(sql, log, rows, part.since, "__arrival")
            or f"SELECT *, NULL::VARCHAR AS {POSITION} FROM {rows}"
        )
    everything = " UNION ALL ".join(f"({query})" for query in placed)
    keeps_removed = isinstance(pipeline.source, TableConfig) and pipeline.source.deletes == "ignore"
    found = sql.table(with_corrections_last(sql, log, everything) if keeps_removed else everything)
    unlogged, total = sql.rows(f"SELECT count(*) - count({POSITION}), count(*) FROM {found}")[0]
    prefix = literal(f"{arrival_position(unlogged_after or 0)}~{ROW_MARK}")
    position = f"coalesce({POSITION}, {prefix} || printf('%015d', __arrival))"
    line = f"row_number() OVER (ORDER BY {SPLIT}, {position}, __arrival)"
    numbered = sql.table(f"SELECT * REPLACE ({position} AS {POSITION}), {line} AS {LINE} FROM {found}")
    rows_query = f"SELECT * EXCLUDE ({POSITION}, {LINE}, __arrival) FROM {numbered} ORDER BY {LINE}"
    blob = write_query(sql, services.staging, load.folder, rows_query)
    is_one_delivery = pipeline.source.read == "full" or pipeline.takes_whole_deliveries
    if is_one_delivery or unlogged == total or (unlogged and unlogged_after is None):
        return blob, None
    positions = f"SELECT {SPLIT}::INT AS {SPLIT}, {LINE}, {POSITION} AS {DELIVERY}, {POSITION} FROM {numbered}"
    return blob, write_query(sql, services.staging, load.folder, positions)
