"""Chooses the rows that one load reads from a table, and stages them."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from flow_defs.ledger.records import Checkpoint, LoadRecord
from flow_defs.ledger.updates import CloseErrors, DropPendingReloads, MoveCheckpoint
from flow_defs.problems import FlowError, plural, some
from flow_defs.records.hidden_columns import SPLIT
from flow_defs.records.split import Split
from flow_defs.records.stored import Blob
from flow_defs.sources.selection import PlanContext, Selection, Selector
from flow_defs.sources.source import Source
from flow_defs.sources.tables.changes import TableChanges, VersionGoneError, column_of
from flow_defs.sources.tables.outdated_errors import close_errors_of_removed_rows
from flow_defs.sources.tables.placing import RowsToStage, stage_rows
from flow_defs.spec.builtin_sources import TableConfig
from flow_defs.transaction.write_log import WriteLog


class _RemovalPart(NamedTuple):
    """Rows, and what their Split says of them."""

    query: str
    has_twins: bool = False
    is_sibling: bool = False


class TableSelector(Selector[LoadRecord]):
    def __init__(self, context: PlanContext, source: Source) -> None:
        super().__init__(context)
        self._source = source
        self._table = self.run.pipeline.source.upstream_target or ""
        self._sql = context.resources.enter_context(self.services.sql())
        # Before the snapshot, so that all these entries are of rows that it has.
        self._log = WriteLog.of(self.services, self._table)
        self._snapshot = self.services.warehouse.table(self._table).snapshot(self._sql)
        self._before = self.services.ledger.pipelines.checkpoint(self.load.pipeline)
        source_config = self.run.pipeline.source
        self._deletes = source_config.deletes if isinstance(source_config, TableConfig) else None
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
        return self.run.reads_everything or self._is_another_table or self.starts_over

    @cached_property
    def starts_over(self) -> bool:
        """Targets that lose what the table loses need none of its old versions, if they have lost everything."""
        lost = self._source.lost_loads() if self._deletes == "apply" and self._snapshot else []
        return bool(lost) and not self._is_any_load_held() and not all(map(self._changes.can_read_again, lost))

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
        before, after = batch[0].checkpoint_before, batch[0].checkpoint
        removal = self._removal(before, after, rows) if before and self._changes.has_versions else []
        parts = [RowsToStage(rows), *_to_stage(removal)]
        selection = Selection(splits=[*splits, *_splits_of(removal, splits[0])])
        selection.input, selection.positions = stage_rows(
            self.run, self.load, self._sql, parts, (before or {}).get("read_in", 0)
        )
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
        before, changes = self._before, self._changes
        new = changes.between(before, None)
        removal = []
        if self._deletes == "apply" and not changes.was_restored(before):
            new = f"FROM {self._sql.table(new)}"
            removal = self._removal(before, None, new)
        parts = [RowsToStage(_as_split(0, new), before.get("logged", 0)), *_to_stage(removal)]
        last_load = self.services.ledger.pipelines.get(self.load.pipeline).last_committed or 0
        rows, positions = stage_rows(self.run, self.load, self._sql, parts, last_load)
        if not removal and self._deletes != "ignore":
            self._require_none_removed(rows.rows)
        if not rows.rows:
            self.services.ledger.save_checkpoint(self.load, changes.checkpoint_without_new_rows(before))
            return Selection()
        selection = self._selection(rows, positions, before, changes.checkpoint(self.load, before))
        selection.splits += _splits_of(removal, selection.splits[0])
        if removal:
            selection.updates += close_errors_of_removed_rows(
                self.services, self._sql, self.load, rows, selection.splits
            )
        return selection

    def _removal(self, since: Checkpoint, until: Checkpoint | None, new: str) -> list[_RemovalPart]:
        """The rows that are gone, and those that stay and may have to speak for their keys."""
        gone = self._changes.gone(since, until) if self._deletes == "apply" else None
        if gone is None:
            return []
        gone = f"FROM {self._sql.table(gone)}"
        changed = f"{gone} UNION ALL BY NAME {new}" if self._may_have_moved_rows(since) else gone
        columns = self._columns_of_shared_keys() if self._sql.exists(f"({changed})") else None
        if columns is None:
            alone, *twins = self._changes.part_by_twins(gone, until)
            return [_RemovalPart(alone), *(_RemovalPart(query, has_twins=True) for query in twins)]
        siblings = self._changes.siblings(changed, columns, new, until)
        return [_RemovalPart(gone), _RemovalPart(siblings, is_sibling=True)] if siblings else [_RemovalPart(gone)]

    def _may_have_moved_rows(self, since: Checkpoint) -> bool:
        """Whether a row of a dataset may have been replaced by an equal one, which has a later place."""
        entries = (entry for entry in self._log.entries if entry.sequence > since.get("logged", 0))
        is_dataset = not self.services.settings.targets[self._table].key
        return is_dataset and any(entry.retracts or entry.blob or entry.wiped_by for entry in entries)

    def _columns_of_shared_keys(self) -> set[str] | None:
        """Those that rows have alike if they give one key of an output. None if each has its own, or nobody knows."""
        pipeline, table = self.run.pipeline, self.services.settings.targets[self._table]
        if pipeline.has_whole_load_step or pipeline.takes_whole_deliveries:
            return None

        def columns(fields: Iterable[str]) -> set[str]:
            return {column for field in fields if (column := column_of(field, pipeline, table.columns))}

        keys = self.context.key_fields()
        shared = [columns(key.copied) for key in keys if not (table.key and columns(key.used).issuperset(table.key))]
        return set.intersection(*shared) if shared else None

    def _require_none_removed(self, new_rows: int) -> None:
        count = self._changes.count_removed(self._before, new_rows)
        if not count or self._changes.was_restored(self._before):
            return
        if self._deletes == "apply":
            raise FlowError(
                f"{plural(count, 'row')} left {self._table}, but no copy was kept that would tell which. Take them out "
                "of this pipeline's targets yourself, and run it once with source.deletes: ignore."
            )
        raise FlowError(
            f"{plural(count, 'row')} left {self._table} since this pipeline last read it. Set source.deletes to apply "
            "if its targets are to lose them too, or to ignore if they stay. Or rebuild those with read: full."
        )

    def _select_all_rows(self, repeats_rows: bool) -> Selection:
        run, checkpoint = self.run, self._changes.checkpoint(self.load, None)
        everything = [RowsToStage(_as_split(0, self._changes.between(None, None)))]
        rows, positions = stage_rows(run, self.load, self._sql, everything, None if repeats_rows else 0)
        if rows.rows == 0 and run.pipeline.source.read != "full" and not (run.wipes or self.starts_over):
            self.services.ledger.save_checkpoint(self.load, checkpoint)
            return Selection()
        selection = self._selection(rows, positions, None, checkpoint)
        selection.updates.append(DropPendingReloads())
        if self.starts_over:
            selection.notes.append(f"The old versions of {self._table} are gone, so its rows were read as they are.")
        if run.pipeline.overwrites or not run.appends or not repeats_rows:
            selection.updates.append(CloseErrors(since={self._table: 0}))
        return selection

    def _selection(self, rows: Blob, positions: Blob | None, before: Checkpoint | None, after: Checkpoint) -> Selection:
        split = Split(source=self._table, load=self.load.number, size=rows.size, delivery=after["version"])
        move = MoveCheckpoint(
            before=before, after=after | {"logged": self._log.last_sequence, "read_in": self.load.number}
        )
        return Selection(splits=[split], input=rows, positions=positions, updates=[move])

    def _is_any_load_held(self) -> bool:
        return any(load.holders(load.targets) for load in self.services.ledger.loads.committed(self.load.pipeline))

    def _cannot_reload(self, first: LoadRecord) -> FlowError:
        lacking = some(first.lacking or self.run.pipeline.target_names)
        start_over = ""
        if first.checkpoint_before or self._deletes == "apply":
            to_drop = some(self.run.pipeline.target_names) if self._deletes == "apply" else lacking
            start_over = f"Drop {to_drop} and recover again, which reads all the rows anew. "
        return FlowError(
            f"{self._table} no longer has the versions that {lacking} lost. {start_over}"
            f"To go on without those rows: flow recover {self.load.pipeline} --accept-gap"
        )


def _as_split(index: int, query: str) -> str:
    return f"SELECT {index} AS {SPLIT}, * FROM ({query})"


def _to_stage(removal: Sequence[_RemovalPart]) -> list[RowsToStage]:
    return [RowsToStage(_as_split(index, part.query)) for index, part in enumerate(removal, 1)]


def _splits_of(removal: Sequence[_RemovalPart], first: Split) -> list[Split]:
    splits = []
    for order, part in enumerate(removal, 1):
        about = {"is_removed": not part.is_sibling, "has_twins": part.has_twins, "is_sibling": part.is_sibling}
        splits.append(first.model_copy(update=about | {"order": order}))
    return splits
