"""Condenses the ledger's record of old loads from a stream or a table to one for each day."""

from collections.abc import Iterator, Sequence

from flow_defs.ledger.records import LoadId, LoadRecord
from flow_defs.recovery.planner import can_join_loads
from flow_defs.services import Services
from flow_defs.sources.opening import source_of
from flow_defs.spec.maintenance import DAY_SECONDS
from flow_defs.spec.pipeline import Pipeline


def condense_loads(services: Services, pipeline: Pipeline, holder: LoadId, before: float) -> None:
    # Deadlines go by the time of each load.
    if pipeline.expect or not can_join_loads(services, pipeline):
        return
    loads = services.ledger.loads.committed(pipeline.name)
    old = [load for load in loads[:-1] if load.load < before * 1000]
    runs = [run for run in _runs_of_alike(services, pipeline, old, _needed_singly(services, loads)) if len(run) > 1]
    with services.ledger.fenced(holder):
        for run in runs:
            services.ledger.loads.condense(run[0], run[-1])


def _needed_singly(services: Services, loads: Sequence[LoadRecord]) -> set[int]:
    """Those that something else refers to by number, and those that a recovery has marked."""
    if not loads:
        return set()
    errors, pipeline = services.ledger.errors, loads[0].pipeline
    replays = errors.replays(pipeline)
    needed = {group.load for group in errors.groups(pipeline)} | {replay.load for replay in replays}
    needed |= {ruling.load for ruling in errors.rulings(pipeline)}
    needed |= {number for held in (*loads, *replays) for number in (held.via or {}).values()}
    return needed | {load.load for load in loads if load.wiped or load.via or load.lacking or load.checkpoint is None}


def _runs_of_alike(
    services: Services, pipeline: Pipeline, loads: Sequence[LoadRecord], singly: set[int]
) -> Iterator[list[LoadRecord]]:
    source = source_of(services, pipeline)

    def goes_with(last: LoadRecord, load: LoadRecord) -> bool:
        is_same_day = last.load // 1000 // DAY_SECONDS == load.load // 1000 // DAY_SECONDS
        is_own = all(source.checkpoint_key in (one.checkpoint or ()) for one in (last, load))
        are_plain = is_own and singly.isdisjoint((last.load, load.load)) and last.targets == load.targets
        return is_same_day and are_plain and source.can_condense(last, load)

    run: list[LoadRecord] = []
    for load in loads:
        if run and not goes_with(run[-1], load):
            yield run
            run = []
        run.append(load)
    yield run
