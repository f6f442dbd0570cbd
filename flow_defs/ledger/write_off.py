"""From the loads that tables have lost, to the input that awaits a reload."""

from collections.abc import Mapping

from flow_defs.ledger.file_state import LOADED_STATES
from flow_defs.ledger.ledger import Ledger
from flow_defs.ledger.records import HeldInput, LoadId, ReplayRecord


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
        ledger.write_log.forget(load, targets)
