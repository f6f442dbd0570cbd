"""Tells the consumer group how far a pipeline has read. That is only for lag monitors."""

import time
from typing import Any

from flow_defs.problems import FlowError
from flow_defs.services import Services
from flow_defs.sources.topics.offsets import TIMEOUT_SECONDS, kafka_system, offsets_in, open_consumer
from flow_defs.spec.pipeline import Pipeline
from flow_defs.storage.kafka import kafka_module


def tell_group(services: Services, pipeline: Pipeline) -> list[str]:
    """Gives warnings."""
    offsets = offsets_in(services.ledger.pipelines.checkpoint(pipeline.name))
    reached = [
        kafka_module().TopicPartition(topic, partition, offset)
        for (topic, partition), offset in offsets.items()
        if topic in pipeline.source.topic_names
    ]
    if not reached:
        return []
    try:
        with open_consumer(services, pipeline) as consumer:
            is_allowed = _commit(consumer, reached)
    except FlowError as error:
        return [f"The consumer group was not told of the new offsets; the next run tells it. {error}"]
    # Only someone who names a group expects it to be kept current.
    group = kafka_system(services, pipeline).options.get("group.id")
    if group and not is_allowed:
        return [f"The consumer group {group} was not told of the new offsets: this user lacks READ on it."]
    return []


def _commit(consumer: Any, reached: list[Any]) -> bool:
    """False if the user has no right to the group."""
    kafka = kafka_module()
    try:
        _wait_for_coordinator(consumer, kafka.TopicPartition(reached[0].topic, reached[0].partition))
        consumer.commit(offsets=reached, asynchronous=False)
    except kafka.KafkaException as error:
        if error.args[0].code() != kafka.KafkaError.GROUP_AUTHORIZATION_FAILED:
            raise
        return False
    return True


def _wait_for_coordinator(consumer: Any, partition: Any) -> None:
    """A commit would wait 45 s for one that is down or refused. A refusal comes only as an event."""
    kafka = kafka_module()
    patience, deadline = 0.25, time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            consumer.committed([partition], timeout=patience)
            return
        except kafka.KafkaException as failure:
            if (event := consumer.poll(0)) is not None and event.error():
                raise kafka.KafkaException(event.error()) from None
            is_waiting = failure.args[0].code() in (kafka.KafkaError._TIMED_OUT, kafka.KafkaError._WAIT_COORD)
            if not is_waiting or time.monotonic() >= deadline:
                raise
        patience = min(2 * patience, TIMEOUT_SECONDS / 4)
