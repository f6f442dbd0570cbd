"""When lost input is reloaded, the records that were rejected the first time stay out: a replay lands them, once."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from flow_defs.ledger.records import LoadId
from flow_defs.records.hidden_columns import LINE, SPLIT
from flow_defs.records.raw_batch import RawBatch
from flow_defs.records.split import Split
from flow_defs.records.stored import Blob
from flow_defs.rejects.store import listed_errors, splits_table
from flow_defs.sources.error_records import comparable
from flow_defs.sources.opening import source_of
from flow_defs.sources.run import Run
from flow_defs.storage.blobs import read_frame, write_query


def stage_quarantined(run: Run, load: LoadId, splits: Sequence[Split]) -> Blob | None:
    """SPLIT and LINE of each such record, or without a stable line its `record`; and under `error` all of it."""
    services, source = run.services, source_of(run.services, run.pipeline)
    with services.sql() as sql:
        errors = listed_errors(services, sql, run.pipeline.name)
        if errors is None:
            return None
        has_line = f"e.derived = 0 AND {source.has_stable_lines}"
        query = f"""
            SELECT p.{SPLIT}::INT AS {SPLIT}, CASE WHEN {has_line} THEN e.place END AS {LINE},
                CASE WHEN NOT ({has_line}) THEN coalesce(e.original, e.record) END AS record,
                {{'line': e.place, 'derived': e.derived, 'code': e.code, 'record': e.record, 'original': e.original,
                    'reading': e.reading, 'resume': e.resume}} AS error
            FROM ({errors}) e JOIN {splits_table(sql, splits)} p ON {source.rejected_in_split()} WHERE e.committed"""
        blob = write_query(sql, services.staging, load.folder, query)
    return blob if blob.rows else None


class Quarantine:
    def __init__(self, run: Run, blob: Blob) -> None:
        records = read_frame(run.services.staging, blob)
        self._by_value = not source_of(run.services, run.pipeline).has_stable_lines
        if self._by_value:
            records = records.with_columns(comparable(records["record"]))
        self._on = [SPLIT, "record" if self._by_value else LINE]
        self._records = records.select(self._on).unique().with_columns(found=True)

    def leave_out(self, raw: RawBatch) -> RawBatch:
        batch, places, damaged = raw.batch, raw.batch.places, raw.batch.damaged
        if self._by_value:
            texts = batch.originals(pl.int_range(places.height, dtype=pl.UInt32, eager=True))
            places = places.with_columns(record=comparable(texts))
        found = places.join(self._records, on=self._on, how="left", maintain_order="left")["found"]
        damaged = damaged.join(self._records, on=self._on, how="anti", maintain_order="left")
        return replace(
            raw,
            batch=replace(batch, damaged=damaged),
            left_out=found.is_not_null(),
            damaged_left_out=batch.damaged.height - damaged.height,
        )
