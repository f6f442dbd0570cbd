"""The rows that were added to a table, changed or removed, between two checkpoints."""

import hashlib
from bisect import bisect_left
from collections.abc import Collection, Sequence
from contextlib import suppress

from flow_defs.ledger.records import Checkpoint, LoadId, LoadRecord
from flow_defs.problems import FlowError, UsageError, some, suggest
from flow_defs.records.hidden_columns import SPLIT
from flow_defs.services import Services
from flow_defs.spec.builtin_sources import TableConfig
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.storage.blobs import write_query
from flow_defs.storage.sql import Sql, quoted, same
from flow_defs.targets.snapshot import FILE, ROW, DataFile, Snapshot, scan
from flow_defs.targets.table import UnknownContentError
from flow_defs.transaction.row_positions import DIGEST, row_digest

# The folder of the rows as they were last read, for a table that has no versions.
COPIES = "copies"


class VersionGoneError(FlowError):
    pass


def column_of(field: str, pipeline: Pipeline, columns: Collection[str]) -> str | None:
    declared = pipeline.source.fields.get(field)
    names = [name.strip().casefold() for name in (field, *(declared.aliases if declared else ()))]
    return next((column for name in names for column in columns if column.casefold() == name), None)


class TableChanges:
    """Rows are compared by value, so rewriting or compacting a file changes nothing.

    A Delta table is compared with its own earlier version, and only in the files that differ. PostgreSQL has no
    earlier version, so the digests of its rows are kept beside the warehouse.
    """

    def __init__(self, services: Services, sql: Sql, pipeline: Pipeline, snapshot: Snapshot) -> None:
        self._services = services
        self.sql = sql
        self._name = pipeline.source.upstream_target or ""
        self._is_full = pipeline.source.read == "full"
        self._reader = pipeline.name
        self._keeps_copy = isinstance(pipeline.source, TableConfig) and pipeline.source.deletes != "ignore"
        self._start_over = "Read all of it again with --set reprocess.reset=true."
        if pipeline.appends(services.settings.targets):
            self._start_over = f"To read all of it again, drop {some(pipeline.target_names)} and recover."
        self._snapshot = snapshot
        self.table_id = snapshot.table_id
        self._table = services.warehouse.table(self._name)
        visible = services.warehouse.visible_columns(self._name, snapshot)
        for field, declared in pipeline.source.fields.items():
            if not declared.optional and column_of(field, pipeline, visible) is None:
                raise UsageError(f"The table {self._name} has no column '{field}'. {suggest(field, visible)}")
        read = {column_of(field, pipeline, visible) for field in pipeline.source.fields}
        self._visible = visible
        self._columns = {name: kind for name, kind in visible.items() if name not in ADDED_COLUMNS or name in read}

    def between(self, since: Checkpoint | None, until: Checkpoint | None) -> str:
        """A query for the new rows. Without `since` all are new; without `until`, up to the present."""
        if any(checkpoint and checkpoint["table_id"] != self._snapshot.table_id for checkpoint in (since, until)):
            raise self._too_old()
        added, warehouse = self._added(since or until), self._services.warehouse
        if self.has_versions:
            new, removed = self._differing_files(since, until)
            if removed and removed.files:
                rows, others = (warehouse.scan(self.sql, files, self._visible) for files in (new, removed))
                return self._rows_beyond(rows, others, added)
            return self._all_rows(new)
        if not (since or until):
            return self._all_rows(self._snapshot)
        before, at_end = (self._stored_digests(checkpoint) if checkpoint else None for checkpoint in (since, until))
        return self._rows_between_digests(self._with_digests(self._snapshot, added), before, at_end)

    def gone(self, since: Checkpoint, until: Checkpoint | None) -> str | None:
        """A query for the removed rows, and for the earlier forms of changed ones. None if that is not known."""
        sides = self._before_and_after(since, until)
        return self._rows_beyond(*sides, self._added(since)) if sides else None

    def _rows_beyond(self, rows: str, others: str, added: Collection[str]) -> str:
        """Those of one query that the other has no equal for. With a key, that needs no digests, and is quicker."""
        compared = self._compared(added)
        if not self._services.settings.targets[self._name].key:
            rows, others = (f"SELECT *, {row_digest(compared)} AS {DIGEST} FROM ({side})" for side in (rows, others))
            return self._rows_between_digests(rows, others, None)
        joined = f"({rows}) n ANTI JOIN ({others}) o ON {same(compared, 'n', 'o')}"
        return f"SELECT {quoted(self._columns, 'n')} FROM {joined} ORDER BY {FILE}, {ROW}"

    def part_by_twins(self, gone: str, until: Checkpoint | None) -> list[str]:
        """Queries for the rows from `gone` that the table has no equal of, and for the others if there are any."""
        if self._services.settings.targets[self._name].key:
            return [gone]
        rows = f"({gone})"
        if not self.sql.exists(rows):
            return [gone]
        is_equal = same(self._columns, "g", "s")
        twins = self.sql.table(f"SELECT g.* FROM {rows} g SEMI JOIN ({self._rows_at(until)}) s ON {is_equal}")
        if not self.sql.exists(twins):
            return [gone]
        return [f"SELECT g.* FROM {rows} g ANTI JOIN {twins} s ON {is_equal}", f"FROM {twins}"]

    def siblings(self, changed: str, columns: Collection[str], new: str, until: Checkpoint | None) -> str | None:
        """A query for the rows, other than the `new`, that have these columns as a `changed` one has. None if none."""
        selected, is_alike = quoted(self._columns), same(columns, "g", "s") or "true"
        alike = f"SELECT {selected} FROM ({self._rows_at(until)}) s SEMI JOIN ({changed}) g ON {is_alike}"
        rows = self.sql.table(f"{alike} EXCEPT ALL SELECT {selected} FROM ({new})")
        return f"FROM {rows}" if self.sql.exists(rows) else None

    def _rows_at(self, until: Checkpoint | None) -> str:
        return self._all_rows(self._at(until) if until else self._snapshot)

    def _all_rows(self, snapshot: Snapshot) -> str:
        rows = self._services.warehouse.scan(self.sql, snapshot, self._columns)
        return f"SELECT {quoted(self._columns)} FROM ({rows})"

    def count_removed(self, since: Checkpoint, new_rows: int) -> int:
        """The rows of a dataset, or the keys of another table, that it no longer has."""
        key = quoted(self._services.settings.targets[self._name].key)
        surplus = since.get("rows", 0) + new_rows - self._present()["rows"]
        if not key or surplus <= 0:
            return max(surplus, 0)
        sides = self._before_and_after(since, None)
        if sides is None:
            return max(surplus - new_rows, 0)
        return self.sql.count(f"({sides[0]}) ANTI JOIN ({sides[1]}) USING ({key})")

    def _before_and_after(self, since: Checkpoint, until: Checkpoint | None) -> tuple[str, str] | None:
        """Queries for at least the rows that differ, with FILE and ROW."""
        warehouse, store = self._services.warehouse, self._services.metadata_store
        if self.has_versions:
            earlier, later = self._at(since), self._at(until) if until else self._snapshot
            before, after = earlier.without_files_of(later), later.without_files_of(earlier)
            return warehouse.scan(self.sql, before, self._visible), warehouse.scan(self.sql, after, self._visible)
        if until or "copy" not in since or store.entry(since["copy"]) is None:
            return None
        copy = self._snapshot.only([DataFile(path=since["copy"], size=0, rows=0)])
        return scan(self.sql, store, copy, self._visible), warehouse.scan(self.sql, self._snapshot, self._visible)

    def _differing_files(self, since: Checkpoint | None, until: Checkpoint | None) -> tuple[Snapshot, Snapshot | None]:
        """The files that only the later version has, and those that only the earlier has."""
        later = self._at(until) if until else self._snapshot
        if not since:
            self._require_files(later)
            return later, None
        earlier = self._at(since)
        new, removed = later.without_files_of(earlier), earlier.without_files_of(later)
        self._require_files(removed)
        self._require_files(new)
        return new, removed

    def _rows_between_digests(self, rows: str, before: str | None, at_end: str | None) -> str:
        """Of equal rows, those beyond their number `before`, and up to their number `at_end`."""
        nth = f"row_number() OVER (PARTITION BY {DIGEST} ORDER BY {FILE}, {ROW})"
        joined = f"(SELECT *, {nth} AS __nth FROM ({rows})) n"
        conditions = []
        if before:
            joined += f" LEFT JOIN ({_counted(before)}) o USING ({DIGEST})"
            conditions.append("__nth > coalesce(o.__times, 0)")
        if at_end:
            joined += f" JOIN ({_counted(at_end)}) u USING ({DIGEST})"
            conditions.append("__nth <= u.__times")
        return (
            f"SELECT {quoted(self._columns, 'n')} FROM {joined} WHERE {' AND '.join(conditions)} ORDER BY {FILE}, {ROW}"
        )

    @property
    def has_versions(self) -> bool:
        return self._table.has_versions

    def read_again(self, loads: Sequence[LoadRecord]) -> tuple[str, list[tuple[LoadRecord, LoadRecord]]]:
        """A query for what these loads read, with SPLIT; and each split's first and last load.

        Loads whose version is gone are taken together with the next.
        """
        since, first, rows = loads[0].checkpoint_before, 0, None
        spans: list[tuple[LoadRecord, LoadRecord]] = []
        for index, load in enumerate(loads):
            is_last = index == len(loads) - 1
            # Where the load began may be later than where the one before ended, over rows that only went.
            starts = [load.checkpoint_before, since] if index == first else [since]
            found = self._first_readable(starts, load.checkpoint) if is_last or self.has_versions else None
            if found is None and is_last:
                raise self._too_old()
            if found is None:
                continue
            query = f"SELECT {len(spans)} AS {SPLIT}, * FROM ({found})"
            if rows is None:
                rows = self.sql.table(query)
            else:
                self.sql.run(f"INSERT INTO {rows} {query}")
            spans.append((loads[first], load))
            since, first = load.checkpoint, index + 1
        return f"FROM {rows}", spans

    def can_read_again(self, load: LoadRecord) -> bool:
        return self._first_readable([load.checkpoint_before], load.checkpoint) is not None

    def _first_readable(self, starts: Sequence[Checkpoint | None], until: Checkpoint | None) -> str | None:
        for since in starts:
            with suppress(VersionGoneError):
                return self.between(since, until)
        return None

    def first_checkpoint_after(self, lost: Checkpoint, load: LoadId) -> Checkpoint:
        """The oldest from which the changes can be told. What has been cleaned up is always the oldest."""
        if not self.has_versions:
            return self.checkpoint(load, None)

        def checkpoint_at(version: int) -> Checkpoint | None:
            snapshot = self._table.snapshot_at(version)
            checkpoint = snapshot and self._checkpoint_of(snapshot)
            return checkpoint if checkpoint and self.can_tell_since(checkpoint) else None

        versions = range(min(lost["version"], self._snapshot.version), self._snapshot.version + 1)
        first = bisect_left(versions, True, key=lambda version: checkpoint_at(version) is not None)
        # A table from a backup has other versions under the same numbers, and nothing tells which were read.
        is_other_history = first == 0
        return self._present() if is_other_history else checkpoint_at(versions[first]) or self._present()

    def can_tell_since(self, checkpoint: Checkpoint) -> bool:
        try:
            self.between(checkpoint, None)
        except VersionGoneError:
            return False
        return True

    def checkpoint(self, load: LoadId, since: Checkpoint | None) -> Checkpoint:
        checkpoint = self._present()
        if not self._is_full and not self.has_versions:
            checkpoint["added"] = self._added(since)
            digests = f"SELECT {DIGEST} FROM ({self._with_digests(self._snapshot, checkpoint['added'])})"
            prefix = f"{load.pipeline}/digests/{load.number}-"
            checkpoint["digests"] = write_query(self.sql, self._services.metadata_store, prefix, digests).path
            if self._keeps_copy:
                stored = self._services.warehouse.scan(self.sql, self._snapshot, self._visible)
                rows = f"SELECT {quoted(self._visible)} FROM ({stored})"
                prefix = f"{load.pipeline}/{COPIES}/{load.number}-"
                checkpoint["copy"] = write_query(self.sql, self._services.metadata_store, prefix, rows).path
        return checkpoint

    def checkpoint_without_new_rows(self, before: Checkpoint) -> Checkpoint:
        """If a restore took rows out, it stays: they will be loaded again, and are not new then."""
        present = self._present()
        if present["rows"] < before.get("rows", 0) and self.was_restored(before):
            return before | {"seen": present["version"]}
        return {key: value for key, value in before.items() if key != "seen"} | present

    def was_restored(self, before: Checkpoint) -> bool:
        if "seen" in before:
            return True
        since, writers = before["version"], self._services.project.writers(self._name)
        try:
            return self._snapshot.version < since or any(self._table.undone_loads(name, since) for name in writers)
        except UnknownContentError:
            return True

    def _present(self) -> Checkpoint:
        return self._checkpoint_of(self._snapshot)

    def _checkpoint_of(self, snapshot: Snapshot) -> Checkpoint:
        checkpoint = {
            "table_id": snapshot.table_id,
            "version": snapshot.version,
            "rows": sum(f.rows for f in snapshot.files),
        }
        return checkpoint | ({"files": _files_digest(snapshot)} if self.has_versions else {})

    def _added(self, checkpoint: Checkpoint | None) -> list[str]:
        """The metadata columns that count in a digest. Stored digests fix them, whatever the schema reads later."""
        read = [name for name in self._columns if name in ADDED_COLUMNS]
        return list((checkpoint or {}).get("added", read))

    def _with_digests(self, snapshot: Snapshot, added: Collection[str]) -> str:
        compared = self._compared(added)
        rows = self._services.warehouse.scan(self.sql, snapshot, self._columns | compared)
        return f"SELECT *, {row_digest(compared)} AS {DIGEST} FROM ({rows})"

    def _compared(self, added: Collection[str]) -> dict[str, str]:
        return {name: kind for name, kind in self._visible.items() if name not in ADDED_COLUMNS or name in added}

    def _at(self, checkpoint: Checkpoint) -> Snapshot:
        version = checkpoint["version"]
        snapshot = self._table.snapshot_at(version) if version <= self._snapshot.version else None
        # A table that came back from a backup gives the same numbers to other versions.
        if snapshot is None or checkpoint.get("files") not in (None, _files_digest(snapshot)):
            raise self._too_old()
        return snapshot

    def _require_files(self, snapshot: Snapshot) -> None:
        current = {file.path for file in self._snapshot.files}
        if not all(file.path in current or self._services.warehouse.has(snapshot, file) for file in snapshot.files):
            raise self._too_old()

    def _stored_digests(self, checkpoint: Checkpoint) -> str:
        if "digests" not in checkpoint or self._services.metadata_store.entry(checkpoint["digests"]) is None:
            raise self._too_old()
        return f"FROM {self.sql.parquet(self._services.metadata_store, [checkpoint['digests']])}"

    def _too_old(self) -> FlowError:
        return VersionGoneError(
            f"The version of {self._name} that this pipeline last read is gone, so its changes cannot be told. "
            f"{self._start_over} Or go on without the changes that are gone: flow recover {self._reader} --accept-gap"
        )


def _counted(digests: str) -> str:
    return f"SELECT {DIGEST}, count(*) AS __times FROM ({digests}) GROUP BY 1"


def _files_digest(snapshot: Snapshot) -> str:
    return hashlib.sha256("\n".join(file.path for file in snapshot.files).encode()).hexdigest()[:16]
