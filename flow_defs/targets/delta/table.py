"""A target as a Delta table."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from deltalake import DeltaTable

from flow_defs.problems import OutageError
from flow_defs.storage.blobs import FILE_BYTES
from flow_defs.storage.sql import Sql, quote
from flow_defs.storage.store import Store
from flow_defs.targets.change import Change, Marker, Match, StagedMatch
from flow_defs.targets.delta.data_files import DataFiles
from flow_defs.targets.delta.expiry import LogListing, stated_seconds
from flow_defs.targets.delta.log import KEY_PROPERTY, UNCOUNTED, Log, app_id, columns_of, data_files, fields_of
from flow_defs.targets.delta.restores import undone_loads
from flow_defs.targets.delta.skipping import without_other_files
from flow_defs.targets.delta.small_files import groups_to_merge
from flow_defs.targets.delta.statistics import statistics
from flow_defs.targets.snapshot import DataFile, Snapshot, scan
from flow_defs.targets.table import CannotCommitError, Refusals, Table, TableDefinition, TableState, lossy_differences

# The types whose text in the log every Delta reader takes the same way. Others make partitions all the same,
# but not separate files.
_PARTITION_TYPES = ("string", "int", "date", "bool")
# A file that is not in the log yet may belong to a commit that is still being prepared.
_YOUNGEST_ORPHAN_SECONDS = 3600
# After that a checkpoint no longer says when a file was replaced.
_REMEMBERED_HOURS = 168
_ADDING_NO_ROWS = {"CREATE TABLE", "CHANGE COLUMN", "ADD COLUMN", "SET TBLPROPERTIES", "RESTORE", "DELETE", "OPTIMIZE"}
_ADDING_NO_ROWS |= {"VACUUM START", "VACUUM END"}


class DeltaTarget(Table):
    has_versions = True

    def __init__(self, name: str, store: Store, staging: Store, scratch: Path) -> None:
        self.name = name
        self._store = store
        self._staging = staging
        self._scratch = scratch
        self._log = Log(store, name, scratch)
        self._files = DataFiles(store, name, scratch)
        self._last_snapshot: tuple[DeltaTable, Snapshot] | None = None

    def state(self) -> TableState | None:
        delta = self._log.open()
        if delta is None:
            return None
        return TableState(str(delta.metadata().id), delta.version(), columns_of(delta), _key_of(delta))

    def marker(self, pipeline: str) -> int | None:
        delta = self._log.open()
        return self._marker(delta, pipeline) if delta else None

    def _marker(self, delta: DeltaTable, pipeline: str) -> int | None:
        with self._log.outages():
            return delta.transaction_version(app_id(pipeline))

    def undone_loads(self, pipeline: str, since_version: int) -> set[int]:
        delta = self._log.open()
        if delta is None or delta.version() <= since_version:
            return set()
        return undone_loads(self._log, delta, pipeline, since_version)

    def marked_loads(self, pipeline: str) -> set[int]:
        logged = {int(commit["flow.load"]) for commit in self._log.history() if commit.get("flow.pipeline") == pipeline}
        return logged | set(filter(None, [self.marker(pipeline)]))

    def has_only_loaded_rows(self) -> bool:
        first = self.snapshot_at(0)
        others = {commit.get("operation") for commit in self._log.history() if "flow.load" not in commit}
        return first is not None and not first.files and others <= _ADDING_NO_ROWS

    def accept_content(self, *, holds_loads: bool) -> None:
        """The ledger notes the present version, and nothing before that is looked at again."""

    def refusals(self) -> Refusals | None:
        delta = self._log.open()
        return _refusals(delta) if delta else None

    def ensure(self, definition: TableDefinition, *, emptied: bool) -> TableState:
        state = self.state()
        if state and emptied and lossy_differences(state, definition):
            self._store.delete_folder(self.name)
            state = None
        if state is None:
            physical = [name for name in definition.partition_columns if definition.columns[name] in _PARTITION_TYPES]
            self._log.create(definition.columns, definition.key, physical[: len(definition.columns) - 1])
        elif any(definition.columns.get(name, kind) != kind for name, kind in state.columns.items()):
            self._widen(state.columns | definition.columns)
        elif definition.columns.keys() - state.columns.keys():
            delta = self._open()
            self._log.commit(delta, [], [], columns=columns_of(delta) | definition.columns)
        else:
            return state
        state = self.state()
        assert state is not None
        return state

    def _widen(self, columns: dict[str, str]) -> None:
        delta = self._open()
        snapshot = self._snapshot(delta).model_copy(update={"columns": columns})
        if snapshot.files and _is_append_only(delta):
            raise self._append_only("widening a column")
        with Sql(self._scratch) as sql:
            groups = self._files.neighbours(snapshot, snapshot.files)
            files = [file for group in groups for file in self._files.merge(sql, snapshot.only(group))]
        self._log.commit(delta, self._described(delta, files, columns), snapshot.files, columns=columns)

    def snapshot(self, sql: Sql, folder: str | None = None, matching: Match | None = None) -> Snapshot | None:
        delta = self._log.open()
        if delta is None:
            return None
        return without_other_files(sql, delta, self._snapshot(delta), [matching]) if matching else self._snapshot(delta)

    def snapshot_at(self, version: int | None) -> Snapshot | None:
        """None also if the log no longer reaches back to that version."""
        try:
            delta = self._log.open(version)
        except OutageError:
            if version is None or self._log.reaches(version):
                raise
            return None
        return self._snapshot(delta) if delta else None

    def _snapshot(self, delta: DeltaTable) -> Snapshot:
        if self._last_snapshot is None or self._last_snapshot[0] is not delta:
            self._last_snapshot = delta, self._read_snapshot(delta)
        return self._last_snapshot[1]

    def _read_snapshot(self, delta: DeltaTable) -> Snapshot:
        self._log.require_plain(delta)
        with self._log.outages():
            files = data_files(delta)
        if uncounted := [file for file in files if file.rows == UNCOUNTED]:
            self._files.count(uncounted)
        return Snapshot(
            table_id=str(delta.metadata().id),
            version=delta.version(),
            columns=columns_of(delta),
            store="warehouse",
            folder=f"{self.name}/",
            files=files,
        )

    def row_count(self) -> int:
        snapshot = self.snapshot_at(None)
        return sum(file.rows for file in snapshot.files) if snapshot else 0

    def prepare(self, changes: Sequence[Change], marker: Marker) -> None:
        change = next(change for change in changes if change.target == self.name)
        delta = self._open()
        self._log.require_plain(delta)
        self._require_storable(delta, change)
        if _is_append_only(delta) and self._removes_rows(delta, change):
            raise self._append_only("this load")

    def _require_storable(self, delta: DeltaTable, change: Change) -> None:
        """Single records were rejected while staging. This is for what only whole rows show, as of a new key."""
        refusals = _refusals(delta)
        tests = {name: f"{quote(name)} IS NULL" for name in refusals.nulls}
        for name in refusals.empty_texts:
            tests[name] = f"({tests.get(name, 'false')} OR {quote(name)} = '')"
        refused = [match.columns[0] for match in change.nulls if match.columns[0] in refusals.nulls]
        if tests and change.rows:
            with Sql(self._scratch) as sql:
                rows = self._staged_rows(sql, delta, change)
                found = sql.rows(f"SELECT {', '.join(f'bool_or({test})' for test in tests.values())} FROM ({rows})")[0]
            refused += [name for name, is_refused in zip(tests, found, strict=True) if is_refused]
        if refused:
            raise CannotCommitError(
                f"The Delta table {self.name} needs a value in its column {refused[0]}, and this load would leave "
                "a row without one."
            )

    def _removes_rows(self, delta: DeltaTable, change: Change) -> bool:
        if change.wipe:
            return bool(self._snapshot(delta).files)
        with Sql(self._scratch) as sql:
            deletes, nulls = self._matches(sql, change)
            return bool(self._files.touched(sql, self._snapshot(delta), [*deletes, *nulls]))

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

    def _staged_rows(self, sql: Sql, delta: DeltaTable, change: Change) -> str:
        files = [DataFile(**blob.model_dump()) for blob in change.rows]
        staged = Snapshot(table_id="", version=0, columns=columns_of(delta), store="staging", files=files)
        return scan(sql, self._staging, staged, staged.columns)

    def commit(self, changes: Sequence[Change], marker: Marker) -> int:
        change = next(change for change in changes if change.target == self.name)
        delta = self._open()
        if str(delta.metadata().id) != change.table_id:
            raise CannotCommitError(f"The table {self.name} was replaced by another.")
        # deltalake accepts an application transaction that it already has, so this check is the guard.
        if (self._marker(delta, marker.pipeline) or 0) >= marker.load:
            return delta.version()
        remove, add = self._rewrite_stored_files(delta, change)
        if remove and _is_append_only(delta):
            raise self._append_only("this load")
        add += self._add_staged_rows(delta, change, marker.load)
        return self._log.commit(delta, self._described(delta, add), remove, marker)

    def _described(
        self, delta: DeltaTable, files: Sequence[DataFile], columns: Mapping[str, str] | None = None
    ) -> list[tuple[DataFile, str]]:
        if not files:
            return []
        with Sql(self._scratch) as sql:
            found = statistics(sql, self._store, f"{self.name}/", files, columns or columns_of(delta), _key_of(delta))
        return list(zip(files, found, strict=True))

    def _rewrite_stored_files(self, delta: DeltaTable, change: Change) -> tuple[list[DataFile], list[DataFile]]:
        """The files that lose rows, and new files with the rows that they keep."""
        if change.wipe:
            return self._snapshot(delta).files, []
        if not (change.deletes or change.nulls or change.replaces_keys):
            return [], []
        ordered = not change.key or bool(delta.metadata().partition_columns)
        with Sql(self._scratch) as sql:
            snapshot, (deletes, nulls) = self._snapshot(delta), self._matches(sql, change)
            searched = without_other_files(sql, delta, snapshot, [*deletes, *nulls])
            return self._files.rewrite(sql, snapshot, searched, deletes, nulls, ordered=ordered)

    def _add_staged_rows(self, delta: DeltaTable, change: Change, load: int) -> list[DataFile]:
        partition_columns = delta.metadata().partition_columns
        if not (partition_columns and change.rows):
            return self._files.adopt(self._staging, change.rows, load)
        with Sql(self._scratch) as sql:
            return self._files.split(sql, self._staged_rows(sql, delta, change), partition_columns, load)

    def compact(self) -> int:
        delta = self._open()
        snapshot = self._snapshot(delta)
        small = [file for file in snapshot.files if file.size < FILE_BYTES / 2]
        groups = [group for group in self._files.neighbours(snapshot, small) if len(group) > 1]
        return self._merge(delta, snapshot, groups)

    def has_many_small_files(self) -> bool:
        snapshot = self.snapshot_at(None)
        return bool(snapshot and groups_to_merge(snapshot))

    def merge_small_files(self) -> None:
        delta = self._open()
        snapshot = self._snapshot(delta)
        self._merge(delta, snapshot, groups_to_merge(snapshot))

    def _merge(self, delta: DeltaTable, snapshot: Snapshot, groups: Sequence[list[DataFile]]) -> int:
        if groups:
            with Sql(self._scratch) as sql:
                merged = [file for group in groups for file in self._files.merge(sql, snapshot.only(group))]
            replaced = [file for group in groups for file in group]
            self._log.commit(delta, self._described(delta, merged), replaced, changes_data=False)
        return sum(map(len, groups))

    def vacuum(self, keep: Sequence[Snapshot], retention_hours: float) -> int:
        delta = self._present(self._log.open_whole())
        stated = stated_seconds(delta.metadata().configuration, "delta.deletedFileRetentionDuration")
        retention_hours = math.ceil(max(retention_hours, stated / 3600))
        if retention_hours > _REMEMBERED_HOURS:
            then = LogListing(self._store, self.name).version_at(time.time() - retention_hours * 3600)
            keep = [*keep, *filter(None, [self.snapshot_at(then)])]
        versions = [snapshot.version for snapshot in keep]
        with self._log.outages():
            unused = delta.vacuum(
                retention_hours, dry_run=True, enforce_retention_duration=False, full=True, keep_versions=versions
            )
            logged = set(delta.vacuum(retention_hours, dry_run=True, enforce_retention_duration=False))
        needed = {file.path for snapshot in (*keep, self._snapshot(delta)) for file in snapshot.files}
        old_enough = time.time() - _YOUNGEST_ORPHAN_SECONDS
        entries = {entry.path.removeprefix(f"{self.name}/"): entry for entry in self._store.list(self.name)}
        doomed = [
            entries[path].path
            for path in unused
            if path in entries and path not in needed and (path in logged or entries[path].changed < old_enough)
        ]
        self._store.delete(doomed)
        return len(doomed)

    def expire_log(self, keep_from: int, before: float) -> None:
        configuration = self._open().metadata().configuration
        if configuration.get("delta.enableExpiredLogCleanup", "").lower() != "false":
            before = min(before, time.time() - stated_seconds(configuration, "delta.logRetentionDuration"))
            listing = LogListing(self._store, self.name)
            self._store.delete(listing.needless(min(keep_from, listing.version_at(before))))

    def _open(self) -> DeltaTable:
        return self._present(self._log.open())

    def _present(self, delta: DeltaTable | None) -> DeltaTable:
        if delta is None:
            raise CannotCommitError(f"The table {self.name} is no longer at {self._log.location}.")
        return delta


def _key_of(delta: DeltaTable) -> tuple[str, ...]:
    return tuple(json.loads(delta.metadata().configuration.get(KEY_PROPERTY, "[]")))


def _refusals(delta: DeltaTable) -> Refusals:
    fields, partition_columns = fields_of(delta), delta.metadata().partition_columns
    return Refusals(
        nulls=tuple(field["name"] for field in fields if not field["nullable"]),
        empty_texts=tuple(f["name"] for f in fields if f["name"] in partition_columns and f["type"] == "string"),
    )


def _is_append_only(delta: DeltaTable) -> bool:
    return bool(delta.metadata().configuration.get("delta.appendOnly", "").lower() == "true")
