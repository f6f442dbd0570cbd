"""Chunks that wait on disk until the rest of the load has reached the same step."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from flow_defs.records.hidden_columns import INDEX, SPLIT
from flow_defs.storage.blobs import write_frame
from flow_defs.storage.local import LocalStore
from flow_defs.transform.record_batch import RecordBatch


@dataclass(frozen=True)
class Parked:
    # The chunk without its rows.
    batch: RecordBatch
    file: Path
    first_split: int

    @staticmethod
    def of(batch: RecordBatch, scratch: Path) -> "Parked":
        rows = batch.rows.with_columns(batch.as_read(batch.rows)).drop(INDEX, strict=False)
        file = scratch / write_frame(LocalStore(scratch), "parked-", rows, is_temporary=True).path
        return Parked(with_rows(batch, rows.clear()), file, rows[SPLIT][0])

    def rows(self, columns: list[str] | None = None) -> pl.DataFrame:
        return pl.read_parquet(self.file, columns=columns, glob=False)


def with_rows(batch: RecordBatch, rows: pl.DataFrame) -> RecordBatch:
    """A new chunk at the same step, with an account of its own."""
    return replace(
        batch, rows=rows, originals=None, counts=Counter(), rejects=[], tallies={}, json_types=dict(batch.json_types)
    )
