"""A pipeline's offsets, and the watermarks of its topics. Only offsets are read here, never messages."""

import copy
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from flow_defs.ledger.records import Checkpoint, LoadId
from flow_defs.problems import FlowError, OutageError, UsageError
from flow_defs.services import Services
from flow_defs.sources.topics.admin import takes_admin_calls, topic_ids
from flow_defs.spec.builtin_sources import TopicsConfig
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.systems import KafkaSystem
from flow_defs.storage.kafka import ConnectionErrors, client_config, kafka_module, masked

TIMEOUT_SECONDS = 10
# How often a look at an idle partition is worth a write to the ledger.
_IDLE_NOTE_SECONDS = 60

PartitionKey = tuple[str, int]


@dataclass(frozen=True)
class PartitionOffsets:
    """One partition: the offsets that the broker has, from `low` up to `high`, and the next one to load."""

    topic: str
    partition: int
    low: int
    high: int
    next: int
    # Whether the topic has the id that it had when it was read; None if either is unknown.
    has_same_id: bool | None = None
    # The last message that was read is now another.
    is_diverged: bool = False

    @property
    def key(self) -> PartitionKey:
        return self.topic, self.partition

    @property
    def label(self) -> str:
        return f"{self.topic} partition {self.partition}"

    @property
    def lag(self) -> int:
        return max(0, self.high - self.next)

    @property
    def is_cut(self) -> bool:
        """Whether offsets that were read now mean other messages, or will."""
        return self.has_same_id is False or self.is_diverged or self.next > self.high

    @property
    def is_lost(self) -> bool:
        return self.is_cut or self.next < self.low


def offsets_in(checkpoint: Checkpoint | None) -> dict[PartitionKey, int]:
    topics = (checkpoint or {}).get("offsets", {})
    return {(topic, int(partition)): offset for topic in topics for partition, offset in topics[topic].items()}


def lost_messages(pipeline: str, lost: list[PartitionOffsets]) -> FlowError:
    reasons = "; ".join(dict.fromkeys(map(_why_lost, lost)))
    advice = f"To go on from the oldest message there is: flow recover {pipeline} --accept-gap"
    if any(p.is_cut for p in lost):
        advice += (
            " (unless it can tell where the log was cut, an append then repeats what was loaded and is still there)"
        )
    return FlowError(f"{reasons}. {advice}")


def _why_lost(p: PartitionOffsets) -> str:
    if p.has_same_id is False:
        return f"{p.topic} has another topic id: it was made anew"
    if p.is_diverged:
        return f"{p.label} no longer has the message that was read before offset {p.next}: it was cut or made anew"
    if p.next > p.high:
        return f"{p.label} ends at offset {p.high}, but {p.next} was reached: it was cut or made anew"
    return f"{p.label} offsets {p.next} to {p.low - 1} were removed before they were loaded"


def kafka_system(services: Services, pipeline: Pipeline) -> KafkaSystem:
    system = services.settings.systems[pipeline.source.system or ""]
    assert isinstance(system, KafkaSystem)
    return system


@contextmanager
def open_consumer(services: Services, pipeline: Pipeline, settings: Mapping[str, Any] | None = None) -> Iterator[Any]:
    kafka = kafka_module()
    name, system = pipeline.source.system, kafka_system(services, pipeline)
    troubles = ConnectionErrors(system)
    # librdkafka pauses for a second whenever its queue is full, which would make a backlog crawl.
    tuning = {"group.id": f"flow-defs-{pipeline.name}", "fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": 50}
    guarantees = {
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
        "isolation.level": "read_committed",
        "allow.auto.create.topics": False,
        "error_cb": troubles,
    }
    try:
        consumer = kafka.Consumer({**tuning, **client_config(system), **guarantees, **(settings or {})})
    except kafka.KafkaException as error:
        reason = masked(system, error.args[0].str())
        raise UsageError(f"The options of system {name} are not accepted: {reason}") from None
    try:
        yield consumer
    except kafka.KafkaException as error:
        # Callbacks run only while the client is polled.
        with suppress(kafka.KafkaException):
            consumer.consume(100, timeout=0.05)
        reason = masked(system, error.args[0].str()) + (f" ({troubles.cause})" if troubles.cause else "")
        raise OutageError(f"The Kafka system {name} cannot be reached: {reason}") from None
    except OutageError as outage:
        if troubles.cause:
            raise OutageError(f"{outage} Its last connection error: {troubles.cause}") from None
        raise
    finally:
        with suppress(kafka.KafkaException):
            consumer.close()


def read_watermarks(
    services: Services, pipeline: Pipeline, consumer: Any, holder: LoadId | None = None, *, only_look: bool = False
) -> list[PartitionOffsets]:
    """A topic's starting offsets are noted when it is first seen, so that nothing after that moment is missed."""
    before = services.ledger.pipelines.get(pipeline.name).checkpoint if services.has_ledger else None
    checkpoint, looked_at = copy.deepcopy(before or {}), time.time()
    keys, has_admin = _list_partitions(pipeline, consumer, checkpoint, allows_other_cluster=only_look)
    lows = _watermarks(pipeline, consumer, keys, kafka_module().OFFSET_BEGINNING)
    highs = _watermarks(pipeline, consumer, keys, kafka_module().OFFSET_END)
    ids = topic_ids(kafka_system(services, pipeline), pipeline.source.topic_names, TIMEOUT_SECONDS) if has_admin else {}
    earlier_ids = checkpoint.get("topic_ids", {})
    _start_new_partitions(pipeline, checkpoint, lows, highs)

    reached, partitions = offsets_in(checkpoint), []
    for key in keys:
        topic = key[0]
        has_same_id = ids[topic] == earlier_ids[topic] if topic in ids and topic in earlier_ids else None
        partitions.append(PartitionOffsets(*key, lows[key], highs[key], reached[key], has_same_id))
    if ids:
        checkpoint["topic_ids"] = ids | earlier_ids
    if pipeline.source.tombstone_key:
        checkpoint["unread_since"] = _unread_since(checkpoint.get("unread_since", {}), partitions, looked_at)
    if only_look or checkpoint == before:
        return partitions
    if holder:
        services.ledger.save_checkpoint(holder, checkpoint)
    else:
        services.ledger.pipelines.set_checkpoint_if_idle(pipeline.name, before, checkpoint)
    return partitions


def _list_partitions(
    pipeline: Pipeline, consumer: Any, checkpoint: Checkpoint, *, allows_other_cluster: bool
) -> tuple[list[PartitionKey], bool]:
    """Also whether the server takes admin calls. Notes the cluster in a checkpoint that has none."""
    keys = []
    for topic in pipeline.source.topic_names:
        metadata = consumer.list_topics(topic, timeout=TIMEOUT_SECONDS)
        checkpoint["cluster"] = checkpoint.get("cluster") or metadata.cluster_id
        if metadata.cluster_id not in (None, checkpoint["cluster"]) and not allows_other_cluster:
            raise FlowError(
                f"The system {pipeline.source.system} is not the Kafka cluster that {pipeline.name} has read, so its "
                f"offsets may mean other messages. Go on with flow recover {pipeline.name} --replaced same if the "
                "messages were copied with their offsets, or --replaced other to read it from its oldest message."
            )
        keys += _partitions(pipeline, topic, metadata.topics[topic])
    return keys, takes_admin_calls(metadata)


def _start_new_partitions(
    pipeline: Pipeline, checkpoint: Checkpoint, lows: Mapping[PartitionKey, int], highs: Mapping[PartitionKey, int]
) -> None:
    assert isinstance(pipeline.source, TopicsConfig)
    starts = highs if pipeline.source.start == "latest" else lows
    offsets = checkpoint.setdefault("offsets", {})
    known_topics = set(offsets)
    for (topic, partition), start in starts.items():
        # All of a partition that was added later is new.
        offsets.setdefault(topic, {}).setdefault(str(partition), 0 if topic in known_topics else start)


def _partitions(pipeline: Pipeline, topic: str, about: Any) -> list[PartitionKey]:
    if about.error is not None:
        codes = kafka_module().KafkaError
        missing = about.error.code() in (codes.UNKNOWN_TOPIC_OR_PART, codes._UNKNOWN_TOPIC)
        reason = "does not exist" if missing else f"cannot be read: {about.error.str()}"
        raise OutageError(f"The topic {topic} in system {pipeline.source.system} {reason}.")
    return [(topic, partition) for partition in sorted(about.partitions)]


def _watermarks(
    pipeline: Pipeline, consumer: Any, partitions: Sequence[PartitionKey], which: int
) -> dict[PartitionKey, int]:
    """In one request to each broker. The protocol asks for either end of a log by a special timestamp."""
    asked = [kafka_module().TopicPartition(topic, partition, which) for topic, partition in partitions]
    answers = consumer.offsets_for_times(asked, timeout=TIMEOUT_SECONDS)
    for answer in answers:
        if answer.error or answer.offset < 0:
            reason = f": {answer.error.str()}" if answer.error else ""
            raise OutageError(
                f"The Kafka system {pipeline.source.system} did not give the offsets of {answer.topic} "
                f"partition {answer.partition}{reason}."
            )
    return {(answer.topic, answer.partition): answer.offset for answer in answers}


def _unread_since(noted: Mapping[str, float], partitions: Sequence[PartitionOffsets], now: float) -> dict[str, float]:
    """For each partition, a time before which no unread message was written. It bounds the age of tombstones."""
    since = dict(noted)
    for p in partitions:
        is_idle = p.lag == 0 and not p.is_lost
        if p.label not in since or (is_idle and now - since[p.label] > _IDLE_NOTE_SECONDS):
            since[p.label] = now
    return since
