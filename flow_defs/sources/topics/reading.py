"""Reads a task's ranges of offsets, in chunks."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from flow_defs.formats.sightings import Sightings
from flow_defs.records.hidden_columns import LINE, SPLIT, TIME
from flow_defs.records.raw_batch import Chunk, Chunks, RawBatch
from flow_defs.sources.grouping import keeps_splits_apart
from flow_defs.sources.source import ReadContext
from flow_defs.sources.topics.fetching import MESSAGES_AT_ONCE, Fetch
from flow_defs.sources.topics.framing import refuse_frames, refuse_frames_in_headers, with_frames_from_headers
from flow_defs.sources.topics.messages import only_damaged, raw_batches
from flow_defs.spec.builtin_sources import TopicsConfig
from flow_defs.storage.kafka import kafka_module

if TYPE_CHECKING:
    from flow_defs.sources.topics.registry import Unframer

_MOST_MESSAGES = 200_000


class MessageReader:
    def __init__(self, context: ReadContext, config: TopicsConfig, unframer: "Unframer | None") -> None:
        self._run = context.run
        self._config = config
        self._options = context.options
        self._unframer = unframer
        # Lost input was accepted when it came, in whatever batches.
        self._sightings = context.findings.sightings if context.selection.kind == "new" else Sightings()
        splits = self._all_splits = context.selection.splits
        self._splits = {
            index: splits[index] for index in context.task.splits if splits[index].end != splits[index].start
        }
        # Between partitions, only their times can tell which message on a key is the last.
        self._needs_times = len(splits) > 1 and self._run.is_keyed
        # A tombstone takes effect at its time.
        self._needs_times |= config.tombstones == "delete" and any(o.effective for o in self._run.pipeline.outputs)
        self._most_records, self._most_bytes = self._run.runtime.chunking.limits
        if self._run.runtime.chunking.enabled:
            self._most_records = min(self._most_records, _MOST_MESSAGES)
            # Most of a change event is dropped before its row is parsed. Avro grows when it is decoded.
            self._most_bytes *= 3 if config.envelope else 1
            self._most_bytes //= 4 if unframer else 1

    def chunks(self) -> Chunks:
        if not self._splits:
            return
        gathered: list[pl.DataFrame] = []
        for frame in self._consume():
            gathered.append(frame)
            size = sum(frame.estimated_size() for frame in gathered)
            if sum(map(len, gathered)) >= self._most_records or size >= self._most_bytes:
                yield from self._cut(pl.concat(gathered))
                gathered = []
        if gathered:
            yield from self._cut(pl.concat(gathered))

    def _consume(self) -> Iterator[pl.DataFrame]:
        ranges = pl.DataFrame(
            [(index, split.source, split.partition, split.end) for index, split in self._splits.items()],
            {SPLIT: pl.Int32, "topic": pl.String, "partition": pl.Int64, "end": pl.Int64},
            orient="row",
        )
        keys = ["partition"] if ranges["topic"].n_unique() == 1 else ["topic", "partition"]
        columns = self._columns(with_topic="topic" in keys)
        offsets = {(s.source, s.partition or 0): range(s.start or 0, s.end or 0) for s in self._splits.values()}
        fetch = Fetch(self._run.services, self._run.pipeline, offsets)
        for batch in fetch.batches(min(self._most_records, MESSAGES_AT_ONCE)):
            frame = pl.DataFrame(
                [pl.Series(name, list(map(get, batch)), kind) for name, (get, kind) in columns.items()]
            )
            if self._unframer:
                frame = with_frames_from_headers(frame, list(map(kafka_module().Message.headers, batch)))
            else:
                refuse_frames_in_headers(batch[0], self._options)
            frame = frame.join(ranges, on=keys, maintain_order="left")
            for topic, partition, last in frame.group_by("topic", "partition").agg(pl.max(LINE)).iter_rows():
                fetch.reached((topic, partition), last + 1)
            yield frame.filter(pl.col(LINE) < pl.col("end")).drop("topic", "partition", "end")

    def _columns(self, *, with_topic: bool) -> dict[str, tuple[Callable[[Any], Any], Any]]:
        """What to take from each message, and its type. Each costs a call for every message."""
        message = kafka_module().Message
        columns: dict[str, tuple[Callable[[Any], Any], Any]] = {
            "partition": (message.partition, pl.Int64),
            LINE: (message.offset, pl.Int64),
            "value": (message.value, pl.Binary),
        }
        if with_topic:
            columns["topic"] = (message.topic, pl.String)
        if self._config.key_field or self._config.envelope:
            columns["key"] = (message.key, pl.Binary)
        if self._needs_times:
            columns[TIME] = (lambda one: one.timestamp()[1], pl.Int64)
        return columns

    def _cut(self, messages: pl.DataFrame) -> Iterator[Chunk]:
        if self._config.tombstones == "skip" and (skipped := messages["value"].null_count()):
            yield Chunk(None, 0, list, skipped)
            messages = messages.filter(pl.col("value").is_not_null())
        if messages.is_empty():
            return
        for group in messages.partition_by(SPLIT) if keeps_splits_apart(self._run.pipeline) else [messages]:
            fitting = self._most_bytes * group.height / max(1, group["value"].estimated_size())
            for frame in group.iter_slices(max(1, int(min(self._most_records, fitting)))):
                yield Chunk(None, frame.height, partial(self._parse, frame))

    def _parse(self, messages: pl.DataFrame) -> list[RawBatch]:
        undecoded = []
        if self._unframer:
            messages, damaged = self._unframer.unframed(messages, self._sightings)
            undecoded = [only_damaged(damaged, self._options)] if damaged.height else []
        else:
            refuse_frames(messages, self._options, self._all_splits)
        return [*undecoded, *raw_batches(messages, self._options, self._config.key_field, self._sightings)]
