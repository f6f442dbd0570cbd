"""A rejected record is not an absent one. Its key is worked out, so that a snapshot or an overwrite leaves its row."""

from collections.abc import Iterator, Sequence

import polars as pl

from flow_defs.formats.options import ReadOptions
from flow_defs.load.plan import Plan
from flow_defs.records.hidden_columns import DERIVED, IDENTITY, LINE, SPLIT
from flow_defs.records.stored import Blob
from flow_defs.sources.error_records import KEY_AND_READING, NOT_RECORDS, chunks_of
from flow_defs.sources.opening import source_for_run
from flow_defs.sources.run import Run
from flow_defs.storage.blobs import write_frame
from flow_defs.storage.sql import Sql, quoted
from flow_defs.transform.python_step import StepFailure
from flow_defs.transform.record_batch import RecordBatch
from flow_defs.transform.reports import HELD, TaskReport
from flow_defs.transform.transformer import Transformer


def stage_held_keys(
    run: Run, plan: Plan, transformer: Transformer, options: ReadOptions, rejects: Sequence[Blob], report: TaskReport
) -> None:
    """The records go through the steps once more, with their bad fields null, as in inline mode."""
    services, source, held = run.services, source_for_run(run), report.rows
    with services.sql() as sql:
        for records in sql.frames(_rejected_records(run, plan, sql, rejects)):
            batches = [
                transformer.begin(raw) for chunk in chunks_of(source, records, options) for raw in chunk.batches()
            ]
            unknown, unreadable = records.select(IDENTITY), []
            for batch in _through_the_steps(transformer, batches):
                keys, without_key = transformer.keys(batch)
                unreadable.append(without_key)
                # Rows that a step made stand for all the records that it was given.
                is_made = batch.rows.join(records, on=IDENTITY, how="anti").height > 0
                unknown = unknown.clear() if is_made else unknown.join(batch.rows, on=IDENTITY, how="anti")
                for target, rows in keys.items():
                    held.setdefault(HELD + target, []).append(write_frame(services.staging, plan.load.folder, rows))
            # Rejected again, or dropped by a step that met a null.
            unreadable += [
                unknown,
                *(found.filter(~pl.col("kept")).select(IDENTITY) for batch in batches for found in batch.rejects),
            ]
            if plan.selection.kind == "new":
                for split, line, derived in (
                    pl.concat(unreadable).sort(IDENTITY).unique(SPLIT, keep="first").iter_rows()
                ):
                    report.unknown_keys.setdefault(split, None if derived else line)


def _rejected_records(run: Run, plan: Plan, sql: Sql, rejects: Sequence[Blob]) -> str:
    """Those of this load, and those that a reload leaves out."""
    staging, columns = run.services.staging, f"{quoted(IDENTITY)}, code, record, original, reading, resume"
    parts = (
        [f"SELECT {columns} FROM {sql.parquet(staging, [blob.path for blob in rejects])} WHERE NOT kept"]
        if rejects
        else []
    )
    if quarantined := plan.selection.quarantined:
        errors = f"SELECT {SPLIT}, error.* FROM {sql.parquet(staging, [quarantined.path])}"
        parts.append(f"SELECT {columns} FROM (SELECT *, line AS {LINE}, derived AS {DERIVED} FROM ({errors}))")
    return f"""
        SELECT {quoted(IDENTITY)}, coalesce(original, record) AS record, {KEY_AND_READING},
            CASE WHEN original IS NULL THEN resume END AS resume, NULL::VARCHAR AS lasting_code
        FROM ({" UNION ALL ".join(parts)}) WHERE code NOT IN ({NOT_RECORDS}) ORDER BY {quoted(IDENTITY)}"""


def _through_the_steps(transformer: Transformer, batches: Sequence[RecordBatch]) -> Iterator[RecordBatch]:
    """A step that fails on them gives no more rows."""
    waiting = list(batches)
    try:
        while waiting:
            parked = []
            for batch in waiting:
                if not transformer.advance(batch):
                    parked.append(transformer.park(batch))
                elif batch.rows.height:
                    yield batch
            steps = sorted({chunk.batch.step for chunk in parked})
            at_each_step = ([chunk for chunk in parked if chunk.batch.step == step] for step in steps)
            waiting = [batch for chunks in at_each_step for batch in transformer.apply_to_whole_load(chunks)]
    except StepFailure:
        return
