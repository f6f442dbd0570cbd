"""A source that is read by a cursor. A subclass only measures and reads ranges; all else is done here."""

import io
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from flow_defs.formats.records import DamagedRecord, chunks_of_records
from flow_defs.ledger.records import LoadId, LoadRecord
from flow_defs.ledger.updates import CloseErrors, DropPendingReloads, MoveCheckpoint
from flow_defs.problems import FlowError, plural, some
from flow_defs.records.batch import FileChunk
from flow_defs.records.raw_batch import Chunks
from flow_defs.records.split import Split
from flow_defs.sources.cursor.checkpoint import CursorCheckpoint, Extent
from flow_defs.sources.grouping import grouped
from flow_defs.sources.run import Run
from flow_defs.sources.selection import PlanContext, Selection, Selector
from flow_defs.sources.source import ReadContext, RecoveryOptions, Source, SourceStatus


class CursorSource(Source):
    """A record's cursor is unique, is never used again, and stands in for its line.

    A range has the records with `after` < cursor <= `until`.
    """

    checkpoint_key = "cursor"

    @abstractmethod
    def measure(self, after: int | None, until: int | None, limit: int | None) -> Extent:
        """Of the first `limit` records in the range. None means no bound."""

    @abstractmethod
    def records(self, after: int | None, until: int) -> Iterable[tuple[int, Mapping[str, Any] | DamagedRecord]]:
        """Each with its cursor, in their order."""

    def selector(self, context: PlanContext) -> Selector[LoadRecord]:
        return _CursorSelector(context, self)

    def read(self, context: ReadContext) -> Chunks:
        for chunk in grouped(context.run, self._file_chunks(context), context.options):
            # A record may have changed since an interrupted load staged it, so no chunk is reused.
            yield replace(chunk, key=None)

    def _file_chunks(self, context: ReadContext) -> Iterator[tuple[str, FileChunk]]:
        for index in context.task.splits:
            split = context.selection.splits[index]
            with context.findings.reading(split.source, index, io.BytesIO) as file:
                records = () if split.end is None else self.records(split.start, split.end)
                yield from (("", chunk) for chunk in chunks_of_records(records, file, context.options))

    def checkpoint(self) -> CursorCheckpoint:
        return CursorCheckpoint.of(self.ledger.pipelines.checkpoint(self.name) if self.services.has_ledger else None)

    def poll(self, deadline: float) -> SourceStatus:
        checkpoint = self.checkpoint()
        has_new_records = self.measure(checkpoint.cursor, None, 1).records > 0
        # A run that is launched in doubt fails, and so tells the operator.
        is_due = has_new_records or self.is_reload_due() or self.doubt(checkpoint)[0] is not None
        summary = f"{self.pipeline.source.label} has {'new' if has_new_records else 'no new'} records."
        return SourceStatus(is_due, summary, None if checkpoint.cursor is None else {"cursor": checkpoint.cursor})

    def sample(self, run: Run, records: int) -> Selection:
        """What a run would take; or, if all is loaded, the first records."""
        for after in (self.checkpoint().cursor, None):
            if (end := self.measure(after, None, records).last) is not None:
                return Selection(splits=[Split(source=self.pipeline.source.label, start=after, end=end)])
        return Selection()

    def doubt(self, checkpoint: CursorCheckpoint) -> tuple[str | None, Extent]:
        """Why going on from the cursor might lose records, if so; and what the source has at or below it."""
        if checkpoint.cursor is None:
            return None, Extent(0, None)
        behind, before = self.measure(None, checkpoint.cursor, None), checkpoint.behind
        if checkpoint.origin != self.origin():
            return f"is not the place that {self.name} has read", behind
        if behind.records > before.records:
            return f"has more records up to the cursor {checkpoint.cursor} than it had when they were loaded", behind
        if behind.last is not None and before.last is not None and behind.last < before.last:
            return f"no longer has the last record that was loaded, at the cursor {before.last}", behind
        return None, behind

    def relocate(self, holder: LoadId, options: RecoveryOptions) -> list[str]:
        checkpoint, label, done = self.checkpoint(), self.pipeline.source.label, []
        doubt, behind = self.doubt(checkpoint) if options.replaced else (None, checkpoint.behind)
        if doubt and options.replaced == "same":
            checkpoint.origin, checkpoint.behind = self.origin(), behind
            done.append(f"{label} is read on from the cursor {checkpoint.cursor}.")
        elif doubt and options.replaced == "other":
            checkpoint = checkpoint.restarted()
            checkpoint.replaced_at = checkpoint.restarts
            done.append(f"{label} is read from its first record.")
        if options.accept_gap and (lost := self.lost_loads()):
            checkpoint.gaps_accepted_to = lost[-1].load
            done.append(f"What a table lacks is read again as far as {label} still has it.")
        if done:
            with self.ledger.fenced(holder):
                self.ledger.pipelines.set_checkpoint(self.name, checkpoint.as_json())
        return done

    def rejected_in_split(self) -> str:
        in_range = "(p.start IS NULL OR e.place > p.start) AND e.place <= p.end"
        is_same_record = f"{in_range} AND e.part_delivery >= {self.checkpoint().replaced_at}"
        return f"CASE WHEN e.derived > 0 THEN {super().rejected_in_split()} ELSE {is_same_record} END"


class _CursorSelector(Selector[LoadRecord]):
    def __init__(self, context: PlanContext, source: CursorSource) -> None:
        super().__init__(context)
        self._source = source
        self._label = source.pipeline.source.label
        self._checkpoint = source.checkpoint()
        self._resets = self.run.resets and (self._checkpoint.cursor is None or self.run.may_read_again(self._label))
        if self._resets:
            self._checkpoint = self._checkpoint.restarted()
        doubt, self._behind = source.doubt(self._checkpoint)
        if doubt:
            raise FlowError(
                f"{self._label} {doubt}, so records could be missed. Go on with flow recover {source.name} --replaced "
                "same to read on from the cursor, or --replaced other if its records are new and all to be loaded."
            )
        self._admitted_records = 0

    def select_new(self) -> Selection:
        before = self._checkpoint
        new = self._source.measure(before.cursor, None, self.run.runtime.batch.max_records)
        if new.last is None and not self.run.wipes:
            return Selection()
        after = before.model_copy(update={"cursor": new.last, "origin": self._source.origin(), "records": new.records})
        after.behind = Extent(self._behind.records + new.records, new.last)
        selection = Selection(splits=[self._split(self.load.number, before, after)])
        selection.updates.append(MoveCheckpoint(before=before.as_json(), after=after.as_json()))
        if self._resets:
            selection.updates.append(DropPendingReloads())
        if self._resets and not self.run.appends:
            selection.updates.append(CloseErrors(since={self._label: self._first_load_still_whole()}))
        return selection

    def _first_load_still_whole(self) -> int:
        """From that load on, the source has every record, so that a reset finds the bad ones again."""
        loads = self.services.ledger.loads.committed(self.load.pipeline)
        with_errors = {group.load for group in self.services.ledger.errors.groups(self.load.pipeline)}
        return max((load.load + 1 for load in loads if load.load in with_errors and self._missing(load)), default=0)

    def lost_inputs(self) -> list[LoadRecord]:
        return [] if self._resets else self._source.lost_loads()

    def admit(self, batch: Sequence[LoadRecord], candidate: LoadRecord) -> bool:
        self._admitted_records += CursorCheckpoint.of(candidate.checkpoint).records
        limit = self.run.runtime.batch.max_records
        if not batch:
            return True
        # After a restart the same records come again, and one load would take them for repeats.
        is_same_pass = (
            CursorCheckpoint.of(batch[0].checkpoint).restarts == CursorCheckpoint.of(candidate.checkpoint).restarts
        )
        return is_same_pass and (limit is None or self._admitted_records <= limit)

    def select_lost(self, batch: Sequence[LoadRecord]) -> Selection:
        splits = []
        for load in batch:
            if load.load > self._checkpoint.gaps_accepted_to and (missing := self._missing(load)):
                raise FlowError(
                    f"{self._label} no longer has {plural(missing, 'record')} that {some(load.lacking or ())} lost. "
                    f"To go on without: flow recover {self.load.pipeline} --accept-gap"
                )
            after = CursorCheckpoint.of(load.checkpoint)
            splits.append(self._split(load.load, CursorCheckpoint.of(load.checkpoint_before), after))
            if after.restarts < self._checkpoint.replaced_at:
                splits[-1].end = None
        return Selection(splits=splits)

    def _missing(self, load: LoadRecord) -> int:
        """How many of the records that it read have been changed or removed since."""
        before, after = CursorCheckpoint.of(load.checkpoint_before), CursorCheckpoint.of(load.checkpoint)
        if after.cursor is None or after.restarts < self._checkpoint.replaced_at:
            return after.records
        return max(0, after.records - self._source.measure(before.cursor, after.cursor, None).records)

    def _split(self, load: int, before: CursorCheckpoint, after: CursorCheckpoint) -> Split:
        return Split(source=self._label, load=load, start=before.cursor, end=after.cursor, delivery=after.restarts)
