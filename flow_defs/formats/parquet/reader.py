"""Cuts a Parquet file. It is decoded here, because only decoding shows whether it is sound."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from flow_defs.formats.columns import describe_missing, distinct_names, fold
from flow_defs.formats.limits import check_columns
from flow_defs.formats.objects.parsing import text_of
from flow_defs.formats.objects.routes import BadRecord, Route, collect
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.parquet.spelling import is_text, json_objects, json_texts, plain, texts
from flow_defs.records.batch import LINE, PART, FileFault, TextBatch

# For each field: its text, and where that had a type of its own.
Columns = dict[str, tuple[pl.Series, pl.Series]]


@dataclass(frozen=True)
class ParquetChunk:
    part: int
    layout: "ParquetLayout"
    size: int
    records: int
    line: int
    batch: Any
    columns: Columns


@dataclass(frozen=True)
class ParquetLayout:
    fields: tuple[str, ...]
    extra: tuple[str, ...]

    def parse(self, chunks: Sequence[ParquetChunk], options: ReadOptions) -> TextBatch:
        spans = pl.DataFrame([(c.part, c.line, c.line + c.records) for c in chunks], [PART, "a", "b"], orient="row")
        native = {name: pl.concat([chunk.columns[name][1] for chunk in chunks]) for name in self.fields}
        return TextBatch(
            values=pl.DataFrame({name: pl.concat([c.columns[name][0] for c in chunks]) for name in self.fields}),
            places=spans.select(pl.col(PART).cast(pl.Int32), pl.int_ranges("a", "b").alias(LINE)).explode(LINE),
            originals=lambda rows: _originals(chunks, rows.to_list()),
            native={name: flags for name, flags in native.items() if flags.any()},
            extra_columns={chunk.part: self.extra for chunk in chunks if self.extra},
            reading=json.dumps({"format": "parquet"}),
        )


def _originals(chunks: Sequence[ParquetChunk], rows: list[int]) -> pl.Series:
    found: dict[int, str] = {}
    waiting = sorted(set(rows), reverse=True)
    start = 0
    for chunk in chunks:
        inside = []
        while waiting and waiting[-1] < start + chunk.records:
            inside.append(waiting.pop())
        if inside:
            taken = chunk.batch.take([row - start for row in inside])
            found.update(zip(inside, json_objects(distinct_names(taken.schema.names), taken.columns), strict=True))
        start += chunk.records
    return pl.Series([found[row] for row in rows], dtype=pl.String)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    try:
        # In nanoseconds, Spark's INT96 timestamps wrap around after the year 2262.
        with pq.ParquetFile(
            path,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",
            buffer_size=1 << 20,
            pre_buffer=False,
        ) as file:
            check_columns(len(file.schema_arrow))
            yield file
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise FileFault(
            "the file is damaged, cut short or not Parquet. Have it sent again, or set serialization.format."
        ) from None


def read_parquet(path: Path, part: int, options: ReadOptions) -> Iterator[ParquetChunk]:
    with opened(path) as file:
        layout = _layout_of(file.schema_arrow, options)
        line = 1
        for batch in _batches(file, *options.runtime.chunking.limits):
            batch.validate(full=True)
            yield ParquetChunk(part, layout, batch.nbytes, batch.num_rows, line, batch, _columns_of(batch, options))
            line += batch.num_rows


def _batches(file: Any, most_records: int, most_bytes: int) -> Iterator[Any]:
    metadata = file.metadata
    stored = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    row_bytes = max(stored // max(metadata.num_rows, 1), 8 * metadata.num_columns, 1)
    rows = min(most_records, most_bytes // row_bytes, metadata.num_rows)
    for batch in file.iter_batches(max(rows, 1)):
        step = max(1, batch.num_rows * most_bytes // max(batch.nbytes, 1))
        yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))


def _layout_of(schema: Any, options: ReadOptions) -> ParquetLayout:
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
    fields = tuple(_columns_of(empty, options))
    extra = tuple(name for name in schema.names if not _route_of(name, schema.names, options))
    if missing := options.matcher.missing(fields):
        raise FileFault(describe_missing(missing, extra))
    options.matcher.check_extra(extra)
    return ParquetLayout(fields, extra)


def _route_of(name: str, names: list[str], options: ReadOptions) -> Route | None:
    if route := options.routes.child(name):
        return route
    # A flat table may hold a nested field under the field's own name.
    for field, settings in options.fields.items():
        if settings.path and fold(field) == fold(name):
            others = (options.routes.child(other) for other in names)
            if not any(other and field in (*other.fields, *other.below()) for other in others):
                return Route([field])
    return None


def _columns_of(batch: Any, options: ReadOptions) -> Columns:
    columns: Columns = {}
    sources: dict[str, str] = {}
    names = batch.schema.names
    for name, array in zip(names, batch.columns, strict=True):
        for field, source, column in _follow(name, array, _route_of(name, names, options) or Route(), options):
            if field in sources:
                raise FileFault(f"the columns '{sources[field]}' and '{source}' both match the field {field}.")
            columns[field], sources[field] = column, source
    return {name: columns[name] for name in options.fields if name in columns}


def _follow(
    source: str, array: Any, route: Route, options: ReadOptions
) -> Iterator[tuple[str, str, tuple[pl.Series, pl.Series]]]:
    if not route.fields and not route.children:
        return
    array = plain(array)
    for field in route.fields:
        yield field, source, _spelt(source, array, options.fields[field].type == "json")
    if route.children and pa.types.is_struct(array.type):
        for member, values in zip(array.type, array.flatten(), strict=True):
            yield from _follow(f"{source}.{member.name}", values, route.child(member.name) or Route(), options)
    elif route.children and pa.types.is_nested(array.type):
        if not pa.types.is_map(array.type) and not any(map(str.isdigit, route.children)):
            return
        # A list or a map has no fixed members, so each value is looked into.
        records: list[dict[str, str]] = []
        try:
            for container in json_texts(array):
                records.append({})
                collect(container or "{}", route, records[-1])
        except BadRecord as error:
            raise FileFault(f"in the column '{source}', {error.args[1]}") from None
        for field in dict.fromkeys(route.below()):
            tokens = pl.Series([record.get(field) for record in records], dtype=pl.String)
            yield field, source, text_of(tokens, options.fields[field].type == "json")


def _spelt(source: str, array: Any, as_json: bool) -> tuple[pl.Series, pl.Series]:
    typed = not is_text(array.type)
    try:
        text = pl.Series(json_texts(array) if as_json and typed else texts(array), dtype=pl.String)
    except pa.ArrowInvalid:
        raise FileFault(
            f"the column '{source}' holds bytes that are not UTF-8 text. Leave it out of the schema."
        ) from None
    return text, pl.repeat(typed, len(text), eager=True)
