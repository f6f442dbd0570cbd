"""What `flow recover` does when the topics no longer have what the ledger expects."""

from collections.abc import Sequence

from flow_defs.ledger.records import Checkpoint, LoadId
from flow_defs.services import Services
from flow_defs.sources.topics.last_read import end_of_shared_log, verified
from flow_defs.sources.topics.offsets import (
    TIMEOUT_SECONDS,
    PartitionOffsets,
    offsets_in,
    open_consumer,
    read_watermarks,
)
from flow_defs.sources.topics.tombstones import exposed_partitions
from flow_defs.spec.pipeline import Pipeline


def accept_gaps(services: Services, pipeline: Pipeline, holder: LoadId) -> list[str]:
    with open_consumer(services, pipeline) as consumer:
        partitions = read_watermarks(services, pipeline, consumer, holder)
    checkpoint = services.ledger.pipelines.checkpoint(pipeline.name)
    partitions = verified(services, pipeline, partitions, checkpoint)
    lost = [p for p in partitions if p.is_lost]
    resumed = {p.key: end_of_shared_log(services, pipeline, p, checkpoint) if p.is_cut else p.low for p in lost}
    forget_cut_logs(checkpoint, [p for p in lost if p.is_cut])
    done = []
    for p in lost:
        checkpoint["offsets"][p.topic][str(p.partition)] = resumed[p.key]
        checkpoint.get("unread_since", {}).pop(p.label, None)
        done.append(f"{p.label} goes on from offset {resumed[p.key]}, not {p.next}.")
    compacted, _ = exposed_partitions(services, pipeline, partitions, checkpoint)
    for p in compacted:
        del checkpoint["unread_since"][p.label]
        done.append(f"{p.label} goes on without the tombstones that compaction may have removed.")
    # What a table has lost is read from there on.
    floors = checkpoint.setdefault("floors", {})
    starts = [
        offsets_in(load.checkpoint_before)
        for load in services.ledger.loads.awaiting_reload(pipeline.name)
        if load.checkpoint
    ]
    for p in partitions:
        if any(max(start.get(p.key, p.low), floors.get(p.label, 0)) < p.low for start in starts):
            floors[p.label] = p.low
            done.append(f"What a table lacks of {p.label} before offset {p.low} is given up.")
    services.ledger.save_checkpoint(holder, checkpoint)
    return done


def accept_cluster(services: Services, pipeline: Pipeline, holder: LoadId, *, is_same: bool) -> list[str]:
    checkpoint = services.ledger.pipelines.checkpoint(pipeline.name)
    with open_consumer(services, pipeline) as consumer:
        cluster = consumer.list_topics(pipeline.source.topic_names[0], timeout=TIMEOUT_SECONDS).cluster_id
        if checkpoint.get("cluster") in (None, cluster):
            return []
        partitions = read_watermarks(services, pipeline, consumer, only_look=True)
    checkpoint["cluster"] = cluster
    # Even a copy has ids and leader epochs of its own.
    checkpoint.pop("topic_ids", None)
    checkpoint.pop("last_read", None)
    if not is_same:
        checkpoint["offsets"] = {topic: {} for topic in pipeline.source.topic_names}
        for p in partitions:
            checkpoint["offsets"][p.topic][str(p.partition)] = p.low
        checkpoint.pop("unread_since", None)
        _note_cuts(checkpoint, partitions)
    services.ledger.save_checkpoint(holder, checkpoint)
    return [f"The new Kafka cluster is read from {'the same offsets' if is_same else 'its oldest messages'}."]


def forget_cut_logs(checkpoint: Checkpoint, cut: Sequence[PartitionOffsets]) -> None:
    """Takes out of `checkpoint` what was known of these partitions. The caller then sets their offsets."""
    _note_cuts(checkpoint, cut)
    for p in cut:
        checkpoint.get("last_read", {}).pop(p.label, None)
    for topic in {p.topic for p in cut if p.has_same_id is False}:
        del checkpoint["topic_ids"][topic]
        # The new topic may have fewer partitions, and get the others later.
        checkpoint["offsets"][topic] = {}


def _note_cuts(checkpoint: Checkpoint, cut: Sequence[PartitionOffsets]) -> None:
    """Their offsets now mean other messages, so error ids must differ, and earlier ranges cannot be read again."""
    if cut:
        checkpoint["resets"] = checkpoint.get("resets", 0) + 1
        checkpoint["cuts"] = checkpoint.get("cuts", {}) | {p.label: checkpoint["resets"] for p in cut}
        checkpoint["floors"] = checkpoint.get("floors", {}) | {p.label: 0 for p in cut}
