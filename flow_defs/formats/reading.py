"""Bytes to batches of text."""

import csv
import io
import json
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from flow_defs.records.batch import DAMAGED_SCHEMA, PLACE_SCHEMA, Chunk, FileFault, TextBatch
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.runtime import Runtime


@dataclass(frozen=True)
class ReadOptions:
    fields: Mapping[str, SchemaField]
    runtime: Runtime
    user_reader: Callable[[Path], Iterator[bytes]] | None = None


@dataclass(frozen=True)
class _Rows:
    part: int
    size: int
    records: int
    layout: Hashable
    rows: list[tuple[int, list[str]]]


def read_chunks(stream: BinaryIO, name: str, part: int, options: ReadOptions) -> Iterator[Chunk]:
    data = b"".join(iter(lambda: stream.read(1 << 20), b""))
    if not data:
        raise FileFault("the file is empty (zero bytes).")
    reader = csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""))
    header = tuple(next(reader))
    for field, settings in options.fields.items():
        if not settings.optional and field.casefold() not in map(str.casefold, header):
            raise FileFault(f"the column {field} is missing.")
    rows = [(reader.line_num, row) for row in reader if row]
    step = options.runtime.chunking.records
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        yield _Rows(part, len(data) * len(some) // len(rows), len(some), header, some)


def parse_chunks(chunks: Sequence[Any], options: ReadOptions) -> TextBatch:
    header = chunks[0].layout
    rows = [(c.part, line, row) for c in chunks for line, row in c.rows]
    sound = [r for r in rows if len(r[2]) == len(header)]
    bad = [(*r[:2], "field_count", "wrong count", json.dumps(",".join(r[2]))) for r in rows if len(r[2]) != len(header)]
    table = pl.DataFrame([r[2] for r in sound], schema=dict.fromkeys(header, pl.String), orient="row")
    return _batch(table, pl.DataFrame([r[:2] for r in sound], PLACE_SCHEMA, orient="row"), bad, options)


def _batch(table: pl.DataFrame, places: pl.DataFrame, bad: list[Any], options: ReadOptions) -> TextBatch:
    names = {name.casefold(): name for name in table.columns}
    values = table.select(pl.col(names[f.casefold()]).alias(f) for f in options.fields if f.casefold() in names)
    return TextBatch(
        values,
        places,
        lambda rows: table[rows].to_struct().struct.json_encode(),
        pl.DataFrame(bad, DAMAGED_SCHEMA, orient="row"),
    )


def parse_messages(messages: pl.DataFrame, options: ReadOptions) -> TextBatch:
    rows = [json.loads(value, parse_int=str, parse_float=str) for value in messages["value"]]
    return _batch(pl.DataFrame(rows).cast(pl.String), messages.select(PLACE_SCHEMA.names()), [], options)


def parse_stored(records: pl.DataFrame, reading: str, options: ReadOptions) -> TextBatch:
    return parse_messages(records.rename({"record": "value"}), options)
