"""Chooses the ranges of cursors that one load reads."""

from collections.abc import Sequence

from flow_defs.ledger.records import LoadRecord
from flow_defs.ledger.updates import CloseErrors, DropPendingReloads, MoveCheckpoint
from flow_defs.problems import FlowError, plural, some
from flow_defs.records.split import Split
from flow_defs.sources.cursor.checkpoint import CursorCheckpoint, Extent
from flow_defs.sources.cursor.doubt import look_behind
from flow_defs.sources.cursor.ranges import Ranges, witnesses_up_to
from flow_defs.sources.selection import PlanContext, Selection, Selector
from flow_defs.sources.source import Source


class CursorSelector(Selector[LoadRecord]):
    def __init__(self, context: PlanContext, source: Source, ranges: Ranges) -> None:
        super().__init__(context)
        self._source = source
        self._ranges = ranges
        self._label = source.pipeline.source.label
        self._checkpoint = CursorCheckpoint.of(source.ledger.pipelines.checkpoint(source.name))
        self._resets = self.run.resets and (self._checkpoint.cursor is None or self.run.may_read_again(self._label))
        if self._resets:
            self._checkpoint = self._checkpoint.restarted()
        look = look_behind(ranges, self._checkpoint, source.origin(), source.pipeline)
        if look.doubt:
            raise FlowError(look.doubt)
        if look.behind != self._checkpoint.behind:
            # Records were deleted. Without this note, as many could later come behind the cursor unnoticed.
            self._checkpoint.behind = look.behind
            source.ledger.save_checkpoint(self.load, self._checkpoint.as_json())
        self._admitted_records = 0

    def select_new(self) -> Selection:
        before = self._checkpoint
        new = self._ranges.measure(before.cursor, None, self.run.runtime.batch.max_records)
        if new.last is None and not self.run.wipes:
            return Selection()
        after = before.model_copy(update={"cursor": new.last, "origin": self._source.origin(), "records": new.records})
        after.behind = Extent(before.behind.records + new.records, new.last)
        after.witnesses = witnesses_up_to(self._ranges, new.last)
        selection = Selection(splits=[self._split(self.load.number, before, after, new.records)])
        selection.updates.append(MoveCheckpoint(before=before.as_json(), after=after.as_json()))
        if self._resets:
            selection.updates.append(DropPendingReloads())
        if self._resets and not self.run.appends:
            selection.updates.append(CloseErrors(since={self._label: self._first_load_still_whole()}))
        return selection

    def _first_load_still_whole(self) -> int:
        """From that load on, the source has every record, so that a reset finds the bad ones again."""
        ledger, since = self.services.ledger, 0
        with_errors = {group.load for group in ledger.errors.groups(self.load.pipeline)}
        for load in ledger.loads.committed(self.load.pipeline):
            if load.load in with_errors and self._records_left(load) < CursorCheckpoint.of(load.checkpoint).records:
                since = load.load + 1
        return since

    def lost_inputs(self) -> list[LoadRecord]:
        return [] if self._resets else self._source.lost_loads()

    def admit(self, batch: Sequence[LoadRecord], candidate: LoadRecord) -> bool:
        checkpoint, limit = CursorCheckpoint.of(candidate.checkpoint), self.run.runtime.batch.max_records
        self._admitted_records += checkpoint.records
        if not batch:
            return True
        # After a restart the same records come again, and one load would take them for repeats.
        is_same_pass = CursorCheckpoint.of(batch[0].checkpoint).restarts == checkpoint.restarts
        return is_same_pass and (limit is None or self._admitted_records <= limit)

    def select_lost(self, batch: Sequence[LoadRecord]) -> Selection:
        selection = Selection(
            notes=[f"Records come back as {self._label} has them now, also if they have changed since."]
        )
        for load in batch:
            before, after = CursorCheckpoint.of(load.checkpoint_before), CursorCheckpoint.of(load.checkpoint)
            left = self._records_left(load)
            if left != after.records and load.load > self._checkpoint.gaps_accepted_to:
                raise FlowError(
                    f"{self._label} has {plural(left, 'record')} where the load that {some(load.lacking or ())} lost "
                    f"had {after.records:,}. To take those that it has: flow recover {self.load.pipeline} --accept-gap"
                )
            selection.splits.append(self._split(load.load, before, after, left))
        return selection

    def _records_left(self, load: LoadRecord) -> int:
        """How many records the source has now in the range that this load read."""
        before, after = CursorCheckpoint.of(load.checkpoint_before), CursorCheckpoint.of(load.checkpoint)
        if after.cursor is None or after.restarts < self._checkpoint.replaced_at:
            return 0
        return self._ranges.measure(before.cursor, after.cursor, None).records

    def _split(self, load: int, before: CursorCheckpoint, after: CursorCheckpoint, records: int) -> Split:
        return Split(
            source=self._label,
            load=load,
            start=before.cursor,
            end=after.cursor,
            records=records,
            delivery=after.restarts,
        )
