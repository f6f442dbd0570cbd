"""Gives each file of a load its Placement: the one that it had, or a new one by `source.order`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.records import Delivery, LoadId
from flow_defs.records.split import Placement, arrival_position
from flow_defs.sources.files.deliveries import Grouping, Incoming, is_one_delivery
from flow_defs.sources.files.verdicts import FileReading
from flow_defs.sources.run import Run


@dataclass(frozen=True)
class Taken:
    """A file that the load reads."""

    file: FileRecord
    reading: FileReading
    incoming: Incoming


def placements(run: Run, load: LoadId, grouping: Grouping, taken: Sequence[Taken]) -> list[Placement]:
    keys = [_own_key(grouping, item) for item in taken]
    # A delivery stands where its last new part does.
    last_keys: dict[int, str] = {}
    for item, key in zip(taken, keys, strict=True):
        last_keys[id(item.incoming)] = max(key, last_keys.get(id(item.incoming), ""))
    delivery_keys = [last_keys[id(item.incoming)] for item in taken] if grouping.joins_parts else keys
    new_positions = grouping.order.positions(run.services.ledger, load, set(delivery_keys))

    are_one, has_versions = is_one_delivery(run), bool(run.pipeline.source.version_fields)
    found = []
    for item, key, delivery_key in zip(taken, keys, delivery_keys, strict=True):
        delivery = item.incoming.completes or new_positions[delivery_key]
        position = f"{delivery}-{key}" if grouping.joins_parts else delivery
        first_line = item.reading.first_new_line or 1
        if are_one:
            delivery, position, first_line = arrival_position(load.number), f"{arrival_position(load.number)}-{key}", 1
        about: dict[str, Any] = {"fields": grouping.fields[item.file.path], "is_logged": has_versions}
        placement = Placement(delivery=delivery, position=position, first_line=first_line, **about)
        if item.reading.keeps and not item.incoming.is_renewed and not are_one:
            placement = _as_before(run, item.reading, placement).model_copy(update=about)
        _note_replaced(placement, item.reading)
        found.append(placement)
    return found


def _own_key(grouping: Grouping, item: Taken) -> str:
    key = grouping.keys[item.file.path]
    return grouping.order.key_after(key, item.reading.follows) if item.reading.follows else key


def _as_before(run: Run, reading: FileReading, new: Placement) -> Placement:
    """For a file that is read again from its top. Lines that it has gained since get the `new` position."""
    placement = joined(reading.keeps)
    if reading.keeps[0].stated_placement is None and run.pipeline.source.delivery_unit not in ("folder", "run"):
        # 0.1.0 took all the files of a run for one delivery.
        placement.delivery = placement.position
    if not reading.is_same_content:
        return Placement(delivery=placement.delivery, position=placement.position)
    if reading.first_new_line:
        placement.later_positions[reading.first_new_line] = new.position
    return placement


def joined(parts: Sequence[Delivery]) -> Placement:
    """For reading in one go a delivery and those that its file grew by."""
    placement = parts[0].placement
    for later in (part.placement for part in parts[1:]):
        placement.later_positions |= {later.first_line: later.position} | later.later_positions
    return placement


def _note_replaced(placement: Placement, reading: FileReading) -> None:
    """Also what those had replaced: a restore may bring it back, and then a reload has to take it out again."""
    if not reading.replaces:
        return
    positions, paths = set(placement.replaces), set(placement.replaced_paths)
    for delivery in reading.replaces:
        earlier = delivery.placement
        positions.update(earlier.positions, earlier.replaces)
        paths.update(earlier.replaced_paths)
        if delivery.traced and (reading.is_correction or not earlier.is_logged):
            paths.update(delivery.paths)
    placement.replaces, placement.replaced_paths = sorted(positions), sorted(paths)
