"""The file list of each pipeline, and the versions of each file that were loaded."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, func, insert, select, update

from flow_defs.ledger.database import AnyRow, Database, in_groups
from flow_defs.ledger.tables import deliveries, files
from flow_defs.spec.runtime import FILE_STATUSES

FileChanges = Mapping[str, Mapping[str, Any]]


class Files:
    def __init__(self, database: Database) -> None:
        self._database = database

    def where(self, pipeline: str, *conditions: ColumnElement[bool]) -> list[AnyRow]:
        """In the order of loading: oldest first, then by path."""
        rows = self._database.rows(select(files).where(files.c.pipeline == pipeline, *conditions))
        return sorted(rows, key=lambda row: (row.modified, row.path))

    def with_status(self, pipeline: str, *statuses: str) -> list[AnyRow]:
        return self.where(pipeline, files.c.status.in_(statuses))

    def owed_after(self, pipeline: str) -> list[AnyRow]:
        return self.where(pipeline, files.c.after.is_not(None))

    def named(self, pipeline: str, paths: Iterable[str]) -> dict[str, AnyRow]:
        return {row.path: row for group in in_groups(paths) for row in self.where(pipeline, files.c.path.in_(group))}

    def newest(self, pipeline: str, limit: int) -> Sequence[AnyRow]:
        """Failed files first, since an operator looks for those."""
        order = (files.c.status != "failed", files.c.modified.desc(), files.c.path)
        return self._database.rows(select(files).where(files.c.pipeline == pipeline).order_by(*order).limit(limit))

    def counts(self, pipeline: str) -> dict[str, int]:
        query = select(files.c.status, func.count()).where(files.c.pipeline == pipeline).group_by(files.c.status)
        return dict.fromkeys(FILE_STATUSES, 0) | {row[0]: row[1] for row in self._database.rows(query)}

    def versions(self, pipeline: str) -> dict[str, tuple[str | None, int]]:
        """Each path's version (None if it is gone) and revision: the least that a sync has to read."""
        query = select(files.c.path, files.c.version, files.c.gone, files.c.revision)
        rows = self._database.rows(query.where(files.c.pipeline == pipeline))
        return {path: (None if gone else version, revision) for path, version, gone, revision in rows}

    def deliveries(self, pipeline: str, paths: Iterable[str]) -> dict[str, list[AnyRow]]:
        """Oldest first."""
        return self._deliveries_by(pipeline, "path", paths)

    def owed(self, pipeline: str) -> list[AnyRow]:
        """The deliveries that some table has lost, in the order in which they were loaded."""
        query = select(deliveries).where(deliveries.c.pipeline == pipeline, deliveries.c.only_in.is_not(None))
        return sorted(self._database.rows(query), key=rank)

    def last_whole(self, pipeline: str) -> AnyRow | None:
        """The latest delivery that every table has."""
        whole = deliveries.c.only_in.is_(None) & deliveries.c.lacking.is_(None)
        query = select(deliveries).where(deliveries.c.pipeline == pipeline, whole)
        return self._database.row(query.order_by(deliveries.c.load.desc(), deliveries.c.place.desc()).limit(1))

    def deliveries_of_content(self, pipeline: str, digests: Iterable[str]) -> dict[str, list[AnyRow]]:
        return self._deliveries_by(pipeline, "digest", digests)

    def _deliveries_by(self, pipeline: str, column: str, values: Iterable[str]) -> dict[str, list[AnyRow]]:
        found = defaultdict(list)
        for group in in_groups(values):
            query = select(deliveries).where(deliveries.c.pipeline == pipeline, deliveries.c[column].in_(group))
            for row in self._database.rows(query.order_by(deliveries.c.load)):
                found[getattr(row, column)].append(row)
        return dict(found)

    def change_if_unchanged(self, pipeline: str, changes: FileChanges, revisions: Mapping[str, int]) -> None:
        """`revisions` is what the caller saw; it lacks the paths that were new to it."""
        if not changes:
            return
        with self._database.transaction() as connection:
            current = _revisions(connection, pipeline, changes)
            agreed = {path: values for path, values in changes.items() if current.get(path) == revisions.get(path)}
            _write(connection, pipeline, agreed, current)


def rank(delivery: AnyRow) -> tuple[int, int]:
    return delivery.load, delivery.place


def remark_on(file: AnyRow) -> str:
    """What an operator should know of a file, beside its status."""
    return str(file.error or file.note or (f"Archived to {file.archived_to}" if file.archived_to else ""))


def change_files(connection: Connection, pipeline: str, changes: FileChanges) -> None:
    """Updates the rows, and adds those that are missing."""
    _write(connection, pipeline, changes, _revisions(connection, pipeline, changes))


def _revisions(connection: Connection, pipeline: str, paths: Iterable[str]) -> dict[str, int]:
    query = select(files.c.path, files.c.revision).where(files.c.pipeline == pipeline)
    groups = (connection.execute(query.where(files.c.path.in_(group))) for group in in_groups(paths))
    return {path: revision for group in groups for path, revision in group}


def _write(connection: Connection, pipeline: str, changes: FileChanges, existing: Mapping[str, int]) -> None:
    alike: dict[tuple[bool, tuple[str, ...]], list[dict[str, Any]]] = defaultdict(list)
    for path, values in changes.items():
        key = {"which": path} if path in existing else {"pipeline": pipeline, "path": path}
        # A reason may quote a column's name, and PostgreSQL stores no NUL.
        reason = {"error": values["error"].replace("\0", "\\0")} if values.get("error") else {}
        alike[path in existing, tuple(values)].append({**key, **values, **reason})
    this = (files.c.pipeline == pipeline) & (files.c.path == bindparam("which"))
    for (exists, _), rows in alike.items():
        statement = update(files).where(this).values(revision=files.c.revision + 1) if exists else insert(files)
        connection.execute(statement, rows)
