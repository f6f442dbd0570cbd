"""Signs that a source has changed behind its cursor, so that going on from there would lose records."""

from typing import NamedTuple

from flow_defs.sources.cursor.checkpoint import CursorCheckpoint, Extent
from flow_defs.sources.cursor.ranges import Ranges, has_other_records
from flow_defs.spec.pipeline import Pipeline


class LookBehind(NamedTuple):
    # What the source has at or below the cursor.
    behind: Extent
    # The message for the operator, if it cannot simply be read on.
    doubt: str | None


def look_behind(ranges: Ranges, checkpoint: CursorCheckpoint, origin: str | None, pipeline: Pipeline) -> LookBehind:
    if checkpoint.cursor is None:
        return LookBehind(Extent(0, None), None)
    behind, before = ranges.measure(None, checkpoint.cursor, None), checkpoint.behind
    if checkpoint.origin != origin:
        reason = f"is not the place that {pipeline.name} has read"
    elif behind.records > before.records:
        reason = f"has more records up to the cursor {checkpoint.cursor} than it had when they were loaded"
    elif behind.last is not None and before.last is not None and behind.last != before.last:
        reason = f"no longer ends, up to its cursor, with the record that was loaded at {before.last}"
    elif has_other_records(ranges, checkpoint.witnesses):
        reason = "has other records now under the cursors that were loaded"
    else:
        return LookBehind(behind, None)
    return LookBehind(
        behind,
        f"{pipeline.source.label} {reason}, so records could be missed. Go on with flow recover {pipeline.name} "
        "--replaced same to read on from the cursor, or --replaced other if its records are new and all to be loaded.",
    )
