"""Chooses the rows that one load reads from a table, and stages them."""

from collections.abc import Sequence
from functools import cached_property

from flow_defs.ledger.records import Checkpoint, LoadRecord
from flow_defs.ledger.updates import CloseErrors, DropPendingReloads, MoveCheckpoint
from flow_defs.problems import FlowError, some
from flow_defs.records.split import Split
from flow_defs.records.stored import Blob
from flow_defs.sources.selection import PlanContext, Selection, Selector
from flow_defs.sources.source import Source
from flow_defs.sources.tables.changes import TableChanges, VersionGoneError
from flow_defs.storage.blobs import write_query


class TableSelector(Selector[LoadRecord]):
    def __init__(self, context: PlanContext, source: Source) -> None:
        super().__init__(context)
        self._source = source
        self._table = self.run.pipeline.source.upstream_target or ""
        self._sql = context.resources.enter_context(self.services.sql())
        self._snapshot = self.services.warehouse.table(self._table).snapshot(self._sql)
        self._before = self.services.ledger.pipelines.checkpoint(self.load.pipeline)
        self._has_read_before = "table_id" in self._before

    @cached_property
    def _changes(self) -> TableChanges:
        assert self._snapshot is not None
        return TableChanges(self.services, self._sql, self.run.pipeline, self._snapshot)

    @property
    def _is_another_table(self) -> bool:
        """Whether it was dropped and made anew since the last load."""
        return (
            self._has_read_before and self._snapshot is not None and self._before["table_id"] != self._snapshot.table_id
        )

    @property
    def _reads_all_rows(self) -> bool:
        return self.run.reads_everything or self._is_another_table

    def lost_inputs(self) -> list[LoadRecord]:
        return [] if self._snapshot is None or self._reads_all_rows else self._source.lost_loads()

    def admit(self, batch: Sequence[LoadRecord], candidate: LoadRecord) -> bool:
        return not batch or self._source.can_read_together(batch[-1], candidate)

    def select_lost(self, batch: Sequence[LoadRecord]) -> Selection:
        try:
            rows, spans = self._changes.read_again(batch)
        except VersionGoneError:
            raise self._cannot_reload(batch[0]) from None
        splits = [
            Split(source=self._table, start=first.load, load=last.load, delivery=(last.checkpoint or {})["version"])
            for first, last in spans
        ]
        selection = Selection(splits=splits, input=self._stage(rows))
        if len(spans) < len(batch) or not self._changes.has_versions:
            selection.notes.append(
                f"Rows that have changed in {self._table} since, or left it, may not come back as they were."
            )
        return selection

    def select_new(self) -> Selection:
        if self._snapshot is None:
            return Selection(notes=[f"Nothing has been written to {self._table} yet."])
        if self._has_read_before and not self._reads_all_rows:
            return self._select_increment()
        repeats_rows = self._has_read_before and self._is_any_load_held()
        what = f"{self._table}, which was made anew," if self._is_another_table else self._table
        if repeats_rows and not self.run.may_read_again(what):
            if self._is_another_table:
                self.services.ledger.save_checkpoint(self.load, self._changes.checkpoint(self.load, None))
            return Selection(
                notes=[f"The rows that {self._table} has now are passed over, because of files.on_change."]
            )
        return self._select_all_rows(repeats_rows)

    def _select_increment(self) -> Selection:
        rows = self._stage(self._changes.between(self._before, None))
        if rows.rows:
            return self._selection(rows, self._before, self._changes.checkpoint(self.load, self._before))
        self.services.ledger.save_checkpoint(self.load, self._changes.checkpoint_without_new_rows(self._before))
        return Selection()

    def _select_all_rows(self, repeats_rows: bool) -> Selection:
        run = self.run
        rows, checkpoint = self._stage(self._changes.between(None, None)), self._changes.checkpoint(self.load, None)
        if rows.rows == 0 and run.pipeline.source.read != "full" and not run.wipes:
            self.services.ledger.save_checkpoint(self.load, checkpoint)
            return Selection()
        selection = self._selection(rows, None, checkpoint)
        selection.updates.append(DropPendingReloads())
        if run.pipeline.overwrites or not run.appends or not repeats_rows:
            selection.updates.append(CloseErrors(since={self._table: 0}))
        return selection

    def _selection(self, rows: Blob, before: Checkpoint | None, after: Checkpoint) -> Selection:
        split = Split(source=self._table, load=self.load.number, size=rows.size, delivery=after["version"])
        return Selection(splits=[split], input=rows, updates=[MoveCheckpoint(before=before, after=after)])

    def _stage(self, query: str) -> Blob:
        return write_query(self._sql, self.services.staging, self.load.folder, query)

    def _is_any_load_held(self) -> bool:
        return any(load.holders(load.targets) for load in self.services.ledger.loads.committed(self.load.pipeline))

    def _cannot_reload(self, first: LoadRecord) -> FlowError:
        lacking = some(first.lacking or self.run.pipeline.target_names)
        start_over = (
            f"Drop {lacking} and recover again, which reads all the rows anew. " if first.checkpoint_before else ""
        )
        return FlowError(
            f"{self._table} no longer has the versions that {lacking} lost. {start_over}"
            f"To go on without those rows: flow recover {self.load.pipeline} --accept-gap"
        )
