"""Gathers records into chunks that respect the limits."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from flow_defs.formats.options import ChunkParser
from flow_defs.records.batch import DAMAGED_SCHEMA, PLACE_SCHEMA
from flow_defs.records.hidden_columns import LINE, SPLIT
from flow_defs.spec.runtime import Chunking


class LineRun(NamedTuple):
    """One record, or several. Each ends with a line feed."""

    line: int
    records: int
    data: bytes
    # Unless each has one line of its own: NumPy arrays of their line numbers, and of where they end in `data`.
    lines: Any = None
    ends: Any = None

    def part(self, first: int, end: int) -> "LineRun":
        """Some of the records of a run that has `lines`."""
        start = self.ends[first - 1] if first else 0
        data, line = self.data[start : self.ends[end - 1]], int(self.lines[first])
        if end - first == 1:
            return LineRun(line, 1, data)
        return LineRun(line, end - first, data, self.lines[first:end], self.ends[first:end] - start)


class Damage(NamedTuple):
    line: int
    code: str
    message: str
    data: bytes

    @property
    def records(self) -> int:
        return 1


@dataclass
class LineChunk:
    split: int
    layout: ChunkParser
    size: int = 0
    records: int = 0
    runs: list[LineRun] = field(default_factory=list)
    damaged: list[Damage] = field(default_factory=list)


def cut(runs: Iterable[LineRun | Damage], split: int, layout: ChunkParser, chunking: Chunking) -> Iterator[LineChunk]:
    most_records, most_bytes = chunking.limits
    chunk = LineChunk(split, layout)
    for whole in runs:
        waiting = [whole]
        while waiting:
            run = waiting.pop()
            records = run.records
            if chunk.records + records > most_records or chunk.size + len(run.data) > most_bytes:
                if isinstance(run, LineRun) and records > 1:
                    waiting += reversed(_halves(run))
                    continue
                if chunk.records:
                    yield chunk
                    chunk = LineChunk(split, layout)
            if isinstance(run, LineRun):
                chunk.runs.append(run)
            else:
                chunk.damaged.append(run)
            chunk.records += records
            chunk.size += len(run.data)
    if chunk.records:
        yield chunk


def _halves(run: LineRun) -> tuple[LineRun, LineRun]:
    if run.lines is not None:
        return run.part(0, run.records // 2), run.part(run.records // 2, run.records)
    middle = len(run.data) // 2
    end = run.data.rfind(b"\n", 0, middle) + 1 or run.data.index(b"\n") + 1
    records = run.data.count(b"\n", 0, end)
    first = LineRun(run.line, records, run.data[:end])
    second = LineRun(run.line + records, run.records - records, run.data[end:])
    return first, second


def joined(first_line: bytes, chunks: Sequence[LineChunk]) -> bytes:
    """The chunks' data after a harmless first line, since Polars takes a start like an archive or a BOM to be one."""
    return b"".join([first_line, *(run.data for chunk in chunks for run in chunk.runs)])


def places_of(chunks: Sequence[LineChunk]) -> pl.DataFrame:
    if any(run.lines is not None for chunk in chunks for run in chunk.runs):
        return pl.concat(map(_listed_places, chunks))
    splits: list[int] = []
    starts: list[int] = []
    ends: list[int] = []
    for chunk in chunks:
        for line, records, *_ in chunk.runs:
            if ends and ends[-1] == line and splits[-1] == chunk.split:
                ends[-1] += records
            else:
                splits.append(chunk.split)
                starts.append(line)
                ends.append(line + records)
    if not splits:
        return PLACE_SCHEMA.to_frame()
    if len(splits) == 1:
        return pl.select(pl.lit(splits[0], pl.Int32).alias(SPLIT), pl.int_range(starts[0], ends[0]).alias(LINE))
    spans = pl.DataFrame({SPLIT: pl.Series(splits, dtype=pl.Int32), "start": starts, "end": ends})
    return spans.select(SPLIT, pl.int_ranges("start", "end").alias(LINE)).explode(LINE)


def _listed_places(chunk: LineChunk) -> pl.DataFrame:
    import numpy as np

    lines = [np.arange(run.line, run.line + run.records) if run.lines is None else run.lines for run in chunk.runs]
    numbers = pl.Series(LINE, np.concatenate(lines) if lines else [], pl.Int64)
    return numbers.to_frame().select(pl.lit(chunk.split, pl.Int32).alias(SPLIT), LINE)


def damage_of(chunks: Sequence[LineChunk]) -> pl.DataFrame:
    return damaged_frame(
        (chunk.split, line, code, message, data.decode())
        for chunk in chunks
        for line, code, message, data in chunk.damaged
    )


def damaged_frame(rows: Iterable[tuple[int, int, str, str, str]]) -> pl.DataFrame:
    """A frame of damaged records, from the split, line, code, message and raw text of each."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    encoded = [(*row[:4], encode(row[4])) for row in rows]
    return pl.DataFrame(encoded, DAMAGED_SCHEMA, orient="row")


def in_order(*damaged: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(damaged).sort(SPLIT, LINE, maintain_order=True)
