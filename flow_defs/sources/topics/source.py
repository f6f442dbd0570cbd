"""Kafka topics as a source: a load reads a range of offsets from each partition."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import polars as pl

from flow_defs.ledger.loads import LoadId
from flow_defs.records.arrival import Piece, Pieces
from flow_defs.records.batch import LINE, PART
from flow_defs.records.rejects import TIME
from flow_defs.records.stored import Part
from flow_defs.sources.findings import Findings
from flow_defs.sources.grouping import keeps_parts_apart, read_options
from flow_defs.sources.source import Selection, Source, Unit
from flow_defs.sources.topics.messages import arrivals
from flow_defs.sources.topics.offsets import TIMEOUT_SECONDS, open_consumer
from flow_defs.sources.topics.ranges import Ranges
from flow_defs.spec.problems import FlowError, OutageError
from flow_defs.storage.kafka import kafka_module
from flow_defs.usercode.runner import UserCode

_MESSAGES_AT_ONCE = 10_000
_MOST_MESSAGES = 200_000


class TopicSource(Source):
    splits_parts = True

    def select(self, load: LoadId, retried: Selection | None, code: UserCode) -> Selection:
        return Ranges(self.run).select(load, retried)

    def sample(self, records: int) -> Selection:
        return Ranges(self.run).sample(records)

    def read(self, selection: Selection, unit: Unit, code: UserCode, findings: Findings) -> Pieces:
        parts = {index: part for index in unit.parts if (part := selection.parts[index]).end != part.start}
        most_records, most_bytes = self.run.runtime.chunking.limits
        if self.run.runtime.chunking.enabled:
            most_records = min(most_records, _MOST_MESSAGES)
        if not parts:
            return
        timed = len(selection.parts) > 1 and self.run.is_keyed
        gathered: list[pl.DataFrame] = []
        with open_consumer(self.services, self.run.pipeline) as consumer:
            for frame in self._consume(consumer, parts, min(most_records, _MESSAGES_AT_ONCE), timed):
                gathered.append(frame)
                if sum(map(len, gathered)) >= most_records or sum(f.estimated_size() for f in gathered) >= most_bytes:
                    yield from self._pieces(pl.concat(gathered), most_records, most_bytes)
                    gathered = []
        if gathered:
            yield from self._pieces(pl.concat(gathered), most_records, most_bytes)

    def after_load(self) -> list[str]:
        """Tells the consumer group, for lag monitors. Nothing here ever reads that back."""
        offsets = self.ledger.loads.position(self.name).get("offsets", {})
        reached = [
            kafka_module().TopicPartition(topic, int(partition), offset)
            for topic in self.run.pipeline.source.topics
            for partition, offset in offsets.get(topic, {}).items()
        ]
        try:
            with open_consumer(self.services, self.run.pipeline) as consumer:
                # A commit would wait for a broker that is down much longer than this does.
                consumer.list_topics(self.run.pipeline.source.topics[0], timeout=TIMEOUT_SECONDS)
                if reached:
                    consumer.commit(offsets=reached, asynchronous=False)
        except FlowError as error:
            return [f"The consumer group was not told of the new offsets; the next run tells it. {error}"]
        return []

    def _consume(self, consumer: Any, parts: dict[int, Part], at_once: int, timed: bool) -> Iterator[pl.DataFrame]:
        kafka = kafka_module()
        message = kafka.Message
        unfinished = {(part.source, part.partition): index for index, part in parts.items()}
        ranges = pl.DataFrame(
            [(index, part.source, part.partition, part.end) for index, part in parts.items()],
            {PART: pl.Int32, "topic": pl.String, "partition": pl.Int64, "end": pl.Int64},
            orient="row",
        )
        keys = ["partition"] if ranges["topic"].n_unique() == 1 else ["topic", "partition"]
        columns: dict[str, tuple[Callable[[Any], Any], Any]] = {
            "partition": (message.partition, pl.Int64),
            LINE: (message.offset, pl.Int64),
            "value": (message.value, pl.Binary),
        }
        if "topic" in keys:
            columns["topic"] = (message.topic, pl.String)
        if self.run.pipeline.source.key_field:
            columns["key"] = (message.key, pl.Binary)
        if timed:
            columns[TIME] = (lambda one: one.timestamp()[1], pl.Int64)
        consumer.assign([kafka.TopicPartition(part.source, part.partition, part.start) for part in parts.values()])

        def reached(topic: str, partition: int, offset: int) -> None:
            # Compaction and transactions leave gaps, so the last offset of a range may never come.
            index = unfinished.get((topic, partition))
            if index is not None and offset >= (parts[index].end or 0):
                del unfinished[topic, partition]
                consumer.pause([kafka.TopicPartition(topic, partition)])

        last_heard = time.monotonic()
        while unfinished:
            batch = consumer.consume(at_once, timeout=0.02)
            if any(map(message.error, batch)):
                for event in filter(message.error, batch):
                    self._check(event, parts, unfinished)
                events, batch = [m for m in batch if m.error()], [m for m in batch if not m.error()]
            else:
                events = []
            if batch:
                frame = pl.DataFrame(
                    [pl.Series(name, list(map(get, batch)), kind) for name, (get, kind) in columns.items()]
                )
                frame = frame.join(ranges, on=keys, maintain_order="left")
                for topic, partition, last in frame.group_by("topic", "partition").agg(pl.max(LINE)).iter_rows():
                    reached(topic, partition, last + 1)
                yield frame.filter(pl.col(LINE) < pl.col("end")).drop("topic", "partition", "end")
                last_heard = time.monotonic()
            for event in events:
                if event.error().code() == kafka.KafkaError._PARTITION_EOF:
                    reached(event.topic(), event.partition(), event.offset())
            if unfinished and time.monotonic() - last_heard > 2 * TIMEOUT_SECONDS:
                topic, partition = next(iter(unfinished))
                raise OutageError(
                    f"The Kafka system {self.run.pipeline.source.system} stopped sending {topic} partition {partition}."
                )

    def _check(self, event: Any, parts: dict[int, Part], unfinished: dict[tuple[str, int | None], int]) -> None:
        errors, error = kafka_module().KafkaError, event.error()
        if error.code() in (errors._AUTO_OFFSET_RESET, errors.OFFSET_OUT_OF_RANGE):
            if (event.topic(), event.partition()) in unfinished:
                raise FlowError(
                    f"Messages of {event.topic()} partition {event.partition()} were removed while being read. "
                    "The next run names the range."
                )
        elif error.code() != errors._PARTITION_EOF and not error.retriable():
            raise OutageError(f"The Kafka system {self.run.pipeline.source.system} failed: {error.str()}")

    def _pieces(self, messages: pl.DataFrame, most_records: int, most_bytes: int) -> Iterator[Piece]:
        source = self.run.pipeline.source
        if source.tombstones == "skip" and (skipped := messages["value"].null_count()):
            yield Piece(None, 0, list, skipped)
            messages = messages.filter(pl.col("value").is_not_null())
        parse = partial(arrivals, options=read_options(self.run), key_field=source.key_field)
        for group in messages.partition_by(PART) if keeps_parts_apart(self.run) else [messages]:
            fitting = most_bytes * group.height / max(1, group["value"].estimated_size())
            for frame in group.iter_slices(max(1, int(min(most_records, fitting)))) if group.height else ():
                yield Piece(None, frame.height, partial(parse, frame))
