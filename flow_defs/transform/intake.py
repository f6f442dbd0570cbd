"""From a source's text to typed records, with their metadata fields."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import polars as pl

from flow_defs.problems import FlowError
from flow_defs.records.batch import NO_FAULTS
from flow_defs.records.changes import DELETE, OPERATION, TOMBSTONE_OPERATION, TRUNCATE
from flow_defs.records.dtypes import polars_type
from flow_defs.records.hidden_columns import ABSENT, DERIVED, INDEX, LINE, LINES_IN_A_MEMBER, SPLIT, TIME
from flow_defs.records.load_kind import LoadKind
from flow_defs.records.raw_batch import RawBatch
from flow_defs.records.split import Split
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.runtime import ERRORS_COLUMN, Runtime
from flow_defs.spec.settings import Settings
from flow_defs.spec.targets import SOURCE_FILE
from flow_defs.transform.conversion.convert import Converted, convert, convert_text
from flow_defs.transform.record_batch import RecordBatch
from flow_defs.transform.tally import tally


class Intake:
    def __init__(
        self,
        pipeline: Pipeline,
        settings: Settings,
        runtime: Runtime,
        splits: Sequence[Split],
        kind: LoadKind,
        run_id: str,
        started_at: float,
    ) -> None:
        self.fields = pipeline.fields(settings.targets)
        self._is_late = kind.is_late
        summed = pipeline.source.complete.summed(self.fields) if kind.reads_source else ()
        self._summed = {name: self.fields[name] for name in summed}
        self._runtime = runtime
        self._splits = splits
        self._truncates = pipeline.source.truncates
        self._only_upserts = not pipeline.appends(settings.targets)
        self._split_of_path = {split.source: index for index, split in enumerate(splits)}
        of_split: dict[str, Callable[[Split], Any]] = {
            SOURCE_FILE: lambda split: split.source,
            "_source_size": lambda split: split.size,
            "_source_modified": lambda split: (
                None if split.modified is None else datetime.fromtimestamp(split.modified, UTC)
            ),
            "_topic": lambda split: split.source,
            "_partition": lambda split: split.partition,
        }
        constants = {"_ingested_at": datetime.fromtimestamp(started_at, UTC), "_run_id": run_id}
        self._metadata: dict[str, pl.Expr] = {}
        for name, column_type in runtime.metadata.types.items():
            if name in constants:
                value = pl.lit(constants[name], dtype=polars_type(column_type))
            elif name in of_split:
                values = pl.Series([of_split[name](split) for split in splits], dtype=polars_type(column_type))
                value = pl.lit(values).gather(pl.col(SPLIT))
            else:
                line = pl.col(LINE) % LINES_IN_A_MEMBER if runtime.content.member else pl.col(LINE)
                value = pl.when(pl.col(DERIVED) == 0).then(line)
            self._metadata[name] = value.alias(name)
        # One row for each split.
        self.path_fields = pl.DataFrame(
            convert_text(pl.Series(name, [split.placement.fields.get(name) for split in splits], pl.String), kind)[0]
            for name, kind in pipeline.source.path_fields.items()
        )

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
        if SOURCE_FILE not in self._metadata or rows.schema.get(SOURCE_FILE) != pl.String or self._is_late:
            return rows
        named = pl.col(SOURCE_FILE).replace_strict(self._split_of_path, default=pl.col(SPLIT), return_dtype=pl.Int32)
        return rows.with_columns(pl.when(pl.col(DERIVED) > 0).then(named).otherwise(SPLIT).alias(SPLIT))

    def begin(self, raw: RawBatch, digest_before: Callable[[int], str]) -> RecordBatch:
        text, errors = raw.batch, self._runtime.errors
        types = raw.resume.types if raw.resume else {name: field.type for name, field in self.fields.items()}
        converted = self._convert(raw, types)
        rows = text.places.with_columns(*converted.values, *_hidden_columns(raw, converted.values, types))
        rows = rows.with_columns(self._metadata.values())
        if not raw.resume:
            rows = rows.with_columns(column.gather(rows[SPLIT]) for column in self.path_fields)
        json_types = {name: "JSON" for name, kind in types.items() if kind == "json"}
        if errors.mode == "inline":
            rows = rows.with_columns(pl.lit(None, dtype=pl.String).alias(ERRORS_COLUMN))
            json_types[ERRORS_COLUMN] = "JSON"

        batch = RecordBatch(rows, errors, json_types, -1, digest_before, text.originals, text.reading, raw.tombstones)
        batch.tallies = tally(text, converted, self._summed, self._runtime.content)
        batch.counts["read"] = rows.height + text.damaged.height + raw.damaged_left_out
        if raw.are_corrections:
            # The records that they stand for were read, and left out.
            batch.counts.update(read=-batch.counts["read"], filtered=-batch.counts["read"])
            batch.tallies = {}
        batch.counts["tombstones"] = rows.height if raw.tombstones else 0
        _reject_bad_records(batch, raw, converted.faults)
        if raw.operation == TRUNCATE and self._truncates != "skip":
            self._require_truncates_applied(batch.rows)
            batch.truncates = True
        elif raw.operation in (TRUNCATE, TOMBSTONE_OPERATION):
            batch.keep(batch.rows.clear())
        if raw.resume:
            # These records have no form as read, so they can only be kept as they stand.
            resume = pl.lit(raw.resume.model_dump_json())
            batch.rejects = [rejects.with_columns(resume=resume) for rejects in batch.rejects]
            batch.originals = None
        batch.step = raw.resume.step if raw.resume else 0
        return batch

    def _require_truncates_applied(self, rows: pl.DataFrame) -> None:
        if self._truncates == "fail" and rows.height:
            raise FlowError(
                f"{self._splits[rows[SPLIT][0]].place(rows[LINE][0])}: The source table was truncated. Set "
                "source.truncates to apply to delete its rows here too, or to skip to keep them."
            )

    def _convert(self, raw: RawBatch, types: Mapping[str, str]) -> Converted:
        if raw.resume:
            columns = [convert_text(raw.batch.values[name], kind) for name, kind in types.items()]
            faults = pl.concat([NO_FAULTS, *(faults for _, faults in columns)])
            return Converted(pl.DataFrame([column for column, _ in columns]), faults, {})
        converted = convert(raw.batch, self.fields, self._runtime.content)
        if raw.operation:
            # Only a delete's key matters to an upsert, and if that is bad it is null, which the output refuses.
            matters = raw.operation == DELETE and not self._only_upserts
            return replace(converted, faults=converted.faults.filter(pl.col("code") != "required", pl.lit(matters)))
        if raw.tombstones:
            # They have only their key, so no other field is missing from them.
            return replace(converted, faults=converted.faults.filter(pl.col("field").is_in(raw.batch.values.columns)))
        return converted


def _hidden_columns(raw: RawBatch, values: pl.DataFrame, fields: Iterable[str]) -> Iterator[pl.Expr | pl.Series]:
    yield pl.int_range(pl.len(), dtype=pl.UInt32).alias(INDEX)
    yield (pl.lit(0, dtype=pl.Int64) if raw.derived is None else raw.derived).alias(DERIVED)
    if raw.times is not None:
        yield raw.times.alias(TIME)
    for name, absent in raw.batch.absent.items():
        yield absent.alias(ABSENT + name)
    if raw.batch.changes is not None:
        yield from raw.batch.changes.drop(OPERATION)
    present = set(raw.batch.values.columns)
    yield from (pl.lit(True).alias(ABSENT + name) for name in fields if name not in present)
    if raw.resume:
        yield from (values[name].is_null().alias(ABSENT + name) for name in raw.resume.absent)


def _reject_bad_records(batch: RecordBatch, raw: RawBatch, faults: pl.DataFrame) -> None:
    """Those that could not be parsed or converted. Those that a reload leaves out count as filtered."""
    damaged = raw.batch.damaged
    if damaged.height:
        cause = {DERIVED: pl.lit(0, dtype=pl.Int64), "stage": pl.lit("parse")}
        reading = pl.col("reading") if "reading" in damaged.columns else pl.lit(raw.batch.reading)
        batch.note(damaged.with_columns(**cause, reading=reading, kept=False))
    if raw.left_out is None:
        batch.handle(faults, "schema")
        return
    batch.handle(faults.filter(~raw.left_out.gather(faults["row"])), "schema")
    batch.keep(batch.rows.filter(~raw.left_out.gather(batch.rows[INDEX])))
    batch.counts["filtered"] += raw.damaged_left_out
