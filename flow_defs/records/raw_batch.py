"""What a source hands to the transform."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import polars as pl

from flow_defs.records.batch import TextBatch
from flow_defs.records.rejects import Resume


@dataclass(frozen=True)
class RawBatch:
    batch: TextBatch
    # Each message's time, in milliseconds.
    times: pl.Series | None = None
    # Messages with a key and no value.
    tombstones: bool = False
    # They stand for records of the same chunk, which are left out.
    are_corrections: bool = False
    # For replayed records that have been through some steps already: how they go on, and their DERIVED.
    resume: Resume | None = None
    derived: pl.Series | None = None
    # Records that an earlier load rejected, or that have a correction: true for each row, and how many were damaged.
    left_out: pl.Series | None = None
    damaged_left_out: int = 0


@dataclass(frozen=True)
class Chunk:
    """A chunk's worth of input. `parse` does the work, in any thread."""

    # Equal for equal input, so that a finished chunk can be reused; None if that cannot be told.
    key: str | None
    records: int
    parse: Callable[[], list[RawBatch]]
    # Tombstones that were only counted.
    skipped: int = 0


# Closing it lets go of the file or connection behind it.
Chunks = Generator[Chunk, None, None]
