"""From the loads that tables have lost, to the input that awaits a reload."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from flow_defs.ledger.file_state import LOADED_STATES
from flow_defs.ledger.ledger import Ledger
from flow_defs.ledger.records import HeldInput, LoadId, LoadRecord, ReplayRecord


def write_off(ledger: Ledger, pipeline: str, lost: Mapping[int, list[str]]) -> None:
    """`lost` gives, for each load, the targets that do not have its rows."""
    loads = ledger.loads.committed(pipeline)
    written = {record.load: record.targets for record in loads}

    def mark_if_lost(held: HeldInput) -> bool:
        before = held.holders(written[held.load])
        holders = {target: load for target, load in before.items() if target not in lost.get(load, ())}
        if holders == before:
            return False
        if isinstance(held, ReplayRecord) and not holders:
            ledger.inputs.undo_replay(LoadId(pipeline, held.load))
        else:
            ledger.inputs.mark_lost(pipeline, held, holders, before.keys() - holders.keys())
        return True

    for held in (*loads, *ledger.errors.replays(pipeline)):
        mark_if_lost(held)
    # The file list speaks of each file's last delivery, and that comes last.
    is_lost = {delivery.path: mark_if_lost(delivery) for delivery in ledger.deliveries.all(pipeline)}
    loaded = ledger.files.in_states(pipeline, LOADED_STATES)
    ledger.files.save(pipeline, [file.unloaded() for file in loaded if is_lost.get(file.path)])

    for number, targets in lost.items():
        load = LoadId(pipeline, number)
        ledger.loads.set_written(load, [name for name in written.get(number, ()) if name not in targets])
    for target in {target for targets in lost.values() for target in targets}:
        for first, last in _lost_ranges(loads, lost, target):
            ledger.write_log.write_off(pipeline, target, first, last)


def _lost_ranges(loads: Sequence[LoadRecord], lost: Mapping[int, list[str]], target: str) -> Iterator[tuple[int, int]]:
    """The first and last of each run of loads that the target has lost."""
    of_target = (record for record in loads if target in record.targets or target in lost.get(record.load, ()))
    for is_lost, neighbours in groupby(of_target, key=lambda record: target in lost.get(record.load, ())):
        if is_lost:
            run = list(neighbours)
            yield run[0].first_load or run[0].load, run[-1].load
