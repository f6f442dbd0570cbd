"""Offset ranges and increments that a table has lost. They are read again before anything new."""

from collections.abc import Callable
from itertools import pairwise

from flow_defs.ledger.database import AnyRow
from flow_defs.services import Services
from flow_defs.spec.pipeline import Pipeline

MORE_OWED = "This was input that a table had lost. Run again for what follows it."


def owed_loads(services: Services, pipeline: Pipeline) -> list[AnyRow]:
    """Without those from a time when the pipeline had another kind of source."""
    key = "offsets" if pipeline.source.kind == "topics" else "table_id"
    return [row for row in services.ledger.loads.owed(pipeline.name) if key in row.position]


def next_owed(services: Services, pipeline: Pipeline, joins: Callable[[AnyRow, AnyRow], bool]) -> list[AnyRow]:
    """The oldest of them, and as many more as can be read with it in one load."""
    owed = owed_loads(services, pipeline)
    for count, (last, row) in enumerate(pairwise(owed), start=1):
        # Each overwrite takes the place of the one before.
        if pipeline.overwrites or row.only_in != last.only_in or not joins(last, row):
            return owed[:count]
    return owed
