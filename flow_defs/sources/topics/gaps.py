"""What `flow recover` does when the topics no longer have what the ledger expects."""

from collections.abc import Sequence
from typing import Any

from flow_defs.ledger.loads import LoadId
from flow_defs.services import Services
from flow_defs.sources.topics.last_read import end_of_shared_log, verified
from flow_defs.sources.topics.offsets import TIMEOUT_SECONDS, PartitionOffsets, offsets_in, open_consumer, survey
from flow_defs.sources.topics.tombstones import exposed_partitions
from flow_defs.spec.pipeline import Pipeline


def accept_gaps(services: Services, pipeline: Pipeline, holder: LoadId) -> list[str]:
    with open_consumer(services, pipeline) as consumer:
        standings = survey(services, pipeline, consumer, holder)
    loads = services.ledger.loads
    position = loads.position(pipeline.name)
    standings = verified(services, pipeline, standings, position)
    lost = [s for s in standings if s.is_lost]
    resumed = {s.key: end_of_shared_log(services, pipeline, s, position) if s.is_cut else s.low for s in lost}
    forget_cut_logs(position, [s for s in lost if s.is_cut])
    done = []
    for s in lost:
        position["offsets"][s.topic][str(s.partition)] = resumed[s.key]
        position.get("unread_since", {}).pop(s.label, None)
        done.append(f"{s.label} goes on from offset {resumed[s.key]}, not {s.next}.")
    compacted, _ = exposed_partitions(services, pipeline, standings, position)
    for s in compacted:
        del position["unread_since"][s.label]
        done.append(f"{s.label} goes on without the tombstones that compaction may have removed.")
    # What a table is owed is read from there on.
    floors = position.setdefault("floors", {})
    starts = [offsets_in(row.position_before) for row in loads.owed(pipeline.name)]
    for s in standings:
        if any(max(start.get(s.key, s.low), floors.get(s.label, 0)) < s.low for start in starts):
            floors[s.label] = s.low
            done.append(f"What a table lacks of {s.label} before offset {s.low} is given up.")
    loads.move_position(pipeline.name, None, position, holder)
    return done


def accept_cluster(services: Services, pipeline: Pipeline, holder: LoadId, *, is_same: bool) -> list[str]:
    position = services.ledger.loads.position(pipeline.name)
    with open_consumer(services, pipeline) as consumer:
        cluster = consumer.list_topics(pipeline.source.topics[0], timeout=TIMEOUT_SECONDS).cluster_id
        if position.get("cluster") in (None, cluster):
            return []
        standings = survey(services, pipeline, consumer, only_look=True)
    position["cluster"] = cluster
    # Even a copy has ids and leader epochs of its own.
    position.pop("topic_ids", None)
    position.pop("last_read", None)
    if not is_same:
        position["offsets"] = {topic: {} for topic in pipeline.source.topics}
        for s in standings:
            position["offsets"][s.topic][str(s.partition)] = s.low
        position.pop("unread_since", None)
        _note_cuts(position, standings)
    services.ledger.loads.move_position(pipeline.name, None, position, holder)
    return [f"The new Kafka cluster is read from {'the same offsets' if is_same else 'its oldest messages'}."]


def forget_cut_logs(position: Any, cut: Sequence[PartitionOffsets]) -> None:
    """Takes out of `position` what was known of these partitions. The caller then sets their offsets."""
    _note_cuts(position, cut)
    for s in cut:
        position.get("last_read", {}).pop(s.label, None)
    for topic in {s.topic for s in cut if s.has_same_id is False}:
        del position["topic_ids"][topic]
        # The new topic may have fewer partitions, and get the others later.
        position["offsets"][topic] = {}


def _note_cuts(position: Any, cut: Sequence[PartitionOffsets]) -> None:
    """Their offsets now mean other messages, so error ids must differ, and earlier ranges cannot be read again."""
    if cut:
        position["resets"] = position.get("resets", 0) + 1
        position["cuts"] = position.get("cuts", {}) | {standing.label: position["resets"] for standing in cut}
        position["floors"] = position.get("floors", {}) | {standing.label: 0 for standing in cut}
