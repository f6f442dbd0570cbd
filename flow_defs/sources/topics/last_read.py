"""The last message read from each partition. If its offset now holds another, the log was cut or made anew."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from flow_defs.ledger.records import Checkpoint
from flow_defs.services import Services
from flow_defs.sources.topics.fetching import Fetch
from flow_defs.sources.topics.offsets import PartitionKey, PartitionOffsets
from flow_defs.spec.pipeline import Pipeline

_FIRST_WINDOW = 4


def verified(
    services: Services, pipeline: Pipeline, partitions: Sequence[PartitionOffsets], checkpoint: Checkpoint
) -> list[PartitionOffsets]:
    """The same standings, with `is_diverged` set on those whose last message read is now another."""
    expected = {p.key: last for p in partitions if not p.is_lost and (last := _last_read(checkpoint, p))}
    ranges = {p.key: range(max(p.low, expected[p.key]["offset"]), p.next) for p in partitions if p.key in expected}
    fetch, diverged = Fetch(services, pipeline, ranges), set()
    # Retention or compaction may have removed that message. Nothing can have put another at or after it.
    for key, message in fetch.messages():
        if _fingerprint(message) != expected[key]:
            diverged.add(key)
            fetch.reached(key, ranges[key].stop)
    return [replace(p, is_diverged=p.key in diverged) for p in partitions]


def note_last_read(
    services: Services,
    pipeline: Pipeline,
    partitions: Sequence[PartitionOffsets],
    ends: Sequence[int],
    checkpoint: Checkpoint,
) -> None:
    """Updates `checkpoint` for a load that reads each partition up to its end."""
    ranges = {p.key: range(p.next, end) for p, end in zip(partitions, ends, strict=True)}
    found = _last_messages(services, pipeline, ranges)
    for p, end in zip(partitions, ends, strict=True):
        if last := found.get(p.key) or _last_read(checkpoint, p):
            checkpoint.setdefault("last_read", {})[p.label] = {"message": last, "next": max(p.next, end)}


def end_of_shared_log(
    services: Services, pipeline: Pipeline, partition: PartitionOffsets, checkpoint: Checkpoint
) -> int:
    """Where a later leader's messages begin in a log that was cut. Its oldest offset, if that cannot be told."""
    last = _last_read(checkpoint, partition)
    if last is None or last["epoch"] is None or not partition.has_same_id:
        return partition.low
    read = range(partition.low, min(partition.next, partition.high))
    for _, message in Fetch(services, pipeline, {partition.key: read}).messages():
        if (message.leader_epoch() or 0) > last["epoch"]:
            return int(message.offset())
    return partition.low


def _last_read(checkpoint: Checkpoint, partition: PartitionOffsets) -> dict[str, Any] | None:
    noted = checkpoint.get("last_read", {}).get(partition.label)
    # It says nothing once the offset has been moved without it, as by an earlier release.
    return noted["message"] if noted and noted["next"] == partition.next else None


def _last_messages(
    services: Services, pipeline: Pipeline, ranges: Mapping[PartitionKey, range]
) -> dict[PartitionKey, dict[str, Any]]:
    """A range may end in transaction markers or aborted messages, so the search goes back in growing steps."""
    found: dict[PartitionKey, Any] = {}
    window = _FIRST_WINDOW
    while ranges:
        tails = {key: offsets[-window:] for key, offsets in ranges.items()}
        found |= dict(Fetch(services, pipeline, tails).messages())
        ranges = {key: offsets[:-window] for key, offsets in ranges.items() if offsets and key not in found}
        window *= 32
    return {key: _fingerprint(message) for key, message in found.items()}


def _fingerprint(message: Any) -> dict[str, Any]:
    content = repr((message.timestamp()[1], message.key(), message.value()))
    digest = hashlib.sha256(content.encode()).hexdigest()[:16]
    return {"offset": message.offset(), "epoch": message.leader_epoch(), "digest": digest}
