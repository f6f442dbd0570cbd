"""Fetches ranges of offsets, and knows when each is complete."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from flow_defs.problems import FlowError, OutageError
from flow_defs.services import Services
from flow_defs.sources.topics.offsets import TIMEOUT_SECONDS, PartitionKey, open_consumer
from flow_defs.spec.pipeline import Pipeline
from flow_defs.storage.kafka import kafka_module

MESSAGES_AT_ONCE = 10_000
_SILENCE_SECONDS = 2 * TIMEOUT_SECONDS
_STATISTICS_MILLISECONDS = 2000


class Fetch:
    def __init__(self, services: Services, pipeline: Pipeline, ranges: Mapping[PartitionKey, range]) -> None:
        self._services = services
        self._pipeline = pipeline
        self._unfinished = {key: offsets for key, offsets in ranges.items() if offsets}
        self._fetched_to = {key: offsets.start for key, offsets in ranges.items()}
        self._last_progress = time.monotonic()

    def batches(self, at_once: int) -> Iterator[list[Any]]:
        """They may go past a range's end. The caller tells `reached` how far each batch got."""
        if not self._unfinished:
            return
        message = kafka_module().Message
        with self._assigned() as consumer:
            self._last_progress = time.monotonic()
            while self._unfinished:
                reading = set(self._unfinished)
                batch = consumer.consume(at_once, timeout=0.02)
                events = list(filter(message.error, batch))
                for event in events:
                    self._handle(event)
                if events:
                    batch = [one for one in batch if not one.error()]
                if batch:
                    yield batch
                    self._last_progress = time.monotonic()
                if finished := reading - self._unfinished.keys():
                    consumer.pause([kafka_module().TopicPartition(*key) for key in finished])
                self._require_progress()

    def messages(self) -> Iterator[tuple[PartitionKey, Any]]:
        """One by one, and only those within the ranges."""
        ranges = dict(self._unfinished)
        for batch in self.batches(MESSAGES_AT_ONCE):
            for message in batch:
                key = message.topic(), message.partition()
                self.reached(key, message.offset() + 1)
                if message.offset() in ranges[key]:
                    yield key, message

    def reached(self, key: PartitionKey, offset: int) -> None:
        # Compaction and transactions leave gaps, so the last offset of a range may never come.
        if key in self._unfinished and offset >= self._unfinished[key].stop:
            del self._unfinished[key]

    @contextmanager
    def _assigned(self) -> Iterator[Any]:
        statistics = {"stats_cb": self._note_statistics, "statistics.interval.ms": _STATISTICS_MILLISECONDS}
        starts = [kafka_module().TopicPartition(*key, offsets.start) for key, offsets in self._unfinished.items()]
        with open_consumer(self._services, self._pipeline, statistics) as consumer:
            consumer.assign(starts)
            yield consumer

    def _note_statistics(self, report: str) -> None:
        """The client drops an aborted transaction's messages unseen. Only its statistics show it moving on."""
        topics = json.loads(report)["topics"]
        for topic, partition in self._unfinished:
            offset = topics.get(topic, {}).get("partitions", {}).get(str(partition), {}).get("next_offset", -1)
            if offset > self._fetched_to[topic, partition]:
                self._fetched_to[topic, partition] = offset
                self._last_progress = time.monotonic()

    def _require_progress(self) -> None:
        if self._unfinished and time.monotonic() - self._last_progress > _SILENCE_SECONDS:
            topic, partition = next(iter(self._unfinished))
            raise OutageError(
                f"The Kafka system {self._pipeline.source.system} stopped sending {topic} partition {partition}."
            )

    def _handle(self, event: Any) -> None:
        codes, error = kafka_module().KafkaError, event.error()
        key = event.topic(), event.partition()
        if error.code() == codes._PARTITION_EOF:
            self.reached(key, event.offset())
        elif error.code() in (codes._AUTO_OFFSET_RESET, codes.OFFSET_OUT_OF_RANGE, codes._LOG_TRUNCATION):
            if key in self._unfinished:
                raise FlowError(
                    f"Messages of {event.topic()} partition {event.partition()} were removed while being read. "
                    "The next run names the range."
                )
        elif error.code() == codes.GROUP_AUTHORIZATION_FAILED:
            # The client looks for the group's coordinator unasked. Fetching does not need it.
            return
        elif not error.retriable():
            raise OutageError(f"The Kafka system {self._pipeline.source.system} failed: {error.str()}")
