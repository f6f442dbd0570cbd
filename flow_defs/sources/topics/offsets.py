"""Where a pipeline stands in its topics. Only offsets are read here, never messages."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from flow_defs.ledger.loads import LoadId
from flow_defs.services import Services
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.problems import FlowError, OutageError, UsageError
from flow_defs.spec.systems import KafkaSystem
from flow_defs.storage.kafka import client_config, kafka_module

TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Standing:
    """One partition: the offsets that the broker has, from `low` up to `high`, and the next one to load."""

    topic: str
    partition: int
    low: int
    high: int
    next: int

    @property
    def key(self) -> tuple[str, int]:
        return self.topic, self.partition

    @property
    def label(self) -> str:
        return f"{self.topic} partition {self.partition}"

    @property
    def lag(self) -> int:
        return max(0, self.high - self.next)

    @property
    def is_lost(self) -> bool:
        return not self.low <= self.next <= self.high


def offsets_in(position: Any) -> dict[tuple[str, int], int]:
    topics = (position or {}).get("offsets", {})
    return {(topic, int(partition)): offset for topic in topics for partition, offset in topics[topic].items()}


def lost_messages(pipeline: str, lost: list[Standing]) -> FlowError:
    ranges = [
        f"{s.label} offsets {s.next} to {s.low - 1} were removed before they were loaded"
        if s.next < s.low
        else f"{s.label} ends at offset {s.high}, but {s.next} was reached: it was cut or made anew"
        for s in lost
    ]
    return FlowError(
        f"{'; '.join(ranges)}. To go on from the oldest message there is: flow recover {pipeline} --accept-gap"
    )


@contextmanager
def open_consumer(services: Services, pipeline: Pipeline) -> Iterator[Any]:
    kafka = kafka_module()
    name = pipeline.source.system or ""
    system = services.settings.systems[name]
    assert isinstance(system, KafkaSystem)
    # librdkafka pauses for a second whenever its queue is full, which would make a backlog crawl.
    tuning = {"group.id": f"flow-defs-{pipeline.name}", "fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": 50}
    guarantees = {
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
        "isolation.level": "read_committed",
        "allow.auto.create.topics": False,
    }
    try:
        consumer = kafka.Consumer(tuning | client_config(system) | guarantees)
    except kafka.KafkaException as error:
        raise UsageError(f"The options of system {name} are not accepted: {error.args[0].str()}") from None
    try:
        yield consumer
    except kafka.KafkaException as error:
        raise OutageError(f"The Kafka system {name} cannot be reached: {error.args[0].str()}") from None
    finally:
        with suppress(kafka.KafkaException):
            consumer.close()


def survey(
    services: Services, pipeline: Pipeline, consumer: Any, holder: LoadId | None = None, *, only_look: bool = False
) -> list[Standing]:
    """A topic's starting offsets are noted when it is first seen, so that nothing after that moment is missed."""
    kafka = kafka_module()
    known = services.ledger.loads.pipeline(pipeline.name) if services.has_ledger else None
    position = (known and known.position) or {}
    offsets = {topic: dict(partitions) for topic, partitions in position.get("offsets", {}).items()}
    standings, cluster = [], position.get("cluster")
    for topic in pipeline.source.topics:
        metadata = consumer.list_topics(topic, timeout=TIMEOUT_SECONDS)
        about, cluster = metadata.topics[topic], cluster or metadata.cluster_id
        if metadata.cluster_id not in (None, cluster) and not only_look:
            raise FlowError(
                f"The system {pipeline.source.system} is not the Kafka cluster that {pipeline.name} has read, so its "
                f"offsets may mean other messages. Go on with flow recover {pipeline.name} --replaced same if the "
                "messages were copied with their offsets, or --replaced other to read it from its oldest message."
            )
        if about.error is not None:
            missing = about.error.code() in (kafka.KafkaError.UNKNOWN_TOPIC_OR_PART, kafka.KafkaError._UNKNOWN_TOPIC)
            reason = "does not exist" if missing else f"cannot be read: {about.error.str()}"
            raise OutageError(f"The topic {topic} in system {pipeline.source.system} {reason}.")
        is_new = topic not in offsets
        for partition in sorted(about.partitions):
            marks = consumer.get_watermark_offsets(kafka.TopicPartition(topic, partition), timeout=TIMEOUT_SECONDS)
            if marks is None:
                raise OutageError(f"The Kafka system {pipeline.source.system} did not give the offsets of {topic}.")
            low, high = marks
            # All of a partition that was added later is new.
            first = 0 if not is_new else high if pipeline.source.start == "latest" else low
            standings.append(
                Standing(topic, partition, low, high, offsets.setdefault(topic, {}).setdefault(str(partition), first))
            )
    seen = position | {"offsets": offsets, "cluster": cluster}
    if seen != position and not only_look:
        services.ledger.loads.move_position(pipeline.name, known and known.position, seen, holder)
    return standings
