"""The one planner of reloads, for every source. Lost input comes before anything new, and in its first order."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from flow_defs.ledger.records import HeldInput, LoadId
from flow_defs.ledger.updates import FinishReloads
from flow_defs.problems import plural
from flow_defs.recovery.quarantine import stage_quarantined
from flow_defs.services import Services
from flow_defs.sources.opening import lost_corrections
from flow_defs.sources.selection import Selection, Selector
from flow_defs.sources.source import Source
from flow_defs.spec.pipeline import Pipeline

H = TypeVar("H", bound=HeldInput)


def select_input(selector: Selector[H]) -> Selection:
    """The next batch of lost input, for the targets that lack it; then lost corrections; and only then what is new."""
    pipeline = selector.run.pipeline
    if selector.starts_over:
        return selector.select_new()
    batch = _next_batch(can_join_loads(selector.services, pipeline), selector.lost_inputs(), selector.admit)
    if not batch:
        return lost_corrections(selector.context) or selector.select_new()
    selection = selector.select_lost(batch)
    selection.kind, selection.restores = "reload", True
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

    given_up, joins_loads = 0, can_join_loads(source.services, source.pipeline)
    while (batch := _next_batch(joins_loads, source.pending_reloads(), admit)) and source.is_gone(batch):
        with source.ledger.fenced(holder):
            source.ledger.inputs.give_up(source.name, batch)
        given_up += len(batch)
    return [f"Gave up {plural(given_up, 'load')} that a table lacks."] if given_up else []


def _next_batch(joins_loads: bool, lost: Iterable[H], admit: Callable[[Sequence[H], H], bool]) -> list[H]:
    """The oldest lost input, and as much more as one load can take with it."""
    batch: list[H] = []
    for candidate in lost:
        first = batch[0] if batch else candidate
        is_for_the_same_targets = (first.held_by, first.lacking) == (candidate.held_by, candidate.lacking)
        if not (is_for_the_same_targets and (joins_loads or first.load == candidate.load) and admit(batch, candidate)):
            break
        batch.append(candidate)
    return batch


def can_join_loads(services: Services, pipeline: Pipeline) -> bool:
    """Whether the input of several loads gives the same rows in one. A whole-load step gives one result for each."""
    modes = (output.write_mode(services.settings.targets[output.target]) for output in pipeline.outputs)
    return all(mode.joins_loads for mode in modes) and not pipeline.has_whole_load_step
