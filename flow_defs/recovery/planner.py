"""The one planner of reloads, for every source. Lost input comes before anything new, and in its first order."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from flow_defs.ledger.records import HeldInput, LoadId
from flow_defs.ledger.updates import FinishReloads
from flow_defs.problems import plural
from flow_defs.recovery.quarantine import stage_quarantined
from flow_defs.sources.selection import Selection, Selector
from flow_defs.sources.source import Source
from flow_defs.spec.pipeline import Pipeline

H = TypeVar("H", bound=HeldInput)


def select_input(selector: Selector[H]) -> Selection:
    """The next batch of lost input, for the targets that lack it; or, if there is none, what is new."""
    pipeline = selector.run.pipeline
    batch = _next_batch(pipeline, selector.lost_inputs(), selector.admit)
    if not batch:
        return selector.select_new()
    selection = selector.select_lost(batch)
    selection.kind = "reload"
    selection.write_only_where_lost(batch[0], pipeline.target_names)
    selection.is_held_elsewhere = bool(batch[0].held_by)
    targets = [name for name in pipeline.target_names if name not in selection.skipped_targets]
    selection.updates.append(FinishReloads(inputs=[held.key for held in batch], targets=targets))
    selection.notes.append("This was input that a table had lost. Run again for what follows it.")
    selection.quarantined = stage_quarantined(selector.run, selector.load, selection.splits)
    if selection.quarantined:
        selection.notes.append("Records that it had rejected count as filtered; their error records stand.")
    return selection


def give_up_gone_input(source: Source, holder: LoadId) -> list[str]:
    """For `--accept-gap`: batch after batch, up to the first that can still be read."""

    def admit(batch: Sequence[HeldInput], candidate: HeldInput) -> bool:
        return not batch or source.can_read_together(batch[-1], candidate)

    given_up = 0
    while (batch := _next_batch(source.pipeline, source.pending_reloads(), admit)) and source.is_gone(batch):
        with source.ledger.fenced(holder):
            source.ledger.inputs.give_up(source.name, batch)
        given_up += len(batch)
    return [f"Gave up {plural(given_up, 'load')} that a table lacks."] if given_up else []


def _next_batch(pipeline: Pipeline, lost: Iterable[H], admit: Callable[[Sequence[H], H], bool]) -> list[H]:
    """The oldest lost input, and as much more as one load can take with it."""
    batch: list[H] = []
    for candidate in lost:
        if batch and not _gives_the_same_rows_together(pipeline, batch[0], candidate):
            break
        if not admit(batch, candidate):
            break
        batch.append(candidate)
    return batch


def _gives_the_same_rows_together(pipeline: Pipeline, first: HeldInput, other: HeldInput) -> bool:
    # An overwrite takes the place of the one before, and a step over the whole load gives one result for each.
    if first.load != other.load and (pipeline.overwrites or pipeline.has_whole_load_step):
        return False
    return (first.held_by, first.lacking) == (other.held_by, other.lacking)
