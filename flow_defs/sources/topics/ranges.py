"""Which offsets a load reads from each partition."""

import copy
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from flow_defs.ledger import tables
from flow_defs.ledger.database import AnyRow
from flow_defs.ledger.loads import LoadId
from flow_defs.records.stored import Split
from flow_defs.sources.owed import next_owed, redo
from flow_defs.sources.source import Run, Selection
from flow_defs.sources.topics.gaps import forget_cut_logs
from flow_defs.sources.topics.last_read import note_last_read, verified
from flow_defs.sources.topics.offsets import PartitionOffsets, lost_messages, offsets_in, open_consumer, survey
from flow_defs.sources.topics.tombstones import check_tombstones, note_unread_since

# Only for sharing a load among runners.
_TYPICAL_MESSAGE_BYTES = 200


class Ranges:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._services = run.services
        self._name = run.pipeline.name

    def select(self, load: LoadId, retried: Selection | None) -> Selection:
        run = self._run
        known = self._services.ledger.loads.pipeline(self._name)
        is_first = not (known and known.last_committed)
        resets = run.runtime.reprocess.resets and (is_first or run.may_read_again("the topics"))
        with open_consumer(self._services, run.pipeline) as consumer:
            standings = survey(self._services, run.pipeline, consumer, load)
        position = self._services.ledger.loads.position(self._name)
        standings = verified(self._services, run.pipeline, standings, position)
        if not resets and (owed := next_owed(self._services, run.pipeline, self._joins)):
            return self._select_owed(self._within_batch(owed), standings, position)
        found = standings
        if resets:
            forget_cut_logs(position, [s for s in standings if s.is_cut])
            standings = [PartitionOffsets(s.topic, s.partition, s.low, s.high, next=s.low) for s in standings]
            position["resets"] = position.get("resets", 0) + 1
        ends = _shares(standings, run.runtime.batch.max_records)
        if retried and retried.splits:
            same = {(split.source, split.partition): split.end or 0 for split in retried.splits}
            ends = [min(same.get(s.key, s.next), s.high) for s in standings]
        selection = self._ranges(load.number, standings, ends, position)
        if selection.splits:
            selection.notes += [] if resets else check_tombstones(self._services, run.pipeline, standings, position)
            after = selection.effects.position
            note_last_read(self._services, run.pipeline, standings, ends, after)
            note_unread_since(run.pipeline, standings, ends, after, restarts=resets or is_first)
        selection.lag = sum(s.high - max(s.next, end) for s, end in zip(standings, ends, strict=True))
        selection.effects.settles_all = resets
        if resets and not run.appends:
            selection.effects.reread = self._read_again_since(found)
        return selection

    def _joins(self, last: AnyRow, row: AnyRow) -> bool:
        end, start = last.position, row.position_before
        follows = end.get("resets") == start.get("resets") and offsets_in(end).items() <= offsets_in(start).items()
        return follows and not self._awaiting_replay & {last.load, row.load}

    @cached_property
    def _awaiting_replay(self) -> set[int]:
        """Loads that are read again alone, so that their records keep their place among those of the same key."""
        errors = self._services.ledger.rows(tables.errors, self._name) if self._run.is_keyed else ()
        return {row.load for row in errors}

    def _within_batch(self, owed: Sequence[AnyRow]) -> Sequence[AnyRow]:
        most = self._run.runtime.batch.max_records
        sizes = (sum(offsets_in(row.position).values()) - sum(offsets_in(row.position_before).values()) for row in owed)
        return owed if most is None else owed[: max(1, bisect_right(list(accumulate(sizes)), most))]

    def _select_owed(self, owed: Sequence[AnyRow], standings: Sequence[PartitionOffsets], position: Any) -> Selection:
        cuts, floors = position.get("cuts", {}), position.get("floors", {})
        starts: dict[tuple[str, int], int] = {}
        for row in owed:
            starts = offsets_in(row.position_before) | starts
        ends, earlier_cuts = offsets_in(owed[-1].position), owed[-1].position.get("cuts", {})
        uncut = [s for s in standings if cuts.get(s.label) == earlier_cuts.get(s.label)]
        spans = [(s, max(starts.get(s.key, 0), floors.get(s.label, 0)), ends.get(s.key, 0)) for s in uncut]
        ranges = [(replace(s, next=start), end) for s, start, end in spans if end > start]
        if cut := [replace(s, next=end) for s, end in ranges if end > s.high]:
            raise lost_messages(self._name, cut)
        selection = self._ranges(owed[0].load, [s for s, _ in ranges], [end for _, end in ranges], owed[-1].position)
        # With nothing left to read, an empty load settles them.
        selection.splits = selection.splits or [Split(source=standings[0].topic, partition=0, start=0, end=0)]
        if len(uncut) < len(standings):
            selection.notes.append("Partitions that were made anew since then no longer have those messages.")
        return redo(selection, self._run.pipeline, owed)

    def _ranges(self, load: int, starts: Sequence[PartitionOffsets], ends: Sequence[int], position: Any) -> Selection:
        if lost := [standing for standing in starts if standing.is_lost]:
            raise lost_messages(self._name, lost)
        selection, before, after = Selection(), copy.deepcopy(position), copy.deepcopy(position)
        for s, end in zip(starts, ends, strict=True):
            before["offsets"][s.topic][str(s.partition)] = s.next
            after["offsets"][s.topic][str(s.partition)] = max(s.next, end)
            if end > s.next:
                about = {"load": load, "order": len(selection.splits), "delivery": position.get("resets", 0)}
                size = (end - s.next) * _TYPICAL_MESSAGE_BYTES
                selection.splits.append(
                    Split(source=s.topic, partition=s.partition, start=s.next, end=end, size=size, **about)
                )
        selection.effects.position_before, selection.effects.position = before, after
        return selection

    def _read_again_since(self, standings: Sequence[PartitionOffsets]) -> dict[str, int]:
        """For each topic, the load from which on every message is still there, so that its errors are found again."""
        since = dict.fromkeys(self._run.pipeline.source.topics, 0)
        for row in self._services.ledger.loads.committed(self._name):
            starts, ends = offsets_in(row.position_before), offsets_in(row.position)
            for s in standings:
                start, end = starts.get(s.key, 0), ends.get(s.key, 0)
                if start < end and (start < s.low or end > s.high or s.is_cut):
                    since[s.topic] = row.load + 1
        return since

    def sample(self, records: int) -> Selection:
        with open_consumer(self._services, self._run.pipeline) as consumer:
            standings = survey(self._services, self._run.pipeline, consumer, only_look=True)
        if not any(s.lag for s in standings) or any(s.is_lost for s in standings):
            standings = [replace(s, next=max(s.low, s.high - records)) for s in standings]
        ranges = zip(standings, _shares(standings, records), strict=True)
        return Selection(
            splits=[
                Split(source=s.topic, partition=s.partition, start=s.next, end=end) for s, end in ranges if end > s.next
            ]
        )


def _shares(standings: Sequence[PartitionOffsets], most: int | None) -> list[int]:
    """Where each partition's range ends. A limit is shared evenly, so that a busy partition starves no other."""
    ends = [standing.high for standing in standings]
    if most is not None:
        by_lag = sorted(range(len(standings)), key=lambda index: standings[index].lag)
        for place, index in enumerate(by_lag):
            taken = min(standings[index].lag, most // (len(by_lag) - place))
            ends[index] = standings[index].next + taken
            most -= taken
    return ends
