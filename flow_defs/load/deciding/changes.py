"""Each write mode, as a change to its table."""

from graphlib import CycleError, TopologicalSorter

import polars as pl

from flow_defs.load.deciding.draft import DataFailure, TableWrite
from flow_defs.load.deciding.history import yield_to_later_writes
from flow_defs.load.deciding.keys import KeyedLoad, removed_keys
from flow_defs.load.deciding.references import clear_dependents, referrers
from flow_defs.load.plan import Plan
from flow_defs.load.reports import Staged
from flow_defs.sources.source import Run
from flow_defs.spec.pipeline import Output, WriteMode
from flow_defs.storage.sql import Sql, quoted
from flow_defs.targets.change import Match

_SOURCE_FILE = "_source_file"


def targets_to_lock(run: Run, plan: Plan) -> list[str]:
    """Those written, those that they refer to, and those that may have to let go of a removed entity."""
    targets, names = run.services.settings.targets, run.pipeline.target_names
    locked = {*names, *(entity for name in names for entity in targets[name].references.values())}
    removes = (
        run.wipes
        or run.pipeline.overwrites
        or plan.selection.effects.replaced
        or run.pipeline.source.tombstones == "delete"
    )
    waiting, seen = list(names) if removes else [], set(names)
    while waiting:
        dependents = {name for name, _ in referrers(targets, waiting.pop())} - seen
        seen |= dependents
        waiting += dependents
    return sorted(locked | seen)


class Changes:
    def __init__(self, run: Run, plan: Plan, staged: Staged, sql: Sql) -> None:
        self._run = run
        self._plan = plan
        self._sql = sql
        self._targets = run.services.settings.targets
        self._writes: dict[str, TableWrite] = {}
        self._outputs = {o.target: o for o in run.pipeline.outputs if o.target not in plan.selection.skip}
        # Splits with differing records for one key; and each keyed target's records before the winners were picked.
        self.conflicts: set[int] = set()
        self.incoming: dict[str, str | None] = {}
        # A batch of messages that holds no record says nothing about the table.
        has_input = staged.counts["read"] > 0 or run.pipeline.source.kind != "topics"
        for name, output in self._outputs.items():
            layout = run.services.warehouse.layout(name, run.runtime.added_columns, output.partition_columns)
            write = self._writes[name] = TableWrite(run.services, sql, name, layout, emptied=run.wipes)
            write.blobs = staged.rows(name)
            write.wipe = write.wipe or (self._mode(output) == "overwrite" and has_input)
            write.counts.update(written=0, filtered=staged.counts[f"filtered:{name}"], superseded=0, deleted=0)

    @property
    def outputs(self) -> list[TableWrite]:
        return [self._writes[name] for name in self._outputs]

    def write(self, name: str) -> TableWrite:
        if name not in self._writes:
            self._writes[name] = TableWrite(
                self._run.services, self._sql, name, self._run.services.warehouse.layout(name, {})
            )
        return self._writes[name]

    def apply_modes(self) -> None:
        """Raises DataFailure for all the keys that an insert finds taken."""
        faults: dict[int, str] = {}
        for name, output in self._outputs.items():
            try:
                self._apply_mode(self._writes[name], self._mode(output))
            except DataFailure as failure:
                faults = (failure.faults or {}) | faults
        if faults:
            raise DataFailure("", faults)

    def keep_references_whole(self) -> None:
        for name in self._outputs:
            write = self._writes[name]
            if referrers(self._targets, name) and (removed := removed_keys(write)):
                clear = any(
                    output.target == name and output.dependents == "clear" for output in self._run.pipeline.outputs
                )
                clear_dependents(self._sql, self._targets, write, removed, self.write, clear=clear)

    def in_commit_order(self) -> list[TableWrite]:
        """Dependents let go before their entity does; otherwise an entity comes before what refers to it."""
        cleared = [d for name, d in self._writes.items() if name not in self._outputs and (d.deletes or d.nulls)]
        return [*reversed(self._entities_first(cleared)), *self._entities_first(self.outputs)]

    @staticmethod
    def _entities_first(writes: list[TableWrite]) -> list[TableWrite]:
        by_name = {write.name: write for write in writes}
        needs = {d.name: sorted(set(d.target.references.values()) & set(by_name) - {d.name}) for d in writes}
        try:
            return [by_name[name] for name in TopologicalSorter(needs).static_order()]
        except CycleError:
            return writes

    def _mode(self, output: Output) -> WriteMode:
        target = self._targets[output.target]
        if self._run.is_replay and output.overwrites:
            # Replayed records complete what their load wrote; they do not take its place.
            return "upsert" if target.key else "append"
        return output.write_mode(target)

    def _apply_mode(self, write: TableWrite, mode: WriteMode) -> None:
        sql, replaced = self._sql, None
        if self._plan.selection.effects.replaced and not write.wipe:
            paths = pl.DataFrame({_SOURCE_FILE: self._plan.selection.effects.replaced})
            state = write.table.state()
            if state and _SOURCE_FILE in state.columns:
                replaced = Match((_SOURCE_FILE,), sql.table(f"FROM {sql.register(paths)}"))
        if self._run.is_replay and mode != "insert":
            by_partition = self._outputs[write.name].mode == "overwrite_partitions"
            replaced = yield_to_later_writes(self._run.services, write, self._plan.splits, by_partition=by_partition)
        if write.wipe:
            write.counts["deleted"] = write.table.row_count()
        if write.target.key:
            self.incoming[write.name] = write.rows
            keyed = KeyedLoad(write, mode, self._plan.splits, replaced)
            keyed.resolve()
            self.conflicts.update(keyed.conflicts)
            return
        write.counts["written"] = sum(blob.rows for blob in write.blobs) or (sql.count(write.rows) if write.rows else 0)
        matches = [replaced] if replaced else []
        if mode == "overwrite_partitions" and write.rows:
            columns = write.layout.partition_columns
            matches.append(Match(columns, sql.table(f"SELECT DISTINCT {quoted(columns)} FROM {write.rows}")))
        for match in matches:
            write.counts["deleted"] += sql.count(write.remaining(match))
            write.deletes.append(match)
