"""A source that is read by a cursor."""

import io
from collections.abc import Iterator
from dataclasses import replace

from flow_defs.formats.records import chunks_of_records
from flow_defs.ledger.records import LoadId
from flow_defs.problems import FlowError
from flow_defs.records.batch import FileChunk
from flow_defs.records.raw_batch import Chunks
from flow_defs.records.split import Split
from flow_defs.sources.cursor.checkpoint import CursorCheckpoint
from flow_defs.sources.cursor.doubt import look_behind
from flow_defs.sources.cursor.ranges import Ranges, checked_records, witnesses_up_to
from flow_defs.sources.cursor.selector import CursorSelector
from flow_defs.sources.grouping import grouped
from flow_defs.sources.run import Run
from flow_defs.sources.selection import PlanContext, Selection
from flow_defs.sources.source import ReadContext, RecoveryOptions, Source, SourceStatus


class CursorSource(Source, Ranges):
    """A subclass implements `measure` and `records`, which ranges.py describes."""

    checkpoint_key = "cursor"

    def selector(self, context: PlanContext) -> CursorSelector:
        return CursorSelector(context, self, self)

    def read(self, context: ReadContext) -> Chunks:
        for chunk in grouped(context.run, self._file_chunks(context), context.options):
            # A record may have changed since an interrupted load staged it, so no chunk is reused.
            yield replace(chunk, key=None)

    def _file_chunks(self, context: ReadContext) -> Iterator[tuple[str, FileChunk]]:
        for index in context.task.splits:
            split = context.selection.splits[index]
            with context.findings.reading(split.source, index, io.BytesIO) as file:
                for chunk in chunks_of_records(checked_records(self, split), file, context.options):
                    yield "", chunk

    def poll(self, deadline: float) -> SourceStatus:
        checkpoint = self._checkpoint()
        has_new_records = self.measure(checkpoint.cursor, None, 1).records > 0
        look = look_behind(self, checkpoint, self.origin(), self.pipeline)
        # A run notes what has changed behind the cursor; or it fails, and so tells the operator.
        has_changed = look.doubt is not None or look.behind != checkpoint.behind
        summary = f"{self.pipeline.source.label} has {'new' if has_new_records else 'no new'} records."
        observation = None if checkpoint.cursor is None else {"cursor": checkpoint.cursor}
        return SourceStatus(has_new_records or has_changed or self.is_reload_due(), summary, observation)

    def sample(self, run: Run, records: int) -> Selection:
        """What a run would take; or, if all is loaded, the first records."""
        for after in (self._checkpoint().cursor, None):
            found = self.measure(after, None, records)
            if found.records:
                split = Split(source=self.pipeline.source.label, start=after, end=found.last, records=found.records)
                return Selection(splits=[split])
        return Selection()

    def relocate(self, holder: LoadId, options: RecoveryOptions) -> list[str]:
        checkpoint, label, done = self._checkpoint(), self.pipeline.source.label, []
        look = look_behind(self, checkpoint, self.origin(), self.pipeline)
        if look.doubt and options.replaced == "same":
            checkpoint.origin, checkpoint.behind = self.origin(), look.behind
            checkpoint.witnesses = witnesses_up_to(self, look.behind.last)
            done.append(f"{label} is read on from the cursor {checkpoint.cursor}.")
        elif look.doubt and options.replaced == "other":
            checkpoint = checkpoint.restarted()
            checkpoint.replaced_at = checkpoint.restarts
            done.append(f"{label} is read from its first record.")
        elif look.doubt:
            raise FlowError(look.doubt)
        if options.accept_gap and (lost := self.lost_loads()):
            checkpoint.gaps_accepted_to = lost[-1].load
            done.append(f"What a table lacks is read again as {label} has it now.")
        if done:
            self.ledger.save_checkpoint(holder, checkpoint.as_json())
        return done

    def rejected_in_split(self) -> str:
        """A record is known by its cursor, unless the source has been replaced since it was rejected."""
        in_range = "(p.start IS NULL OR e.place > p.start) AND e.place <= p.end"
        is_of_this_source = f"e.part_delivery >= {self._checkpoint().replaced_at}"
        return f"CASE WHEN e.derived > 0 THEN {super().rejected_in_split()} ELSE {in_range} AND {is_of_this_source} END"

    def _checkpoint(self) -> CursorCheckpoint:
        return CursorCheckpoint.of(self.ledger.pipelines.checkpoint(self.name) if self.services.has_ledger else None)
