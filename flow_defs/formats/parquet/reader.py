"""Cuts a Parquet file. It is decoded here, because only decoding shows whether it is valid."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flow_defs.formats.columns import describe_missing, distinct_names, fold
from flow_defs.formats.limits import check_columns
from flow_defs.formats.objects.parsing import text_of
from flow_defs.formats.objects.routes import Route, collect
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.parquet.as_text import is_text, json_objects, json_texts, out_of_range, plain, texts
from flow_defs.formats.parquet.int96 import TIMESTAMP_TEXT, with_nanoseconds
from flow_defs.records.batch import NO_FAULTS, BadRecord, FileFault, TextBatch, faults_where
from flow_defs.records.dtypes import polars_type
from flow_defs.records.hidden_columns import LINE, SPLIT
from flow_defs.spec.column_types import decimal_digits, kind_of
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.runtime import Content

_OUT_OF_RANGE = "out_of_range", "this lies outside the years 1 to 9999."


class ParquetColumn(NamedTuple):
    # Or the values themselves, if they have their field's type.
    text: pl.Series
    # Where the value had a type of its own.
    native: pl.Series
    # Where it is a date that no type can hold; None if that cannot be.
    out_of_range: pl.Series | None = None


Columns = dict[str, ParquetColumn]


@dataclass(frozen=True)
class ParquetChunk:
    split: int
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
    # Of each field's values. Only chunks in which they agree are parsed together.
    types: tuple[pl.DataType, ...]

    def parse(self, chunks: Sequence[ParquetChunk], options: ReadOptions) -> TextBatch:
        spans = pl.DataFrame([(c.split, c.line, c.line + c.records) for c in chunks], [SPLIT, "a", "b"], orient="row")
        native = {name: pl.concat([chunk.columns[name].native for chunk in chunks]) for name in self.fields}
        return TextBatch(
            values=pl.DataFrame({name: pl.concat([c.columns[name].text for c in chunks]) for name in self.fields}),
            places=spans.select(pl.col(SPLIT).cast(pl.Int32), pl.int_ranges("a", "b").alias(LINE)).explode(LINE),
            originals=lambda rows: _originals(chunks, rows.to_list()),
            native={name: flags for name, flags in native.items() if flags.any()},
            unreadable=_unreadable(chunks),
            extra_columns={chunk.split: self.extra for chunk in chunks if self.extra},
            reading=json.dumps({"format": "parquet"}),
        )


def _unreadable(chunks: Sequence[ParquetChunk]) -> pl.DataFrame:
    faults, start = [NO_FAULTS], 0
    for chunk in chunks:
        for name, column in chunk.columns.items():
            if column.out_of_range is not None and column.out_of_range.any():
                faults.append(
                    faults_where(column.out_of_range, name, *_OUT_OF_RANGE).with_columns(pl.col("row") + start)
                )
        start += chunk.records
    return pl.concat(faults)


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
def opened(path: Path, int96_unit: str = "us") -> Iterator[Any]:
    try:
        with pq.ParquetFile(
            path,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=int96_unit,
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


def read_parquet(path: Path, split: int, options: ReadOptions) -> Iterator[ParquetChunk]:
    with opened(path) as file:
        layout = _layout_of(file.schema_arrow, options)
        line = 1
        for batch in _batches(file, path, *options.runtime.chunking.limits):
            batch.validate(full=True)
            yield ParquetChunk(split, layout, batch.nbytes, batch.num_rows, line, batch, _columns_of(batch, options))
            line += batch.num_rows


def _batches(file: Any, path: Path, most_records: int, most_bytes: int) -> Iterator[Any]:
    metadata = file.metadata
    stored = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    row_bytes = max(stored // max(metadata.num_rows, 1), 8 * metadata.num_columns, 1)
    rows = min(most_records, most_bytes // row_bytes, metadata.num_rows)
    for batch in _exact_batches(file, path, max(rows, 1)):
        step = max(1, batch.num_rows * most_bytes // max(batch.nbytes, 1))
        yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))


def _exact_batches(file: Any, path: Path, rows: int) -> Iterator[Any]:
    if not any(column.physical_type == "INT96" for column in file.schema):
        yield from file.iter_batches(rows)
        return
    with opened(path, "ns") as twin:
        for micros, nanos in zip(file.iter_batches(rows), twin.iter_batches(rows), strict=True):
            columns = list(map(with_nanoseconds, micros.columns, nanos.columns))
            yield pa.RecordBatch.from_arrays(columns, names=micros.schema.names)


def _layout_of(schema: Any, options: ReadOptions) -> ParquetLayout:
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
    columns = _columns_of(empty, options)
    fields = tuple(columns)
    extra = tuple(name for name in schema.names if not _route_of(name, schema.names, options))
    if missing := options.matcher.missing(fields):
        raise FileFault(describe_missing(missing, extra))
    options.matcher.check_extra(extra)
    return ParquetLayout(fields, extra, tuple(column.text.dtype for column in columns.values()))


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


def _follow(source: str, array: Any, route: Route, options: ReadOptions) -> Iterator[tuple[str, str, ParquetColumn]]:
    """Each field that the route finds in a column, with the name of its source and its values."""
    for field in route.fields:
        if _needs_no_conversion(array.type, options.fields[field], options.runtime.content):
            yield field, source, _typed_column(array, options.fields[field].type)
        else:
            yield field, source, _text_column(source, array, options.fields[field].type == "json")
    if not route.children:
        return
    array = plain(array)
    if pa.types.is_struct(array.type):
        for member, values in zip(array.type, array.flatten(), strict=True):
            yield from _follow(f"{source}.{member.name}", values, route.child(member.name) or Route(), options)
    elif pa.types.is_map(array.type) or (pa.types.is_nested(array.type) and any(map(str.isdigit, route.children))):
        yield from _follow_each_value(source, array, route, options)


def _follow_each_value(
    source: str, array: Any, route: Route, options: ReadOptions
) -> Iterator[tuple[str, str, ParquetColumn]]:
    """The same for a list or a map, which has no fixed members, so that each value is looked into."""
    records: list[dict[str, str]] = []
    try:
        for container in json_texts(array):
            records.append({})
            collect(container or "{}", route, records[-1])
    except BadRecord as error:
        raise FileFault(f"in the column '{source}', {error.args[1]}") from None
    for field in dict.fromkeys(route.below()):
        tokens = pl.Series([record.get(field) for record in records], dtype=pl.String)
        yield field, source, ParquetColumn(*text_of(tokens, options.fields[field].type == "json"))


def _needs_no_conversion(kind: Any, field: SchemaField, content: Content) -> bool:
    """Whether each value's text would be read as just that value, and nothing else asks for the text."""
    may_mean_null = any(re.search("[0-9]|true|false|nan|inf", word, re.IGNORECASE) for word in content.null_values)
    if may_mean_null or field.format or field.strip or field.scale or field.pattern:
        return False
    if pa.types.is_timestamp(kind):
        return field.type == "timestamp" and kind.unit != "ns" and bool(kind.tz or field.timezone is None)
    if pa.types.is_decimal128(kind) and kind_of(field.type) == "decimal":
        precision, scale = decimal_digits(field.type)
        return bool(kind.scale == scale and kind.precision <= precision)
    if pa.types.is_signed_integer(kind):
        return field.type == "int"
    return {pa.float64(): "float", pa.bool_(): "bool", pa.date32(): "date"}.get(kind) == field.type


def _typed_column(array: Any, column_type: str) -> ParquetColumn:
    far = out_of_range(array)
    if far is not None and far.true_count:
        array = pc.if_else(far, None, array)
    if pa.types.is_timestamp(array.type):
        array = array.view(pa.timestamp(array.type.unit, "UTC"))
    values = pl.Series(array).cast(polars_type(column_type))
    return ParquetColumn(values, pl.repeat(True, len(values), eager=True), None if far is None else pl.Series(far))


def _text_column(source: str, array: Any, as_json: bool) -> ParquetColumn:
    is_timestamp, array = array.type == TIMESTAMP_TEXT, plain(array)
    typed = is_timestamp or not is_text(array.type)
    try:
        text = pl.Series(json_texts(array) if as_json and typed else texts(array), dtype=pl.String)
    except pa.ArrowInvalid:
        raise FileFault(
            f"the column '{source}' holds bytes that are not UTF-8 text. Leave it out of the schema."
        ) from None
    far = out_of_range(array)
    return ParquetColumn(text, pl.repeat(typed, len(text), eager=True), None if far is None else pl.Series(far))
