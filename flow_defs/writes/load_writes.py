"""All the tables that one load changes: those of its outputs, and those that must let go of a removed entity."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from flow_defs.records.load_kind import LOAD_KINDS
from flow_defs.sources.run import Run
from flow_defs.sources.selection import Selection
from flow_defs.spec.targets import Target
from flow_defs.spec.write_modes import WRITE_MODES
from flow_defs.storage.sql import Sql
from flow_defs.transform.reports import Staged
from flow_defs.writes.failure import DataFailure
from flow_defs.writes.modes.append import Append
from flow_defs.writes.modes.insert import Insert
from flow_defs.writes.modes.mode import WriteMode
from flow_defs.writes.modes.overwrite import Overwrite
from flow_defs.writes.modes.overwrite_partitions import OverwritePartitions
from flow_defs.writes.modes.upsert import Upsert
from flow_defs.writes.table_write import TableWrite

# By the names in spec/write_modes.py.
MODES: dict[str, type[WriteMode]] = {
    "append": Append,
    "upsert": Upsert,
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
    removes_rows = run.wipes or run.pipeline.overwrites or selection.replaced or run.pipeline.source.tombstone_key
    affected, waiting = set(written), list(written) if removes_rows else []
    while waiting:
        dependents = {name for name, _ in referrers(targets, waiting.pop())} - affected
        affected |= dependents
        waiting += dependents
    return sorted(referred_to | affected)


class LoadWrites:
    def __init__(self, run: Run, selection: Selection, staged: Staged, sql: Sql) -> None:
        self._services = run.services
        self._sql = sql
        self._is_late = LOAD_KINDS[selection.kind].is_late
        self._writes: dict[str, TableWrite] = {}
        self._modes: list[WriteMode] = []
        # A batch of a stream that holds no record says nothing about the table.
        has_input = staged.counts["read"] > 0 or run.pipeline.source.plugin.trigger != "stream"
        outputs = {output.target: output for output in run.pipeline.outputs}
        for name, output in outputs.items():
            if name in selection.skipped_targets:
                continue
            definition = run.services.warehouse.definition(name, run.runtime.added_columns, output.partition_columns)
            write = self._writes[name] = TableWrite(run.services, sql, name, definition, emptied=run.wipes)
            write.blobs = staged.rows(name)
            write.counts.update(written=0, filtered=staged.counts[f"filtered:{name}"], superseded=0, deleted=0)
            self._modes.append(MODES[output.write_mode(write.target).name](write, selection))
            if has_input and not self._is_late:
                self._modes[-1].begin()

    @property
    def outputs(self) -> list[TableWrite]:
        return [mode.write for mode in self._modes]

    def to_target(self, name: str) -> TableWrite:
        """Also one that no output writes, which starts without any change."""
        if name not in self._writes:
            definition = self._services.warehouse.definition(name, {})
            self._writes[name] = TableWrite(self._services, self._sql, name, definition)
        return self._writes[name]

    def apply_modes(self) -> list[DataFailure]:
        """Gives the failures of all the outputs, so that one run blames every split that is at fault."""
        failures = []
        for mode in self._modes:
            if mode.write.wipe:
                mode.write.counts["deleted"] = mode.write.table.row_count()
            try:
                if self._is_late:
                    mode.apply_late()
                else:
                    mode.apply()
            except DataFailure as failure:
                failures.append(failure)
        return failures

    def in_commit_order(self) -> list[TableWrite]:
        """Dependents let go before their entity does; otherwise an entity comes before what refers to it."""
        outputs = self.outputs
        cleared = [write for write in self._writes.values() if write not in outputs and (write.deletes or write.nulls)]
        return [*reversed(_entities_first(cleared)), *_entities_first(outputs)]


def _entities_first(writes: list[TableWrite]) -> list[TableWrite]:
    by_name = {write.name: write for write in writes}
    needs = {
        name: sorted(set(write.target.references.values()) & set(by_name) - {name}) for name, write in by_name.items()
    }
    try:
        return [by_name[name] for name in TopologicalSorter(needs).static_order()]
    except CycleError:
        return writes
