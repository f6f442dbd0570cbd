"""Compaction removes a tombstone after `delete.retention.ms`, and its key then stays in the table for ever."""

import time
from collections.abc import Sequence
from typing import Any

from flow_defs.problems import FlowError, some
from flow_defs.services import Services
from flow_defs.sources.topics.admin import takes_admin_calls, tombstone_lifetimes
from flow_defs.sources.topics.fetching import Fetch
from flow_defs.sources.topics.offsets import TIMEOUT_SECONDS, PartitionOffsets, kafka_system, open_consumer
from flow_defs.spec.pipeline import Pipeline

_KAFKA_DEFAULT_LIFETIME_SECONDS = 24 * 3600


def check_tombstones(
    services: Services, pipeline: Pipeline, standings: Sequence[PartitionOffsets], position: Any
) -> list[str]:
    """Raises if unread tombstones may be gone. Gives a note instead if the topic's settings cannot be read."""
    compacted, unknown = exposed_partitions(services, pipeline, standings, position)
    if compacted:
        raise FlowError(
            f"Compaction may have removed tombstones that were not read: {some([s.label for s in compacted])} went "
            "unread for longer than delete.retention.ms, and offsets are missing. Deleted keys would stay in the "
            f"table. To go on all the same: flow recover {pipeline.name} --accept-gap"
        )
    if not unknown:
        return []
    return [
        f"{some([s.label for s in unknown])} went unread for over a day, and offsets are missing. If the topic is "
        "compacted, deleted keys may stay in the table. Grant DESCRIBE_CONFIGS on it to have that checked."
    ]


def exposed_partitions(
    services: Services, pipeline: Pipeline, standings: Sequence[PartitionOffsets], position: Any
) -> tuple[list[PartitionOffsets], list[PartitionOffsets]]:
    """Those that may have lost tombstones: of compacted topics, and of topics whose settings cannot be read."""
    since = position.get("unread_since", {})
    behind = [s for s in standings if s.lag and s.label in since and not s.is_lost]
    # Before the first load, no table has a key to delete.
    known = services.ledger.loads.pipeline(pipeline.name)
    if pipeline.source.tombstones != "delete" or not behind or not (known and known.last_committed):
        return [], []
    lifetimes = _lifetimes(services, pipeline)
    now = time.time()
    late = [s for s in behind if now - since[s.label] > lifetimes.get(s.topic, _KAFKA_DEFAULT_LIFETIME_SECONDS)]
    exposed = _with_missing_offsets(services, pipeline, late)
    return [s for s in exposed if s.topic in lifetimes], [s for s in exposed if s.topic not in lifetimes]


def note_unread_since(
    pipeline: Pipeline, standings: Sequence[PartitionOffsets], ends: Sequence[int], position: Any, *, restarts: bool
) -> None:
    """Updates `position` for a load that reads each partition up to its end."""
    if pipeline.source.tombstones != "delete":
        return
    since, now = position.setdefault("unread_since", {}), time.time()
    # A limited batch may never catch up. But once it passes an earlier end of the log, the rest came after that.
    earlier_ends = position.setdefault("earlier_ends", {})
    for s, end in zip(standings, ends, strict=True):
        earlier = earlier_ends.get(s.label)
        if restarts or end >= s.high or s.label not in since:
            since[s.label] = now
        elif earlier and end >= earlier["offset"]:
            since[s.label] = max(since[s.label], earlier["time"])
        elif earlier:
            continue
        earlier_ends[s.label] = {"offset": s.high, "time": now}


def _lifetimes(services: Services, pipeline: Pipeline) -> dict[str, float]:
    topics = pipeline.source.topics
    with open_consumer(services, pipeline) as consumer:
        if not takes_admin_calls(consumer.list_topics(topics[0], timeout=TIMEOUT_SECONDS)):
            return {}
        return tombstone_lifetimes(kafka_system(services, pipeline), topics, TIMEOUT_SECONDS)


def _with_missing_offsets(
    services: Services, pipeline: Pipeline, standings: Sequence[PartitionOffsets]
) -> list[PartitionOffsets]:
    """Where every offset still has its message, nothing was removed."""
    ranges = {s.key: range(s.next, s.high) for s in standings}
    expected = {s.key: s.next for s in standings}
    fetch = Fetch(services, pipeline, ranges)
    for key, message in fetch.messages():
        if message.offset() == expected[key]:
            expected[key] += 1
        else:
            fetch.reached(key, ranges[key].stop)
    return [s for s in standings if expected[s.key] < s.high]
