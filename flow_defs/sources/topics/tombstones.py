"""Compaction removes a tombstone after `delete.retention.ms`, and its key then stays in the table for ever."""

import time
from collections.abc import Sequence

from flow_defs.ledger.records import Checkpoint
from flow_defs.problems import FlowError, some
from flow_defs.services import Services
from flow_defs.sources.topics.admin import takes_admin_calls, tombstone_lifetimes
from flow_defs.sources.topics.fetching import Fetch
from flow_defs.sources.topics.offsets import TIMEOUT_SECONDS, PartitionOffsets, kafka_system, open_consumer
from flow_defs.spec.pipeline import Pipeline

_KAFKA_DEFAULT_LIFETIME_SECONDS = 24 * 3600


def check_tombstones(
    services: Services, pipeline: Pipeline, partitions: Sequence[PartitionOffsets], checkpoint: Checkpoint
) -> list[str]:
    """Raises if unread tombstones may be gone. Gives a note instead if the topic's settings cannot be read."""
    compacted, unknown = exposed_partitions(services, pipeline, partitions, checkpoint)
    if compacted:
        raise FlowError(
            f"Compaction may have removed tombstones that were not read: {some([p.label for p in compacted])} went "
            "unread for longer than delete.retention.ms, and offsets are missing. Deleted keys would stay in the "
            f"table. To go on all the same: flow recover {pipeline.name} --accept-gap"
        )
    if not unknown:
        return []
    return [
        f"{some([p.label for p in unknown])} went unread for over a day, and offsets are missing. If the topic is "
        "compacted, deleted keys may stay in the table. Grant DESCRIBE_CONFIGS on it to have that checked."
    ]


def exposed_partitions(
    services: Services, pipeline: Pipeline, partitions: Sequence[PartitionOffsets], checkpoint: Checkpoint
) -> tuple[list[PartitionOffsets], list[PartitionOffsets]]:
    """Those that may have lost tombstones: of compacted topics, and of topics whose settings cannot be read."""
    since = checkpoint.get("unread_since", {})
    behind = [p for p in partitions if p.lag and p.label in since and not p.is_lost]
    # Before the first load, no table has a key to delete.
    if not (pipeline.source.tombstone_key and behind and services.ledger.pipelines.get(pipeline.name).last_committed):
        return [], []
    lifetimes = _lifetimes(services, pipeline)
    now = time.time()
    late = [p for p in behind if now - since[p.label] > lifetimes.get(p.topic, _KAFKA_DEFAULT_LIFETIME_SECONDS)]
    exposed = _with_missing_offsets(services, pipeline, late)
    return [p for p in exposed if p.topic in lifetimes], [p for p in exposed if p.topic not in lifetimes]


def note_unread_since(
    pipeline: Pipeline,
    partitions: Sequence[PartitionOffsets],
    ends: Sequence[int],
    checkpoint: Checkpoint,
    *,
    restarts: bool,
) -> None:
    """Updates `checkpoint` for a load that reads each partition up to its end."""
    if not pipeline.source.tombstone_key:
        return
    since, now = checkpoint.setdefault("unread_since", {}), time.time()
    # A limited batch may never catch up. But once it passes an earlier end of the log, the rest came after that.
    earlier_ends = checkpoint.setdefault("earlier_ends", {})
    for p, end in zip(partitions, ends, strict=True):
        earlier = earlier_ends.get(p.label)
        if restarts or end >= p.high or p.label not in since:
            since[p.label] = now
        elif earlier and end >= earlier["offset"]:
            since[p.label] = max(since[p.label], earlier["time"])
        elif earlier:
            continue
        earlier_ends[p.label] = {"offset": p.high, "time": now}


def _lifetimes(services: Services, pipeline: Pipeline) -> dict[str, float]:
    topics = pipeline.source.topic_names
    with open_consumer(services, pipeline) as consumer:
        if not takes_admin_calls(consumer.list_topics(topics[0], timeout=TIMEOUT_SECONDS)):
            return {}
        return tombstone_lifetimes(kafka_system(services, pipeline), topics, TIMEOUT_SECONDS)


def _with_missing_offsets(
    services: Services, pipeline: Pipeline, partitions: Sequence[PartitionOffsets]
) -> list[PartitionOffsets]:
    """Where every offset still has its message, nothing was removed."""
    ranges = {p.key: range(p.next, p.high) for p in partitions}
    expected = {p.key: p.next for p in partitions}
    fetch = Fetch(services, pipeline, ranges)
    for key, message in fetch.messages():
        if message.offset() == expected[key]:
            expected[key] += 1
        else:
            fetch.reached(key, ranges[key].stop)
    return [p for p in partitions if expected[p.key] < p.high]
