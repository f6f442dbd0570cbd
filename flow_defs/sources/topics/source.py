"""Kafka topics as a source: a load reads a range of offsets from each partition."""

import copy
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import polars as pl

from flow_defs.ledger import tables
from flow_defs.ledger.database import AnyRow
from flow_defs.ledger.loads import LoadId
from flow_defs.records.arrival import Piece, Pieces
from flow_defs.records.batch import LINE, PART
from flow_defs.records.rejects import TIME
from flow_defs.records.stored import Part
from flow_defs.sources.grouping import keeps_parts_apart, read_options
from flow_defs.sources.owed import next_owed, redo
from flow_defs.sources.source import Findings, Selection, Source, Unit
from flow_defs.sources.topics.messages import arrivals
from flow_defs.sources.topics.offsets import TIMEOUT_SECONDS, Standing, lost_messages, offsets_in, open_consumer, survey
from flow_defs.spec.problems import FlowError, OutageError
from flow_defs.storage.kafka import kafka_module
from flow_defs.usercode.runner import UserCode

_MESSAGES_AT_ONCE = 10_000
_MOST_MESSAGES = 200_000
# Only for sharing a load among runners.
_TYPICAL_MESSAGE_BYTES = 200


class TopicSource(Source):
    splits_parts = True

    def select(self, load: LoadId, retried: Selection | None, code: UserCode) -> Selection:
        run = self.run
        known = self.ledger.loads.pipeline(self.name)
        is_first = not (known and known.last_committed)
        resets = run.runtime.reprocess.resets and (is_first or run.may_read_again("the topics"))
        with open_consumer(self.services, run.pipeline) as consumer:
            standings = survey(self.services, run.pipeline, consumer, load)
        position = self.ledger.loads.position(self.name)
        if not resets and (owed := next_owed(self.services, run.pipeline, self._joins)):
            return self._select_owed(self._within_batch(owed), standings, position)
        if resets:
            standings = [replace(standing, next=standing.low) for standing in standings]
            position["resets"] = position.get("resets", 0) + 1
        ends = _shares(standings, run.runtime.batch.max_records)
        if retried and retried.parts:
            same = {(part.source, part.partition): part.end or 0 for part in retried.parts}
            ends = [same.get((s.topic, s.partition), s.next) for s in standings]
        selection = self._ranges(load.number, standings, ends, position)
        selection.lag = sum(s.high - max(s.next, end) for s, end in zip(standings, ends, strict=True))
        selection.effects.settles_all = resets
        if resets and not run.appends:
            selection.effects.reread = self._read_again_since(standings)
        return selection

    def _joins(self, last: AnyRow, row: AnyRow) -> bool:
        end, start = last.position, row.position_before
        follows = end.get("resets") == start.get("resets") and offsets_in(end).items() <= offsets_in(start).items()
        return follows and not self._awaiting_replay & {last.load, row.load}

    @cached_property
    def _awaiting_replay(self) -> set[int]:
        """Loads that are read again alone, so that their records keep their place among those of the same key."""
        errors = self.ledger.rows(tables.errors, self.name) if self._is_keyed else ()
        return {row.load for row in errors}

    @property
    def _is_keyed(self) -> bool:
        return any(self.services.settings.targets[name].key for name in self.run.pipeline.target_names)

    def _within_batch(self, owed: Sequence[AnyRow]) -> Sequence[AnyRow]:
        most = self.run.runtime.batch.max_records
        sizes = (sum(offsets_in(row.position).values()) - sum(offsets_in(row.position_before).values()) for row in owed)
        return owed if most is None else owed[: max(1, bisect_right(list(accumulate(sizes)), most))]

    def _select_owed(self, owed: Sequence[AnyRow], standings: Sequence[Standing], position: Any) -> Selection:
        cuts, floors = position.get("cuts", {}), position.get("floors", {})
        starts: dict[tuple[str, int], int] = {}
        for row in owed:
            starts = offsets_in(row.position_before) | starts
        ends, earlier_cuts = offsets_in(owed[-1].position), owed[-1].position.get("cuts", {})
        uncut = [s for s in standings if cuts.get(s.label) == earlier_cuts.get(s.label)]
        spans = [(s, max(starts.get(s.key, 0), floors.get(s.label, 0)), ends.get(s.key, 0)) for s in uncut]
        ranges = [(replace(s, next=start), end) for s, start, end in spans if end > start]
        if cut := [replace(s, next=end) for s, end in ranges if end > s.high]:
            raise lost_messages(self.name, cut)
        selection = self._ranges(owed[0].load, [s for s, _ in ranges], [end for _, end in ranges], owed[-1].position)
        # With nothing left to read, an empty load settles them.
        selection.parts = selection.parts or [Part(source=standings[0].topic, partition=0, start=0, end=0)]
        if len(uncut) < len(standings):
            selection.notes.append("Partitions that were made anew since then no longer have those messages.")
        return redo(selection, self.run.pipeline, owed)

    def _ranges(self, load: int, starts: Sequence[Standing], ends: Sequence[int], position: Any) -> Selection:
        if lost := [standing for standing in starts if standing.is_lost]:
            raise lost_messages(self.name, lost)
        selection, before, after = Selection(), copy.deepcopy(position), copy.deepcopy(position)
        for s, end in zip(starts, ends, strict=True):
            before["offsets"][s.topic][str(s.partition)] = s.next
            after["offsets"][s.topic][str(s.partition)] = max(s.next, end)
            if end > s.next:
                about = {"load": load, "order": len(selection.parts), "delivery": position.get("resets", 0)}
                size = (end - s.next) * _TYPICAL_MESSAGE_BYTES
                selection.parts.append(
                    Part(source=s.topic, partition=s.partition, start=s.next, end=end, size=size, **about)
                )
        selection.effects.position_before, selection.effects.position = before, after
        return selection

    def _read_again_since(self, standings: Sequence[Standing]) -> dict[str, int]:
        """For each topic, the load from which on every message is still there, so that its errors are found again."""
        since = dict.fromkeys(self.run.pipeline.source.topics, 0)
        for row in self.ledger.loads.committed(self.name):
            starts, ends = offsets_in(row.position_before), offsets_in(row.position)
            for s in standings:
                start, end = starts.get(s.key, 0), ends.get(s.key, 0)
                if start < end and (start < s.low or end > s.high):
                    since[s.topic] = row.load + 1
        return since

    def sample(self, records: int) -> Selection:
        with open_consumer(self.services, self.run.pipeline) as consumer:
            standings = survey(self.services, self.run.pipeline, consumer, only_look=True)
        if not any(s.lag for s in standings) or any(s.is_lost for s in standings):
            standings = [replace(s, next=max(s.low, s.high - records)) for s in standings]
        ranges = zip(standings, _shares(standings, records), strict=True)
        return Selection(
            parts=[
                Part(source=s.topic, partition=s.partition, start=s.next, end=end) for s, end in ranges if end > s.next
            ]
        )

    def read(self, selection: Selection, unit: Unit, code: UserCode, findings: Findings) -> Pieces:
        parts = {index: part for index in unit.parts if (part := selection.parts[index]).end != part.start}
        most_records, most_bytes = self.run.runtime.chunking.limits
        if self.run.runtime.chunking.enabled:
            most_records = min(most_records, _MOST_MESSAGES)
        if not parts:
            return
        timed = len(selection.parts) > 1 and self._is_keyed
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


def _shares(standings: Sequence[Standing], most: int | None) -> list[int]:
    """Where each partition's range ends. A limit is shared evenly, so that a busy partition starves no other."""
    ends = [standing.high for standing in standings]
    if most is not None:
        by_lag = sorted(range(len(standings)), key=lambda index: standings[index].lag)
        for place, index in enumerate(by_lag):
            taken = min(standings[index].lag, most // (len(by_lag) - place))
            ends[index] = standings[index].next + taken
            most -= taken
    return ends
