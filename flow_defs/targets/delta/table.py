"""A target as a Delta table."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from deltalake import DeltaTable

from flow_defs.spec.problems import OutageError
from flow_defs.storage.blobs import FILE_BYTES
from flow_defs.storage.sql import Sql, quote
from flow_defs.storage.store import Store
from flow_defs.targets.change import Change, Marker, Match, StagedMatch
from flow_defs.targets.delta.data_files import DataFiles
from flow_defs.targets.delta.log import KEY_PROPERTY, UNCOUNTED, Log, app_id, columns_of, data_files, fields_of
from flow_defs.targets.delta.restores import undone_loads
from flow_defs.targets.frozen import DataFile, Frozen, scan
from flow_defs.targets.table import CannotCommitError, Layout, Refusals, Table, TableState, lossy_differences

# The types whose text in the log every Delta reader takes the same way. Others make partitions all the same,
# but not separate files.
_PARTITION_TYPES = ("string", "int", "date", "bool")
# A file that is not in the log yet may belong to a commit that is still being prepared.
_YOUNGEST_ORPHAN_SECONDS = 3600
_ADDING_NO_ROWS = {"CREATE TABLE", "CHANGE COLUMN", "ADD COLUMN", "SET TBLPROPERTIES", "RESTORE", "DELETE", "OPTIMIZE"}
_ADDING_NO_ROWS |= {"VACUUM START", "VACUUM END"}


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
        return undone_loads(self._log, snapshot, pipeline, since_version)

    def marked_loads(self, pipeline: str) -> set[int]:
        logged = {int(commit["flow.load"]) for commit in self._history() if commit.get("flow.pipeline") == pipeline}
        return logged | set(filter(None, [self.marker(pipeline)]))

    def has_only_loaded_rows(self) -> bool:
        first = self.frozen_at(0)
        others = {commit.get("operation") for commit in self._history() if "flow.load" not in commit}
        return first is not None and not first.files and others <= _ADDING_NO_ROWS

    def _history(self) -> list[dict[str, Any]]:
        snapshot = self._log.open()
        with self._log.outages():
            return list(snapshot.history()) if snapshot else []

    def accept_content(self, *, holds_loads: bool) -> None:
        """The ledger notes the present version, and nothing before that is looked at again."""

    def refusals(self) -> Refusals | None:
        snapshot = self._log.open()
        return _refusals(snapshot) if snapshot else None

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
        elif layout.columns.keys() - state.columns.keys():
            snapshot = self._snapshot()
            self._log.commit(snapshot, [], [], columns=columns_of(snapshot) | layout.columns)
        else:
            return state
        state = self.state()
        assert state is not None
        return state

    def _widen(self, columns: dict[str, str]) -> None:
        snapshot = self._snapshot()
        frozen = self._frozen(snapshot).model_copy(update={"columns": columns})
        if frozen.files and _is_append_only(snapshot):
            raise self._append_only("widening a column")
        with Sql(self._scratch) as sql:
            groups = self._files.neighbours(frozen, frozen.files)
            files = [file for group in groups for file in self._files.merge(sql, frozen.only(group))]
        self._log.commit(snapshot, files, frozen.files, columns=columns)

    def freeze(self, sql: Sql, folder: str | None = None, matching: Match | None = None) -> Frozen | None:
        return self.frozen_at(None)

    def frozen_at(self, version: int | None) -> Frozen | None:
        """None also if the log no longer reaches back to that version."""
        try:
            snapshot = self._log.open(version)
        except OutageError:
            if version is None or self._log.has_entry(0):
                raise
            return None
        return self._frozen(snapshot) if snapshot else None

    def _frozen(self, snapshot: DeltaTable) -> Frozen:
        self._log.require_plain(snapshot)
        with self._log.outages():
            files = data_files(snapshot)
        if uncounted := [file for file in files if file.rows == UNCOUNTED]:
            self._files.count(uncounted)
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
        change = next(change for change in changes if change.target == self.name)
        snapshot = self._snapshot()
        self._log.require_plain(snapshot)
        self._require_storable(snapshot, change)
        if _is_append_only(snapshot) and self._removes_rows(snapshot, change):
            raise self._append_only("this load")

    def _require_storable(self, snapshot: DeltaTable, change: Change) -> None:
        """Single records were rejected while staging. This is for what only whole rows show, as of a new key."""
        refusals = _refusals(snapshot)
        tests = {name: f"{quote(name)} IS NULL" for name in refusals.nulls}
        for name in refusals.empty_texts:
            tests[name] = f"({tests.get(name, 'false')} OR {quote(name)} = '')"
        refused = [match.columns[0] for match in change.nulls if match.columns[0] in refusals.nulls]
        if tests and change.rows:
            with Sql(self._scratch) as sql:
                rows = self._staged_rows(sql, snapshot, change)
                found = sql.rows(f"SELECT {', '.join(f'bool_or({test})' for test in tests.values())} FROM ({rows})")[0]
            refused += [name for name, is_refused in zip(tests, found, strict=True) if is_refused]
        if refused:
            raise CannotCommitError(
                f"The Delta table {self.name} needs a value in its column {refused[0]}, and this load would leave "
                "a row without one."
            )

    def _removes_rows(self, snapshot: DeltaTable, change: Change) -> bool:
        if change.wipe:
            return bool(self._frozen(snapshot).files)
        with Sql(self._scratch) as sql:
            deletes, nulls = self._matches(sql, change)
            return bool(self._files.touched(sql, self._frozen(snapshot), [*deletes, *nulls]))

    def _append_only(self, what: str) -> CannotCommitError:
        return CannotCommitError(
            f"The Delta table {self.name} has delta.appendOnly, and {what} would change or remove rows. "
            "Unset that property, or only add rows."
        )

    def _matches(self, sql: Sql, change: Change) -> tuple[list[Match], list[Match]]:
        """The stored rows that go, and those in which a column becomes null."""
        replaced = [StagedMatch(columns=change.key, blobs=change.rows)] if change.replaces_keys else []
        deletes = [match.open(sql, self._staging) for match in (*change.deletes, *replaced)]
        return deletes, [match.open(sql, self._staging) for match in change.nulls]

    def _staged_rows(self, sql: Sql, snapshot: DeltaTable, change: Change) -> str:
        files = [DataFile(**blob.model_dump()) for blob in change.rows]
        staged = Frozen(table_id="", version=0, columns=columns_of(snapshot), store="staging", files=files)
        return scan(sql, self._staging, staged, staged.columns)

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
            with Sql(self._scratch) as sql:
                ordered = not change.key or bool(partition_columns)
                remove, add = self._files.rewrite(
                    sql, self._frozen(snapshot), *self._matches(sql, change), ordered=ordered
                )
        if remove and _is_append_only(snapshot):
            raise self._append_only("this load")
        if partition_columns and change.rows:
            with Sql(self._scratch) as sql:
                add += self._files.split(sql, self._staged_rows(sql, snapshot, change), partition_columns, marker.load)
        else:
            add += self._files.adopt(self._staging, change.rows, marker.load)
        return self._log.commit(snapshot, add, remove, marker)

    def compact(self) -> int:
        snapshot = self._snapshot()
        frozen = self._frozen(snapshot)
        small = [file for file in frozen.files if file.size < FILE_BYTES / 2]
        groups = [group for group in self._files.neighbours(frozen, small) if len(group) > 1]
        if groups:
            with Sql(self._scratch) as sql:
                merged = [file for group in groups for file in self._files.merge(sql, frozen.only(group))]
            self._log.commit(snapshot, merged, [file for group in groups for file in group], changes_data=False)
        return sum(map(len, groups))

    def vacuum(self, keep: Sequence[Frozen], retention_hours: float) -> int:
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


def _refusals(snapshot: DeltaTable) -> Refusals:
    fields, partition_columns = fields_of(snapshot), snapshot.metadata().partition_columns
    return Refusals(
        nulls=tuple(field["name"] for field in fields if not field["nullable"]),
        empty_texts=tuple(f["name"] for f in fields if f["name"] in partition_columns and f["type"] == "string"),
    )


def _is_append_only(snapshot: DeltaTable) -> bool:
    return bool(snapshot.metadata().configuration.get("delta.appendOnly", "").lower() == "true")
