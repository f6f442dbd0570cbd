"""Kafka topics as a source: a load reads a range of offsets from each partition."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import polars as pl

from flow_defs.ledger.loads import LoadId
from flow_defs.records.batch import LINE, SPLIT
from flow_defs.records.raw_batch import Chunk, Chunks
from flow_defs.records.rejects import TIME
from flow_defs.records.stored import Split
from flow_defs.sources.findings import Findings
from flow_defs.sources.grouping import keeps_splits_apart, read_options
from flow_defs.sources.source import Selection, Source, Task
from flow_defs.sources.topics.fetching import MESSAGES_AT_ONCE, Fetch
from flow_defs.sources.topics.group import tell_group
from flow_defs.sources.topics.messages import raw_batches
from flow_defs.sources.topics.ranges import Ranges
from flow_defs.storage.kafka import kafka_module
from flow_defs.usercode.runner import UserCode

_MOST_MESSAGES = 200_000


class TopicSource(Source):
    splits_splits = True

    def select(self, load: LoadId, retried: Selection | None, code: UserCode) -> Selection:
        return Ranges(self.run).select(load, retried)

    def sample(self, records: int) -> Selection:
        return Ranges(self.run).sample(records)

    def read(self, selection: Selection, task: Task, code: UserCode, findings: Findings) -> Chunks:
        splits = {index: split for index in task.splits if (split := selection.splits[index]).end != split.start}
        most_records, most_bytes = self.run.runtime.chunking.limits
        if self.run.runtime.chunking.enabled:
            most_records = min(most_records, _MOST_MESSAGES)
        if not splits:
            return
        timed = len(selection.splits) > 1 and self.run.is_keyed
        gathered: list[pl.DataFrame] = []
        for frame in self._consume(splits, min(most_records, MESSAGES_AT_ONCE), timed):
            gathered.append(frame)
            if sum(map(len, gathered)) >= most_records or sum(f.estimated_size() for f in gathered) >= most_bytes:
                yield from self._pieces(pl.concat(gathered), most_records, most_bytes)
                gathered = []
        if gathered:
            yield from self._pieces(pl.concat(gathered), most_records, most_bytes)

    def after_load(self) -> list[str]:
        return tell_group(self.services, self.run.pipeline)

    def _consume(self, splits: dict[int, Split], at_once: int, timed: bool) -> Iterator[pl.DataFrame]:
        message = kafka_module().Message
        ranges = pl.DataFrame(
            [(index, split.source, split.partition, split.end) for index, split in splits.items()],
            {SPLIT: pl.Int32, "topic": pl.String, "partition": pl.Int64, "end": pl.Int64},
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
        offsets = {(p.source, p.partition or 0): range(p.start or 0, p.end or 0) for p in splits.values()}
        fetch = Fetch(self.services, self.run.pipeline, offsets)
        for batch in fetch.batches(at_once):
            frame = pl.DataFrame(
                [pl.Series(name, list(map(get, batch)), kind) for name, (get, kind) in columns.items()]
            )
            frame = frame.join(ranges, on=keys, maintain_order="left")
            for topic, partition, last in frame.group_by("topic", "partition").agg(pl.max(LINE)).iter_rows():
                fetch.reached((topic, partition), last + 1)
            yield frame.filter(pl.col(LINE) < pl.col("end")).drop("topic", "partition", "end")

    def _pieces(self, messages: pl.DataFrame, most_records: int, most_bytes: int) -> Iterator[Chunk]:
        source = self.run.pipeline.source
        if source.tombstones == "skip" and (skipped := messages["value"].null_count()):
            yield Chunk(None, 0, list, skipped)
            messages = messages.filter(pl.col("value").is_not_null())
        parse = partial(raw_batches, options=read_options(self.run), key_field=source.key_field)
        for group in messages.partition_by(SPLIT) if keeps_splits_apart(self.run) else [messages]:
            fitting = most_bytes * group.height / max(1, group["value"].estimated_size())
            for frame in group.iter_slices(max(1, int(min(most_records, fitting)))) if group.height else ():
                yield Chunk(None, frame.height, partial(parse, frame))
