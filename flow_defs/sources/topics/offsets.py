"""Where a pipeline stands in its topics. Only offsets are read here, never messages."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from flow_defs.ledger.loads import LoadId
from flow_defs.problems import FlowError, OutageError, UsageError
from flow_defs.services import Services
from flow_defs.sources.topics.admin import takes_admin_calls, topic_ids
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


def offsets_in(position: Any) -> dict[PartitionKey, int]:
    topics = (position or {}).get("offsets", {})
    return {(topic, int(partition)): offset for topic in topics for partition, offset in topics[topic].items()}


def lost_messages(pipeline: str, lost: list[PartitionOffsets]) -> FlowError:
    reasons = "; ".join(dict.fromkeys(map(_why_lost, lost)))
    advice = f"To go on from the oldest message there is: flow recover {pipeline} --accept-gap"
    if any(s.is_cut for s in lost):
        advice += (
            " (unless it can tell where the log was cut, an append then repeats what was loaded and is still there)"
        )
    return FlowError(f"{reasons}. {advice}")


def _why_lost(s: PartitionOffsets) -> str:
    if s.has_same_id is False:
        return f"{s.topic} has another topic id: it was made anew"
    if s.is_diverged:
        return f"{s.label} no longer has the message that was read before offset {s.next}: it was cut or made anew"
    if s.next > s.high:
        return f"{s.label} ends at offset {s.high}, but {s.next} was reached: it was cut or made anew"
    return f"{s.label} offsets {s.next} to {s.low - 1} were removed before they were loaded"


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


def survey(
    services: Services, pipeline: Pipeline, consumer: Any, holder: LoadId | None = None, *, only_look: bool = False
) -> list[PartitionOffsets]:
    """A topic's starting offsets are noted when it is first seen, so that nothing after that moment is missed."""
    known = services.ledger.loads.pipeline(pipeline.name) if services.has_ledger else None
    position, looked_at = (known and known.position) or {}, time.time()
    partitions, cluster = [], position.get("cluster")
    for topic in pipeline.source.topics:
        metadata = consumer.list_topics(topic, timeout=TIMEOUT_SECONDS)
        cluster = cluster or metadata.cluster_id
        if metadata.cluster_id not in (None, cluster) and not only_look:
            raise FlowError(
                f"The system {pipeline.source.system} is not the Kafka cluster that {pipeline.name} has read, so its "
                f"offsets may mean other messages. Go on with flow recover {pipeline.name} --replaced same if the "
                "messages were copied with their offsets, or --replaced other to read it from its oldest message."
            )
        partitions += _partitions(pipeline, topic, metadata.topics[topic])
    lows = _watermarks(pipeline, consumer, partitions, kafka_module().OFFSET_BEGINNING)
    highs = _watermarks(pipeline, consumer, partitions, kafka_module().OFFSET_END)
    ids, earlier_ids = {}, position.get("topic_ids", {})
    if takes_admin_calls(metadata):
        ids = topic_ids(kafka_system(services, pipeline), pipeline.source.topics, TIMEOUT_SECONDS)

    offsets = {topic: dict(reached) for topic, reached in position.get("offsets", {}).items()}
    new_topics = set(pipeline.source.topics) - set(offsets)
    standings = []
    for topic, partition in partitions:
        low, high = lows[topic, partition], highs[topic, partition]
        # All of a partition that was added later is new.
        first = 0 if topic not in new_topics else high if pipeline.source.start == "latest" else low
        reached = offsets.setdefault(topic, {}).setdefault(str(partition), first)
        has_same_id = ids[topic] == earlier_ids[topic] if topic in ids and topic in earlier_ids else None
        standings.append(PartitionOffsets(topic, partition, low, high, reached, has_same_id))

    seen = position | {"offsets": offsets, "cluster": cluster}
    if ids:
        seen["topic_ids"] = ids | earlier_ids
    if pipeline.source.tombstones == "delete":
        seen["unread_since"] = _unread_since(position.get("unread_since", {}), standings, looked_at)
    if seen != position and not only_look:
        services.ledger.loads.move_position(pipeline.name, known and known.position, seen, holder)
    return standings


def _partitions(pipeline: Pipeline, topic: str, about: Any) -> list[PartitionKey]:
    if about.error is not None:
        codes = kafka_module().KafkaError
        missing = about.error.code() in (codes.UNKNOWN_TOPIC_OR_SPLIT, codes._UNKNOWN_TOPIC)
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


def _unread_since(noted: Mapping[str, float], standings: Sequence[PartitionOffsets], now: float) -> dict[str, float]:
    """For each partition, a time before which no unread message was written. It bounds the age of tombstones."""
    since = dict(noted)
    for s in standings:
        is_idle = s.lag == 0 and not s.is_lost
        if s.label not in since or (is_idle and now - since[s.label] > _IDLE_NOTE_SECONDS):
            since[s.label] = now
    return since
