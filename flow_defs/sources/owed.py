"""Input that a table has lost. It is read again before anything new."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from flow_defs.ledger.database import AnyRow
from flow_defs.ledger.owed import not_owed
from flow_defs.services import Services
from flow_defs.sources.source import Selection
from flow_defs.spec.pipeline import Pipeline


def go_together(pipeline: Pipeline, first: AnyRow, second: AnyRow) -> bool:
    """Whether two owed units give the same rows in one load as they did before."""
    # An overwrite takes the place of the one before, and a step over the whole load gives one result for each.
    keeps_loads_apart = pipeline.overwrites or any(step.sees_whole_load for step in pipeline.steps)
    is_apart = keeps_loads_apart and first.load != second.load
    return not is_apart and (first.only_in, first.lacking) == (second.only_in, second.lacking)


def redo(selection: Selection, pipeline: Pipeline, units: Sequence[AnyRow]) -> Selection:
    """Makes it a load of these units, for the targets that lack them."""
    selection.skip, selection.is_held = not_owed(units[0], pipeline.target_names), bool(units[0].only_in)
    selection.effects.redone = sorted({unit.load for unit in units})
    selection.notes.append("This was input that a table had lost. Run again for what follows it.")
    return selection


def owed_loads(services: Services, pipeline: Pipeline) -> list[AnyRow]:
    """Offset ranges and increments, but not those from a time when the pipeline had another kind of source."""
    key = "offsets" if pipeline.source.kind == "topics" else "table_id"
    return [row for row in services.ledger.loads.owed(pipeline.name) if key in row.position]


def next_owed(services: Services, pipeline: Pipeline, joins: Callable[[AnyRow, AnyRow], bool]) -> list[AnyRow]:
    """The oldest of them, and as many more as can be read with it in one load."""
    owed = owed_loads(services, pipeline)
    for count, (last, row) in enumerate(pairwise(owed), start=1):
        if not (go_together(pipeline, last, row) and joins(last, row)):
            return owed[:count]
    return owed
