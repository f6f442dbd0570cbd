"""The file list of each pipeline."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter

from sqlalchemy import ColumnElement, case, func, select

from flow_defs.ledger.database import in_groups
from flow_defs.ledger.file_state import (
    GONE_STATES,
    STATES_BY_STATUS,
    STATUS_OF,
    UNSAVED,
    FileEvent,
    FileRecord,
    FileState,
    next_state,
)
from flow_defs.ledger.repository import Repository
from flow_defs.ledger.tables import files
from flow_defs.spec.runtime import FILE_STATUSES

FileChange = Callable[[FileRecord], FileRecord]

_TO_NEW_VALUES = ", ".join(
    f"revision = {files.name}.revision + 1"
    if column.name == "revision"
    else f'"{column.name}" = excluded."{column.name}"'
    for column in files.columns
    if not column.primary_key
)


class FileList(Repository):
    """Lists are oldest first, then by path."""

    def all(self, pipeline: str) -> list[FileRecord]:
        return self._where(files.c.pipeline == pipeline)

    def with_status(self, pipeline: str, *statuses: str) -> list[FileRecord]:
        return self.in_states(pipeline, [state for status in statuses for state in STATES_BY_STATUS[status]])

    def in_states(self, pipeline: str, states: Iterable[FileState]) -> list[FileRecord]:
        return self._where(files.c.pipeline == pipeline, files.c.state.in_(states))

    def gone_since(self, pipeline: str, time: float) -> list[FileRecord]:
        return self._where(files.c.pipeline == pipeline, files.c.state.in_(GONE_STATES), files.c.changed_at >= time)

    def with_after_action(self, pipeline: str) -> list[FileRecord]:
        # Given the bare column, SQLite may walk all the pipeline's files in place of the small index.
        return self._where(files.c.pipeline.concat("") == pipeline, files.c.after.is_not(None))

    def named(self, pipeline: str, paths: Iterable[str]) -> dict[str, FileRecord]:
        groups = (self._where(files.c.pipeline == pipeline, files.c.path.in_(group)) for group in in_groups(paths))
        return {file.path: file for group in groups for file in group}

    def newest(self, pipeline: str, limit: int) -> list[FileRecord]:
        """Failed files first, since an operator looks for those."""
        newest = select(files).where(files.c.pipeline == pipeline).order_by(files.c.modified.desc()).limit(limit)
        found = {file.path: file for file in (*self.with_status(pipeline, "failed"), *self._fetch(FileRecord, newest))}
        return sorted(found.values(), key=lambda file: (file.status != "failed", -file.modified, file.path))[:limit]

    def counts(self, pipeline: str) -> dict[str, int]:
        """By status. The last two are there only if some file has them."""
        query = select(files.c.state, func.count().label("files")).where(files.c.pipeline == pipeline)
        counts = Counter(dict.fromkeys(FILE_STATUSES[:-2], 0))
        for row in self._database.rows(query.group_by(files.c.state)):
            counts[STATUS_OF[row["state"]]] += row["files"]
        return dict(counts)

    def versions(self, pipeline: str) -> dict[str, tuple[str, int]]:
        """The version and revision of each file that is not gone: the least that a sync has to read."""
        is_there = files.c.state.in_([state for state in FileState if state not in GONE_STATES])
        query = select(files.c.path, files.c.version, files.c.revision).where(files.c.pipeline == pipeline, is_there)
        return {path: (version, revision) for path, version, revision in self._database.tuples(query)}

    def change(self, pipeline: str, paths: Iterable[str], change: FileChange) -> None:
        """Applies a transition to these files as they are now."""
        with self._database.transaction():
            self.overwrite(map(change, self.named(pipeline, paths).values()))

    def save(self, pipeline: str, records: Sequence[FileRecord]) -> None:
        """Adds or updates them, but not one that has changed in the ledger since its record was read."""
        if records:
            with self._database.transaction():
                stored = self._revisions(pipeline, records)
                self.overwrite(file for file in records if file.revision == stored.get(file.path, UNSAVED))

    def overwrite(self, records: Iterable[FileRecord]) -> None:
        """Adds or updates them, whatever the ledger has."""
        rows = [vars(file) | {"after": vars(file.after) if file.after else None, "revision": 0} for file in records]
        self._database.insert(files, rows, if_taken=f"UPDATE SET {_TO_NEW_VALUES}")

    def claim(self, pipeline: str, paths: Iterable[str]) -> None:
        for group in in_groups(paths):
            self._apply(FileEvent.CLAIM, files.c.pipeline == pipeline, files.c.path.in_(group))

    def release_claims(self, pipeline: str) -> None:
        self._apply(FileEvent.RELEASE, files.c.pipeline == pipeline, files.c.state.in_(STATES_BY_STATUS["processing"]))

    def retry_those_waiting_on(self, targets: Collection[str]) -> None:
        """In every pipeline."""
        waiting = self._where(files.c.state.in_(STATES_BY_STATUS["failed"]), files.c.waits_on.is_not(None))
        self.overwrite(file.retried() for file in waiting if set(file.waits_on or ()) & set(targets))

    def forget(self, pipeline: str, paths: Iterable[str]) -> None:
        for group in in_groups(paths):
            self._delete(files, files.c.pipeline == pipeline, files.c.path.in_(group))

    def forget_archived_copies(self, names: Iterable[str], note: str) -> None:
        """In every pipeline. `names` are values of `archived_to`."""
        for group in in_groups(names):
            self._update(files, files.c.archived_to.in_(group), archived_to=None, note=note)

    def _where(self, *conditions: ColumnElement[bool]) -> list[FileRecord]:
        return sorted(self._fetch(FileRecord, select(files).where(*conditions)), key=attrgetter("modified", "path"))

    def _apply(self, event: FileEvent, *conditions: ColumnElement[bool]) -> None:
        state = case({before.value: next_state(before, event).value for before in FileState}, value=files.c.state)
        self._update(files, *conditions, state=state, error=None, waits_on=None, revision=files.c.revision + 1)

    def _revisions(self, pipeline: str, records: Sequence[FileRecord]) -> dict[str, int]:
        query = select(files.c.path, files.c.revision).where(files.c.pipeline == pipeline)
        groups = in_groups(file.path for file in records)
        rows = (row for group in groups for row in self._database.tuples(query.where(files.c.path.in_(group))))
        return dict(rows)
