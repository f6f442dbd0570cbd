"""Which offsets a load reads from each partition."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from flow_defs.ledger.records import Checkpoint, LoadRecord
from flow_defs.ledger.updates import CloseErrors, DropPendingReloads, MoveCheckpoint
from flow_defs.records.split import Split
from flow_defs.sources.selection import PlanContext, Selection, Selector
from flow_defs.sources.source import Source
from flow_defs.sources.topics.gaps import forget_cut_logs
from flow_defs.sources.topics.last_read import note_last_read, verified
from flow_defs.sources.topics.offsets import (
    PartitionKey,
    PartitionOffsets,
    lost_messages,
    offsets_in,
    open_consumer,
    read_watermarks,
)
from flow_defs.sources.topics.tombstones import check_tombstones, note_unread_since

# Only for sharing a load among runners.
_TYPICAL_MESSAGE_BYTES = 200


class TopicSelector(Selector[LoadRecord]):
    def __init__(self, context: PlanContext, source: Source) -> None:
        super().__init__(context)
        services, pipeline = self.services, self.run.pipeline
        self._source = source
        self._is_first_load = not services.ledger.pipelines.get(pipeline.name).last_committed
        self._resets = self.run.resets and (self._is_first_load or self.run.may_read_again("the topics"))
        with open_consumer(services, pipeline) as consumer:
            partitions = read_watermarks(services, pipeline, consumer, self.load)
        self._checkpoint = services.ledger.pipelines.checkpoint(pipeline.name)
        self._partitions = verified(services, pipeline, partitions, self._checkpoint)
        self._admitted_messages = 0

    def select_new(self) -> Selection:
        pipeline = self.run.pipeline
        partitions = self._rewound() if self._resets else self._partitions
        ends = self._ends(partitions)
        selection = Selection(splits=self._splits(self.load.number, partitions, ends, self._checkpoint))
        selection.lag = sum(p.high - max(p.next, end) for p, end in zip(partitions, ends, strict=True))
        if not selection.splits:
            return selection
        if not self._resets:
            selection.notes += check_tombstones(self.services, pipeline, partitions, self._checkpoint)
        before = self._checkpoint_at(partitions, [p.next for p in partitions])
        after = self._checkpoint_at(partitions, ends)
        note_last_read(self.services, pipeline, partitions, ends, after)
        note_unread_since(pipeline, partitions, ends, after, restarts=self._resets or self._is_first_load)
        selection.updates.append(MoveCheckpoint(before=before, after=after))
        if self._resets:
            selection.updates.append(DropPendingReloads())
        if self._resets and not self.run.appends:
            selection.updates.append(CloseErrors(since=self._first_loads_still_in_the_topics()))
        return selection

    def _rewound(self) -> list[PartitionOffsets]:
        """For a reset, which starts at the oldest messages."""
        forget_cut_logs(self._checkpoint, [p for p in self._partitions if p.is_cut])
        self._checkpoint["resets"] = self._checkpoint.get("resets", 0) + 1
        return [PartitionOffsets(p.topic, p.partition, p.low, p.high, next=p.low) for p in self._partitions]

    def _ends(self, partitions: Sequence[PartitionOffsets]) -> list[int]:
        retried = self.context.retried
        if retried is None or not retried.splits:
            return range_ends(partitions, self.run.runtime.batch.max_records)
        same = {(split.source, split.partition): split.end or 0 for split in retried.splits}
        return [min(same.get(p.key, p.next), p.high) for p in partitions]

    def _checkpoint_at(self, partitions: Sequence[PartitionOffsets], offsets: Sequence[int]) -> Checkpoint:
        checkpoint = copy.deepcopy(self._checkpoint)
        for p, offset in zip(partitions, offsets, strict=True):
            checkpoint["offsets"][p.topic][str(p.partition)] = max(p.next, offset)
        return checkpoint

    def _first_loads_still_in_the_topics(self) -> dict[str, int]:
        """For each topic, the load from which on every message is still there, so that its errors are found again."""
        since = dict.fromkeys(self.run.pipeline.source.topic_names, 0)
        for load in self.services.ledger.loads.committed(self.load.pipeline):
            starts, ends = offsets_in(load.checkpoint_before), offsets_in(load.checkpoint)
            for p in self._partitions:
                start, end = starts.get(p.key, 0), ends.get(p.key, 0)
                if start < end and (start < p.low or end > p.high or p.is_cut):
                    since[p.topic] = load.load + 1
        return since

    def lost_inputs(self) -> list[LoadRecord]:
        return [] if self._resets else self._source.lost_loads()

    def admit(self, batch: Sequence[LoadRecord], candidate: LoadRecord) -> bool:
        ends, starts = offsets_in(candidate.checkpoint), offsets_in(candidate.checkpoint_before)
        self._admitted_messages += sum(ends.values()) - sum(starts.values())
        limit = self.run.runtime.batch.max_records
        has_room = limit is None or self._admitted_messages <= limit
        return not batch or (has_room and self._source.can_read_together(batch[-1], candidate))

    def select_lost(self, batch: Sequence[LoadRecord]) -> Selection:
        then = batch[-1].checkpoint or {}
        cuts_now, cuts_then = self._checkpoint.get("cuts", {}), then.get("cuts", {})
        uncut = [p for p in self._partitions if cuts_now.get(p.label) == cuts_then.get(p.label)]
        partitions, ends = self._lost_ranges(batch, uncut)
        splits = self._splits(batch[0].load, partitions, ends, then)
        # With nothing left to read, an empty load ends their reload.
        selection = Selection(splits=splits or [Split(source=self._partitions[0].topic, partition=0, start=0, end=0)])
        if len(uncut) < len(self._partitions):
            selection.notes.append("Partitions that were made anew since then no longer have those messages.")
        return selection

    def _lost_ranges(
        self, batch: Sequence[LoadRecord], partitions: Sequence[PartitionOffsets]
    ) -> tuple[list[PartitionOffsets], list[int]]:
        """The partitions that these loads read, each with `next` at their start; and where they ended."""
        starts: dict[PartitionKey, int] = {}
        for load in batch:
            starts = offsets_in(load.checkpoint_before) | starts
        ends, floors = offsets_in(batch[-1].checkpoint), self._checkpoint.get("floors", {})
        rewound = [replace(p, next=max(starts.get(p.key, 0), floors.get(p.label, 0))) for p in partitions]
        read = [p for p in rewound if ends.get(p.key, 0) > p.next]
        if shortened := [replace(p, next=ends[p.key]) for p in read if ends[p.key] > p.high]:
            raise lost_messages(self.load.pipeline, shortened)
        return read, [ends[p.key] for p in read]

    def _splits(
        self, load: int, partitions: Sequence[PartitionOffsets], ends: Sequence[int], checkpoint: Checkpoint
    ) -> list[Split]:
        if lost := [p for p in partitions if p.is_lost]:
            raise lost_messages(self.load.pipeline, lost)
        splits = splits_between(partitions, ends)
        for order, split in enumerate(splits):
            split.load, split.order, split.delivery = load, order, checkpoint.get("resets", 0)
        return splits


def splits_between(partitions: Sequence[PartitionOffsets], ends: Sequence[int]) -> list[Split]:
    return [
        Split(
            source=p.topic, partition=p.partition, start=p.next, end=end, size=(end - p.next) * _TYPICAL_MESSAGE_BYTES
        )
        for p, end in zip(partitions, ends, strict=True)
        if end > p.next
    ]


def range_ends(partitions: Sequence[PartitionOffsets], most: int | None) -> list[int]:
    """Where each partition's range ends. A limit is shared evenly, so that a busy partition starves no other."""
    ends = [p.high for p in partitions]
    if most is not None:
        by_lag = sorted(range(len(partitions)), key=lambda index: partitions[index].lag)
        for place, index in enumerate(by_lag):
            taken = min(partitions[index].lag, most // (len(by_lag) - place))
            ends[index] = partitions[index].next + taken
            most -= taken
    return ends
