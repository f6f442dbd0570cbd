"""From a source's text to typed records, with their metadata fields."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import polars as pl

from flow_defs.records.batch import LINE, NO_FAULTS, SPLIT
from flow_defs.records.dtypes import polars_type
from flow_defs.records.raw_batch import RawBatch
from flow_defs.records.rejects import ABSENT, DERIVED, TIME
from flow_defs.records.stored import Split
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.runtime import ERRORS_COLUMN, Runtime
from flow_defs.spec.settings import Settings
from flow_defs.transform.conversion.convert import Converted, convert, convert_text
from flow_defs.transform.record_batch import INDEX, RecordBatch
from flow_defs.transform.tally import tally


class Intake:
    def __init__(
        self,
        pipeline: Pipeline,
        settings: Settings,
        runtime: Runtime,
        splits: Sequence[Split],
        run_id: str,
        started_at: float,
    ) -> None:
        self.fields = pipeline.fields(settings.targets)
        self._key_field = pipeline.source.key_field
        self._summed = {name: self.fields[name] for name in pipeline.source.complete.summed(self.fields)}
        self._runtime = runtime
        self._split_of_path = {split.source: index for index, split in enumerate(splits)}
        of_split: dict[str, Callable[[Split], Any]] = {
            "_source_file": lambda split: split.source,
            "_source_size": lambda split: split.size,
            "_source_modified": lambda split: (
                None if split.modified is None else datetime.fromtimestamp(split.modified, UTC)
            ),
            "_topic": lambda split: split.source,
            "_partition": lambda split: split.partition,
        }
        constants = {"_ingested_at": datetime.fromtimestamp(started_at, UTC), "_run_id": run_id}
        self._metadata: dict[str, pl.Expr] = {}
        for name, kind in runtime.metadata.types.items():
            if name in constants:
                value = pl.lit(constants[name], dtype=polars_type(kind))
            elif name in of_split:
                values = pl.Series([of_split[name](split) for split in splits], dtype=polars_type(kind))
                value = pl.lit(values).gather(pl.col(SPLIT))
            else:
                value = pl.when(pl.col(DERIVED) == 0).then(pl.col(LINE))
            self._metadata[name] = value.alias(name)

    def with_metadata(self, rows: pl.DataFrame, *, several_splits_mixed: bool) -> pl.DataFrame:
        """Puts back what a step dropped, as far as it is still known."""
        missing = [name for name in self._metadata if name not in rows.columns]
        if several_splits_mixed:
            known = pl.col(DERIVED) == 0
            return rows.with_columns(
                self._metadata[name]
                if name in ("_ingested_at", "_run_id")
                else pl.when(known).then(self._metadata[name])
                for name in missing
            )
        return rows.with_columns(self._metadata[name] for name in missing)

    def with_splits(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows that a step made from several files belong to the file that their `_source_file` names."""
        if (
            "_source_file" not in self._metadata
            or rows.schema.get("_source_file") != pl.String
            or self._runtime.reprocess.replay
        ):
            return rows
        named = pl.col("_source_file").replace_strict(self._split_of_path, default=pl.col(SPLIT), return_dtype=pl.Int32)
        return rows.with_columns(pl.when(pl.col(DERIVED) > 0).then(named).otherwise(SPLIT).alias(SPLIT))

    def begin(self, raw: RawBatch, digest_before: Callable[[int], str]) -> RecordBatch:
        batch = raw.batch
        types = raw.resume.types if raw.resume else {name: field.type for name, field in self.fields.items()}
        converted = self._convert(raw, types)
        values, faults = converted.values, converted.faults
        hidden: list[pl.Expr | pl.Series] = [pl.int_range(pl.len(), dtype=pl.UInt32).alias(INDEX)]
        hidden.append((pl.lit(0, dtype=pl.Int64) if raw.derived is None else raw.derived).alias(DERIVED))
        hidden += [] if raw.times is None else [raw.times.alias(TIME)]
        hidden += [absent.alias(ABSENT + name) for name, absent in batch.absent.items()]
        hidden += [pl.lit(True).alias(ABSENT + name) for name in types if name not in batch.values.columns]
        hidden += [values[name].is_null().alias(ABSENT + name) for name in (raw.resume.absent if raw.resume else ())]
        rows = batch.places.with_columns(*values, *hidden).with_columns(self._metadata.values())
        json_types = {name: "JSON" for name, kind in types.items() if kind == "json"}
        if self._runtime.errors.mode == "inline":
            rows = rows.with_columns(pl.lit(None, dtype=pl.String).alias(ERRORS_COLUMN))
            json_types[ERRORS_COLUMN] = "JSON"

        errors = self._runtime.errors
        work = RecordBatch(rows, errors, json_types, -1, digest_before, batch.originals, batch.reading, raw.tombstones)
        work.tallies = tally(
            batch, converted, {} if self._runtime.reprocess.replay else self._summed, self._runtime.content
        )
        work.counts["read"] = rows.height + batch.damaged.height + raw.damaged_left_out
        work.counts["tombstones"] = rows.height if raw.tombstones else 0
        if batch.damaged.height:
            cause = {DERIVED: pl.lit(0, dtype=pl.Int64), "stage": pl.lit("parse")}
            reading = pl.col("reading") if "reading" in batch.damaged.columns else pl.lit(batch.reading)
            work.note(batch.damaged.with_columns(**cause, reading=reading, kept=False))
        if raw.left_out is None:
            work.handle(faults, "schema")
        else:
            work.handle(faults.filter(~raw.left_out.gather(faults["row"])), "schema")
            work.keep(work.rows.filter(~raw.left_out.gather(work.rows[INDEX])))
            work.counts["filtered"] += raw.damaged_left_out
        if raw.resume:
            # These records have no form as read, so they can only be kept as they stand.
            resume = pl.lit(raw.resume.model_dump_json())
            work.rejects = [rejects.with_columns(resume=resume) for rejects in work.rejects]
            work.originals = None
        work.step = raw.resume.step if raw.resume else 0
        return work

    def _convert(self, raw: RawBatch, types: Mapping[str, str]) -> Converted:
        if raw.resume:
            columns = [convert_text(raw.batch.values[name], kind) for name, kind in types.items()]
            faults = pl.concat([NO_FAULTS, *(faults for _, faults in columns)])
            return Converted(pl.DataFrame([column for column, _ in columns]), faults, {})
        converted = convert(raw.batch, self.fields, self._runtime.content)
        if raw.tombstones:
            return replace(converted, faults=converted.faults.filter(pl.col("field") == self._key_field))
        return converted
