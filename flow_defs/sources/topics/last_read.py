"""The last message read from each partition. If its offset now holds another, the log was cut or made anew."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from flow_defs.services import Services
from flow_defs.sources.topics.fetching import Fetch
from flow_defs.sources.topics.offsets import PartitionKey, PartitionOffsets
from flow_defs.spec.pipeline import Pipeline

_FIRST_WINDOW = 4


def verified(
    services: Services, pipeline: Pipeline, standings: Sequence[PartitionOffsets], position: Any
) -> list[PartitionOffsets]:
    """The same standings, with `is_diverged` set on those whose last message read is now another."""
    expected = {s.key: last for s in standings if not s.is_lost and (last := _last_read(position, s))}
    ranges = {s.key: range(max(s.low, expected[s.key]["offset"]), s.next) for s in standings if s.key in expected}
    fetch, diverged = Fetch(services, pipeline, ranges), set()
    # Retention or compaction may have removed that message. Nothing can have put another at or after it.
    for key, message in fetch.messages():
        if _fingerprint(message) != expected[key]:
            diverged.add(key)
            fetch.reached(key, ranges[key].stop)
    return [replace(s, is_diverged=s.key in diverged) for s in standings]


def note_last_read(
    services: Services, pipeline: Pipeline, standings: Sequence[PartitionOffsets], ends: Sequence[int], position: Any
) -> None:
    """Updates `position` for a load that reads each partition up to its end."""
    ranges = {s.key: range(s.next, end) for s, end in zip(standings, ends, strict=True)}
    found = _last_messages(services, pipeline, ranges)
    for s, end in zip(standings, ends, strict=True):
        if last := found.get(s.key) or _last_read(position, s):
            position.setdefault("last_read", {})[s.label] = {"message": last, "next": max(s.next, end)}


def end_of_shared_log(services: Services, pipeline: Pipeline, standing: PartitionOffsets, position: Any) -> int:
    """Where a later leader's messages begin in a log that was cut. Its oldest offset, if that cannot be told."""
    last = _last_read(position, standing)
    if last is None or last["epoch"] is None or not standing.has_same_id:
        return standing.low
    read = range(standing.low, min(standing.next, standing.high))
    for _, message in Fetch(services, pipeline, {standing.key: read}).messages():
        if (message.leader_epoch() or 0) > last["epoch"]:
            return int(message.offset())
    return standing.low


def _last_read(position: Any, standing: PartitionOffsets) -> dict[str, Any] | None:
    noted = position.get("last_read", {}).get(standing.label)
    # It says nothing once the offset has been moved without it, as by an earlier release.
    return noted["message"] if noted and noted["next"] == standing.next else None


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
