"""A correction that was replayed applies again whenever the record that it corrects is read again."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from flow_defs.formats.options import ReadOptions
from flow_defs.ledger.records import LoadId
from flow_defs.records.hidden_columns import DERIVED, LINE, SPLIT
from flow_defs.records.raw_batch import RawBatch
from flow_defs.records.split import Split
from flow_defs.records.stored import Blob
from flow_defs.rejects.rulings import applicable, kept_corrections
from flow_defs.rejects.store import require_stored
from flow_defs.sources.error_records import KEY_AND_READING, chunks_of, comparable
from flow_defs.sources.source import Source
from flow_defs.storage.blobs import read_frame, write_query


def stage_kept_corrections(source: Source, load: LoadId, splits: Sequence[Split]) -> Blob | None:
    """Those that may be of the load's records."""
    services = source.services
    if not source.ledger.errors.rulings(source.name, "corrected"):
        return None
    require_stored(services, source.name)
    with services.sql() as sql:
        kept = kept_corrections(services, sql, source.name)
        corrected = {name for (name,) in sql.rows(f"SELECT DISTINCT source FROM {kept}")}
        names = [
            (index, name, split.partition, *source.first_read_between(split))
            for index, split in enumerate(splits)
            for name in {split.source, *source.other_names(split, corrected)} & corrected
        ]
        schema = {SPLIT: pl.Int32, "source": pl.String, "partition": pl.Int64, "first": pl.Int64, "last": pl.Int64}
        read = sql.table(f"FROM {sql.register(pl.DataFrame(names, schema, orient='row'))}")
        joined = f"{kept} k JOIN {read} p ON k.source = p.source AND k.partition IS NOT DISTINCT FROM p.partition"
        applies, best = applicable("p.first", "p.last", f"{SPLIT}, place, as_read")
        columns = f"{SPLIT}, place AS {LINE}, as_read, correction AS record, {KEY_AND_READING}, resume"
        query = f"SELECT {columns} FROM {joined} WHERE {applies} {best} ORDER BY made_in"
        blob = write_query(sql, services.staging, load.folder, query)
    return blob if blob.rows else None


class KeptCorrections:
    def __init__(self, source: Source, blob: Blob, options: ReadOptions) -> None:
        self._source = source
        self._options = options
        self._by_value = not source.has_stable_lines
        self._on = [SPLIT, "as_read"] if self._by_value else [SPLIT, LINE, "as_read"]
        corrections = self._comparable(read_frame(source.services.staging, blob)).unique(
            self._on, keep="last", maintain_order=True
        )
        self._corrections = corrections.drop(LINE) if self._by_value else corrections

    def applied_to(self, raw: RawBatch, *, is_current: Callable[[str], bool]) -> list[RawBatch]:
        """The batch with the corrected records left out, and their corrections. `is_current` tests a `resume`."""
        batch = raw.batch
        stale = [resume for resume in self._corrections["resume"].drop_nulls().unique() if not is_current(resume)]
        corrections = self._corrections.filter(~pl.col("resume").is_in(stale).fill_null(False))
        rows = batch.places.with_row_index("row")
        if raw.left_out is not None:
            rows = rows.filter(~raw.left_out)
        if not self._by_value:
            rows = rows.join(corrections, on=[SPLIT, LINE], how="semi", maintain_order="left")
        texts = batch.originals(rows["row"]) if rows.height else pl.Series([], dtype=pl.String)
        whole = self._comparable(rows.with_columns(as_read=texts)).join(corrections, on=self._on)
        damaged = self._comparable(batch.damaged.select(SPLIT, LINE, as_read="record")).join(corrections, on=self._on)
        found = pl.concat([whole.drop("row"), damaged]).sort(SPLIT, LINE)
        if found.is_empty():
            return [raw]
        left_out = raw.left_out if raw.left_out is not None else pl.repeat(False, batch.places.height, eager=True)
        without = replace(
            raw,
            batch=replace(
                batch, damaged=batch.damaged.join(damaged, on=[SPLIT, LINE], how="anti", maintain_order="left")
            ),
            left_out=left_out.clone().scatter(whole["row"].sort(), True) if whole.height else left_out,
            damaged_left_out=raw.damaged_left_out + damaged.height,
        )
        records = found.with_columns(
            pl.lit(0, dtype=pl.Int64).alias(DERIVED), lasting_code=pl.lit(None, dtype=pl.String)
        )
        corrected = (parsed for chunk in chunks_of(self._source, records, self._options) for parsed in chunk.batches())
        return [without, *(replace(parsed, are_corrections=True) for parsed in corrected)]

    def _comparable(self, records: pl.DataFrame) -> pl.DataFrame:
        return records.with_columns(as_read=comparable(records["as_read"])) if self._by_value else records
