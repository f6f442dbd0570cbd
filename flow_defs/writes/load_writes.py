"""All the tables that one load changes: those of its outputs, and those that must let go of a removed entity."""

from collections import defaultdict
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from flow_defs.ledger.records import LoadId
from flow_defs.ledger.updates import AddLogEntry
from flow_defs.sources.run import Run
from flow_defs.sources.selection import Selection
from flow_defs.spec.targets import Target
from flow_defs.spec.write_modes import WRITE_MODES
from flow_defs.storage.sql import Sql
from flow_defs.transform.reports import HELD, SCOPES, Staged
from flow_defs.writes.failure import DataFailure
from flow_defs.writes.gone_references import save_gone_values
from flow_defs.writes.history import HistoryWriter
from flow_defs.writes.modes.append import Append
from flow_defs.writes.modes.insert import Insert
from flow_defs.writes.modes.mode import WriteMode
from flow_defs.writes.modes.overwrite import Overwrite
from flow_defs.writes.modes.overwrite_partitions import OverwritePartitions
from flow_defs.writes.modes.snapshot import SnapshotMode
from flow_defs.writes.modes.upsert import Upsert
from flow_defs.writes.table_write import TableWrite

# By the names in spec/write_modes.py.
MODES: dict[str, type[WriteMode]] = {
    "append": Append,
    "upsert": Upsert,
    "snapshot": SnapshotMode,
    "insert": Insert,
    "overwrite": Overwrite,
    "overwrite_partitions": OverwritePartitions,
}
assert MODES.keys() == WRITE_MODES.keys(), "each write mode needs both its traits and its class"


def referrers(targets: Mapping[str, Target], entity: str) -> list[tuple[str, str]]:
    """Each target and column that refers to it."""
    return [(name, column) for name, t in targets.items() for column, to in t.references.items() if to == entity]


def targets_to_lock(run: Run, selection: Selection) -> list[str]:
    """Those written, those that they refer to, and those that may have to let go of a removed entity."""
    targets, written = run.services.settings.targets, run.pipeline.target_names
    referred_to = {entity for name in written for entity in targets[name].references.values()}
    affected, waiting = set(written), list(written) if _may_remove_rows(run, selection) else []
    while waiting:
        dependents = {name for name, _ in referrers(targets, waiting.pop())} - affected
        affected |= dependents
        waiting += dependents
    return sorted({*referred_to, *run.services.settings.with_histories(list(affected))})


def _may_remove_rows(run: Run, selection: Selection) -> bool:
    source, outputs = run.pipeline.source, run.pipeline.outputs
    if run.wipes or source.has_deletes or source.removes_rows or selection.replaced_positions or selection.reread:
        return True
    return bool(selection.replaced_paths) or any(o.overwrites or o.has_scope or o.delete_when for o in outputs)


class LoadWrites:
    def __init__(self, run: Run, selection: Selection, staged: Staged, sql: Sql, load: LoadId) -> None:
        self.load = load
        self._run = run
        self._selection = selection
        self._services = run.services
        self._sql = sql
        self._writes: dict[str, TableWrite] = {}
        self._modes: list[WriteMode] = []
        self._histories: list[TableWrite] = []
        # By target and column: relations of the keys that leave the entity which it refers to.
        self.gone: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        has_input = staged.counts["read"] > 0 or run.pipeline.source.plugin.trigger != "stream"
        outputs = {output.target: output for output in run.pipeline.outputs}
        for name, output in outputs.items():
            if name in selection.skipped_targets:
                continue
            definition = run.services.warehouse.definition(name, run.runtime.added_columns, output.partition_columns)
            write = self._writes[name] = TableWrite(run, selection, sql, name, definition, emptied=run.wipes)
            write.blobs, write.has_input = staged.rows(name), has_input
            write.scope_blobs, write.held_blobs = staged.rows(SCOPES + name), staged.rows(HELD + name)
            write.counts.update(written=0, filtered=staged.counts[f"filtered:{name}"], superseded=0, deleted=0)
            mode = output.write_mode(write.target)
            write.draft.retracts = _retracted(selection, appends=mode.appends)
            self._modes.append(MODES[mode.name](write, output))
            self._modes[-1].begin()

    @property
    def outputs(self) -> list[TableWrite]:
        return [mode.write for mode in self._modes]

    def to_target(self, name: str) -> TableWrite:
        """Also one that no output writes, which starts without any change."""
        if name not in self._writes:
            definition = self._services.warehouse.definition(name, {})
            self._writes[name] = TableWrite(self._run, self._selection, self._sql, name, definition)
        return self._writes[name]

    def distrust_splits(self) -> None:
        """Some have failed, and may be read only in part. No other split is to be blamed for what they lack."""
        for write in self.outputs:
            write.has_failed_splits = True

    def apply_modes(self) -> list[DataFailure]:
        """Gives the failures of all the outputs, so that one run blames every split that is at fault."""
        failures = []
        for mode in self._modes:
            if self._run.wipes:
                mode.write.counts["deleted"] = mode.write.table.row_count()
            try:
                mode.apply()
            except DataFailure as failure:
                failures.append(failure)
        return failures

    def save_logs(self, *, opens_errors: bool) -> list[AddLogEntry]:
        """Once every change is known. The histories follow from what the logs get."""
        entries = {}
        for write in self.in_commit_order():
            entry = write.draft.save(self.load, opens_errors=opens_errors)
            if entry is None:
                continue
            entries[write.name] = entry
            for name in write.histories:
                added = {column: kind for column, kind in write.columns.items() if column not in write.target.columns}
                definition = self._services.warehouse.definition(name, added)
                self._histories.append(
                    TableWrite(self._run, self._selection, self._sql, name, definition, emptied=write.is_emptied)
                )
                entries[name] = HistoryWriter(self._histories[-1], write, entry).apply(self.load)
        updates = [
            AddLogEntry(target=name, entry=entry.model_dump_json(exclude_defaults=True))
            for name, entry in entries.items()
        ]
        for (name, column), relations in self.gone.items():
            updates.append(save_gone_values(self._writes[name], column, relations, self.load))
        return updates

    def in_commit_order(self) -> list[TableWrite]:
        """Dependents let go before their entity does; otherwise an entity comes before what refers to it."""
        outputs = self.outputs
        cleared = [write for write in self._writes.values() if write not in outputs and (write.deletes or write.nulls)]
        return [*reversed(_entities_first(cleared)), *_entities_first(outputs), *self._histories]


def _retracted(selection: Selection, *, appends: bool) -> list[str]:
    """The positions whose earlier writes no longer count. A delivery's own is that of its truths and overwrites."""
    positions = {*selection.replaced_positions, *(() if appends else selection.reread)}
    deliveries = {split.placement.delivery for split in selection.splits if split.placement.position in positions}
    return sorted(positions | deliveries)


def _entities_first(writes: list[TableWrite]) -> list[TableWrite]:
    by_name = {write.name: write for write in writes}
    needs = {
        name: sorted(set(write.target.references.values()) & set(by_name) - {name}) for name, write in by_name.items()
    }
    try:
        return [by_name[name] for name in TopologicalSorter(needs).static_order()]
    except CycleError:
        return writes
