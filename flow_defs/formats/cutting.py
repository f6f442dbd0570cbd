"""Gathers records into chunks that respect the limits."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from flow_defs.formats.options import Layout
from flow_defs.records.batch import DAMAGED_SCHEMA, LINE, PART, PLACE_SCHEMA
from flow_defs.spec.runtime import Chunking


class Run(NamedTuple):
    """Either one record, or several on consecutive lines. Each ends with a line feed."""

    line: int
    records: int
    data: bytes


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
    part: int
    layout: Layout
    size: int = 0
    records: int = 0
    runs: list[Run] = field(default_factory=list)
    damaged: list[Damage] = field(default_factory=list)


def cut(pieces: Iterable[Run | Damage], part: int, layout: Layout, chunking: Chunking) -> Iterator[LineChunk]:
    most_records, most_bytes = chunking.limits
    chunk = LineChunk(part, layout)
    for whole in pieces:
        waiting = [whole]
        while waiting:
            piece = waiting.pop()
            records = piece.records
            if chunk.records + records > most_records or chunk.size + len(piece.data) > most_bytes:
                if isinstance(piece, Run) and records > 1:
                    waiting += reversed(_halves(piece))
                    continue
                if chunk.records:
                    yield chunk
                    chunk = LineChunk(part, layout)
            if isinstance(piece, Run):
                chunk.runs.append(piece)
            else:
                chunk.damaged.append(piece)
            chunk.records += records
            chunk.size += len(piece.data)
    if chunk.records:
        yield chunk


def _halves(run: Run) -> tuple[Run, Run]:
    middle = len(run.data) // 2
    end = run.data.rfind(b"\n", 0, middle) + 1 or run.data.index(b"\n") + 1
    records = run.data.count(b"\n", 0, end)
    return Run(run.line, records, run.data[:end]), Run(run.line + records, run.records - records, run.data[end:])


def joined(first_line: bytes, chunks: Sequence[LineChunk]) -> bytes:
    """Polars takes data that starts like an archive or a BOM to be one, so a harmless line always goes first."""
    return b"".join([first_line, *(run.data for chunk in chunks for run in chunk.runs)])


def places_of(chunks: Sequence[LineChunk]) -> pl.DataFrame:
    parts: list[int] = []
    starts: list[int] = []
    ends: list[int] = []
    for chunk in chunks:
        for line, records, _ in chunk.runs:
            if ends and ends[-1] == line and parts[-1] == chunk.part:
                ends[-1] += records
            else:
                parts.append(chunk.part)
                starts.append(line)
                ends.append(line + records)
    if not parts:
        return PLACE_SCHEMA.to_frame()
    if len(parts) == 1:
        return pl.select(pl.lit(parts[0], pl.Int32).alias(PART), pl.int_range(starts[0], ends[0]).alias(LINE))
    spans = pl.DataFrame({PART: pl.Series(parts, dtype=pl.Int32), "start": starts, "end": ends})
    return spans.select(PART, pl.int_ranges("start", "end").alias(LINE)).explode(LINE)


def damage_of(chunks: Sequence[LineChunk]) -> pl.DataFrame:
    return damaged_frame(
        (chunk.part, line, code, message, data.decode())
        for chunk in chunks
        for line, code, message, data in chunk.damaged
    )


def damaged_frame(rows: Iterable[tuple[int, int, str, str, str]]) -> pl.DataFrame:
    """From part, line, code, message and raw text."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    encoded = [(*row[:4], encode(row[4])) for row in rows]
    return pl.DataFrame(encoded, DAMAGED_SCHEMA, orient="row")


def in_order(*damaged: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(damaged).sort(PART, LINE, maintain_order=True)
