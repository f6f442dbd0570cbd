"""What a source hands to the transform."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace

import polars as pl

from flow_defs.records.batch import TextBatch
from flow_defs.records.changes import DELETE, OPERATION, TOMBSTONE_OPERATION, TRUNCATE
from flow_defs.records.rejects import Resume


@dataclass(frozen=True)
class RawBatch:
    batch: TextBatch
    # Each message's time, in milliseconds.
    times: pl.Series | None = None
    # Messages with a key and no value.
    tombstones: bool = False
    # Of change events that are not a row's new state, their one operation.
    operation: str | None = None
    # They stand for records of the same chunk, which are left out.
    are_corrections: bool = False
    # For replayed records that have been through some steps already: how they go on, and their DERIVED.
    resume: Resume | None = None
    derived: pl.Series | None = None
    # Records that an earlier load rejected, or that have a correction: true for each row, and how many were damaged.
    left_out: pl.Series | None = None
    damaged_left_out: int = 0


def by_operation(raw: RawBatch) -> list[RawBatch]:
    """Change events that delete, or say nothing of a row, go their own ways."""
    if raw.batch.changes is None:
        return [raw]
    operations, parts = raw.batch.changes[OPERATION], []
    apart = (DELETE, TRUNCATE, TOMBSTONE_OPERATION)
    for operation in apart:
        if len(rows := (operations == operation).arg_true()):
            batch = replace(raw.batch.taking(rows), damaged=raw.batch.damaged.clear())
            parts.append(RawBatch(batch, tombstones=operation == DELETE, operation=operation))
    return [RawBatch(raw.batch.taking((~operations.is_in(apart)).arg_true()) if parts else raw.batch), *parts]


@dataclass(frozen=True)
class Chunk:
    """A chunk's worth of input. `parse` does the work, in any thread."""

    # Equal for equal input, so that a finished chunk can be reused; None if that cannot be told.
    key: str | None
    records: int
    parse: Callable[[], list[RawBatch]]
    # Tombstones that were only counted.
    skipped: int = 0

    def batches(self) -> list[RawBatch]:
        return [part for raw in self.parse() for part in by_operation(raw)]


# Closing it lets go of the file or connection behind it.
Chunks = Generator[Chunk, None, None]
