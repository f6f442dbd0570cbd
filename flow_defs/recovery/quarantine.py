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
from flow_defs.sources.opening import source_of
from flow_defs.sources.run import Run
from flow_defs.storage.blobs import read_frame, write_query

# A table's row is kept as an object whose values are all text or null.
_TEXT = r'"(?:[^"\\]|\\.)*"'
_MEMBER = f"{_TEXT}:(?:{_TEXT}|null)"


def stage_quarantined(run: Run, load: LoadId, splits: Sequence[Split]) -> Blob | None:
    """SPLIT and LINE of each such record. One without a stable line has its `record` instead."""
    services, source = run.services, source_of(run.services, run.pipeline)
    with services.sql() as sql:
        errors = listed_errors(services, sql, run.pipeline.name)
        if errors is None:
            return None
        has_line = f"e.derived = 0 AND {source.has_stable_lines}"
        query = f"""
            SELECT p.{SPLIT}::INT AS {SPLIT}, CASE WHEN {has_line} THEN e.place END AS {LINE},
                CASE WHEN NOT ({has_line}) THEN coalesce(e.original, e.record) END AS record
            FROM ({errors}) e JOIN {splits_table(sql, splits)} p ON {source.rejected_in_split()} WHERE e.committed"""
        blob = write_query(sql, services.staging, load.folder, query)
    return blob if blob.rows else None


class Quarantine:
    def __init__(self, run: Run, blob: Blob) -> None:
        records = read_frame(run.services.staging, blob)
        self._by_value = not source_of(run.services, run.pipeline).has_stable_lines
        if self._by_value:
            records = records.with_columns(_comparable(records["record"]))
        self._on = [SPLIT, "record" if self._by_value else LINE]
        self._records = records.select(self._on).unique().with_columns(found=True)

    def leave_out(self, raw: RawBatch) -> RawBatch:
        batch, places, damaged = raw.batch, raw.batch.places, raw.batch.damaged
        if self._by_value:
            texts = batch.originals(pl.int_range(places.height, dtype=pl.UInt32, eager=True))
            places = places.with_columns(record=_comparable(texts))
        found = places.join(self._records, on=self._on, how="left", maintain_order="left")["found"]
        damaged = damaged.join(self._records, on=self._on, how="anti", maintain_order="left")
        return replace(
            raw,
            batch=replace(batch, damaged=damaged),
            left_out=found.is_not_null(),
            damaged_left_out=batch.damaged.height - damaged.height,
        )


def _comparable(records: pl.Series) -> pl.Series:
    """A column that the table has gained since changes no row."""
    members = records.str.extract_all(_MEMBER)
    return members.list.filter(~pl.element().str.ends_with(":null")).list.sort().list.join(",")
