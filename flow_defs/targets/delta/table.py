"""A target as a Delta table."""

import json
import time
from collections.abc import Sequence
from pathlib import Path

from deltalake import DeltaTable

from flow_defs.storage.blobs import FILE_BYTES
from flow_defs.storage.sql import Sql
from flow_defs.storage.store import Store
from flow_defs.targets.change import Change, Marker, Match, StagedMatch
from flow_defs.targets.delta.data_files import DataFiles
from flow_defs.targets.delta.log import KEY_PROPERTY, Log, app_id, columns_of, data_files, delta_field
from flow_defs.targets.frozen import DataFile, Frozen, scan
from flow_defs.targets.table import CannotCommitError, Layout, Table, TableState, lossy_differences

# The types whose text in the log every Delta reader takes the same way. Others make partitions all the same,
# but not separate files.
_PARTITION_TYPES = ("string", "int", "date", "bool")
# A file that is not in the log yet may belong to a commit that is still being prepared.
_YOUNGEST_ORPHAN_SECONDS = 3600


class DeltaTarget(Table):
    def __init__(self, name: str, store: Store, staging: Store, scratch: Path) -> None:
        self.name = name
        self._store = store
        self._staging = staging
        self._scratch = scratch
        self._log = Log(store, name)
        self._files = DataFiles(store, name, scratch)

    def state(self) -> TableState | None:
        snapshot = self._log.open()
        if snapshot is None:
            return None
        about = snapshot.metadata()
        key = tuple(json.loads(about.configuration.get(KEY_PROPERTY, "[]")))
        return TableState(str(about.id), snapshot.version(), columns_of(snapshot), key)

    def marker(self, pipeline: str) -> int | None:
        snapshot = self._log.open()
        return self._marker(snapshot, pipeline) if snapshot else None

    def _marker(self, snapshot: DeltaTable, pipeline: str) -> int | None:
        with self._log.outages():
            return snapshot.transaction_version(app_id(pipeline))

    def undone_loads(self, pipeline: str, since_version: int) -> set[int]:
        snapshot = self._log.open()
        if snapshot is None or snapshot.version() <= since_version:
            return set()
        with self._log.outages():
            recent = snapshot.history(snapshot.version() - since_version)
            if not any(commit.get("operation") == "RESTORE" for commit in recent):
                return set()
            commits = sorted(snapshot.history(), key=lambda commit: commit["version"], reverse=True)
        undone = set()
        restored_to = snapshot.version()
        for commit in commits:
            if commit["version"] > restored_to:
                if commit.get("flow.pipeline") == pipeline:
                    undone.add(int(commit["flow.load"]))
            elif commit.get("operation") == "RESTORE":
                restored_to = self._restored_version(commit["operationParameters"], commits)
        return undone

    @staticmethod
    def _restored_version(parameters: dict[str, str], commits: list[dict[str, int]]) -> int:
        if str(parameters.get("version")).isdigit():
            return int(parameters["version"])
        moment = int(parameters["datetime"]) if str(parameters.get("datetime")).isdigit() else 0
        return max((commit["version"] for commit in commits if commit["timestamp"] <= moment), default=0)

    def ensure(self, layout: Layout, *, emptied: bool) -> TableState:
        state = self.state()
        if state and emptied and lossy_differences(state, layout):
            self._store.delete_folder(self.name)
            state = None
        if state is None:
            physical = [name for name in layout.partition_columns if layout.columns[name] in _PARTITION_TYPES]
            self._log.create(layout.columns, layout.key, physical[: len(layout.columns) - 1])
        elif any(layout.columns.get(name, kind) != kind for name, kind in state.columns.items()):
            self._widen(state.columns | layout.columns)
        elif added := [delta_field(name, kind) for name, kind in layout.columns.items() if name not in state.columns]:
            with self._log.outages():
                self._snapshot().alter.add_columns(added)
        else:
            return state
        state = self.state()
        assert state is not None
        return state

    def _widen(self, columns: dict[str, str]) -> None:
        snapshot = self._snapshot()
        frozen = self._frozen(snapshot).model_copy(update={"columns": columns})
        with Sql(self._scratch) as sql:
            groups = self._files.neighbours(frozen, frozen.files)
            files = [file for group in groups for file in self._files.merge(sql, frozen.only(group))]
        self._log.commit(snapshot, files, [], columns=columns)

    def freeze(self, sql: Sql, folder: str | None = None, matching: Match | None = None) -> Frozen | None:
        return self.frozen_at(None)

    def frozen_at(self, version: int | None) -> Frozen | None:
        snapshot = self._log.open(version)
        return self._frozen(snapshot) if snapshot else None

    def _frozen(self, snapshot: DeltaTable) -> Frozen:
        self._log.require_plain(snapshot)
        with self._log.outages():
            files = data_files(snapshot)
        return Frozen(
            table_id=str(snapshot.metadata().id),
            version=snapshot.version(),
            columns=columns_of(snapshot),
            store="warehouse",
            folder=f"{self.name}/",
            files=files,
        )

    def row_count(self) -> int:
        frozen = self.frozen_at(None)
        return sum(file.rows for file in frozen.files) if frozen else 0

    def rehearse(self, changes: Sequence[Change], marker: Marker) -> None:
        self._log.require_plain(self._snapshot())

    def commit(self, changes: Sequence[Change], marker: Marker) -> int:
        change = next(change for change in changes if change.target == self.name)
        snapshot = self._snapshot()
        if str(snapshot.metadata().id) != change.table_id:
            raise CannotCommitError(f"The table {self.name} was replaced by another.")
        # deltalake accepts an application transaction that it already has, so this check is the guard.
        if (self._marker(snapshot, marker.pipeline) or 0) >= marker.load:
            return snapshot.version()
        partition_columns = snapshot.metadata().partition_columns
        remove: list[DataFile] = self._frozen(snapshot).files if change.wipe else []
        add: list[DataFile] = []
        if not change.wipe and (change.deletes or change.nulls or change.replaces_keys):
            replaced = [StagedMatch(columns=change.key, blobs=change.rows)] if change.replaces_keys else []
            with Sql(self._scratch) as sql:
                deletes = [match.open(sql, self._staging) for match in (*change.deletes, *replaced)]
                nulls = [match.open(sql, self._staging) for match in change.nulls]
                remove, add = self._files.rewrite(sql, self._frozen(snapshot), deletes, nulls, ordered=not change.key)
        if partition_columns and change.rows:
            files = [DataFile(**blob.model_dump()) for blob in change.rows]
            staged = Frozen(table_id="", version=0, columns=columns_of(snapshot), store="staging", files=files)
            with Sql(self._scratch) as sql:
                rows = scan(sql, self._staging, staged, staged.columns)
                add += self._files.split(sql, rows, partition_columns, marker.load)
        else:
            add += self._files.adopt(self._staging, change.rows, marker.load)
        return self._log.commit(snapshot, add, remove, marker)

    def maintain(self, keep: Sequence[Frozen], retention_hours: float) -> dict[str, int]:
        snapshot = self._snapshot()
        frozen = self._frozen(snapshot)
        small = [file for file in frozen.files if file.size < FILE_BYTES / 2]
        groups = [group for group in self._files.neighbours(frozen, small) if len(group) > 1]
        if groups:
            with Sql(self._scratch) as sql:
                merged = [file for group in groups for file in self._files.merge(sql, frozen.only(group))]
            self._log.commit(snapshot, merged, [file for group in groups for file in group], changes_data=False)
        return {"files_compacted": sum(map(len, groups)), "files_removed": self._vacuum(keep, retention_hours)}

    def _vacuum(self, keep: Sequence[Frozen], retention_hours: float) -> int:
        snapshot = self._snapshot()
        versions = [frozen.version for frozen in keep]
        with self._log.outages():
            unused = snapshot.vacuum(
                int(retention_hours), dry_run=True, enforce_retention_duration=False, full=True, keep_versions=versions
            )
            logged = set(snapshot.vacuum(int(retention_hours), dry_run=True, enforce_retention_duration=False))
        needed = {file.path for frozen in (*keep, self._frozen(snapshot)) for file in frozen.files}
        old_enough = time.time() - _YOUNGEST_ORPHAN_SECONDS
        entries = {entry.path.removeprefix(f"{self.name}/"): entry for entry in self._store.list(self.name)}
        doomed = [
            entries[path].path
            for path in unused
            if path in entries and path not in needed and (path in logged or entries[path].changed < old_enough)
        ]
        self._store.delete(doomed)
        return len(doomed)

    def _snapshot(self) -> DeltaTable:
        snapshot = self._log.open()
        if snapshot is None:
            raise CannotCommitError(f"The table {self.name} is no longer at {self._log.location}.")
        return snapshot
