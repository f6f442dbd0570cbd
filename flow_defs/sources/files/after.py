"""Archiving and deleting what was committed. Every part of it can be repeated after a crash."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from sqlalchemy import delete, insert, update

from flow_defs.ledger import tables
from flow_defs.ledger.database import AnyRow, in_groups
from flow_defs.problems import FlowError, OutageError, plural
from flow_defs.services import Services
from flow_defs.sources.files.collection import Collection
from flow_defs.sources.files.retention import apply_retention, archived_name
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.places import DEFAULT_ARCHIVE
from flow_defs.spec.runtime import Runtime
from flow_defs.storage.store import ChangedError, Entry, StillWrittenError, Store


def owed_action(pipeline: Pipeline, runtime: Runtime) -> dict[str, Any] | None:
    after = runtime.after
    if after.action == "keep" or after.external:
        return None
    url = (after.archive_url or DEFAULT_ARCHIVE) if after.action == "archive" else None
    return {"archive_url": url, "is_default": after == pipeline.runtime.after}


def tidy_files(services: Services, pipeline: Pipeline, runtime: Runtime) -> list[str]:
    """Also for the pipelines that share its files, since this may have been the last to load them. Gives warnings."""
    if runtime.after.external:
        return []
    warnings = []
    mine = Collection(services, pipeline).store.url + "/"
    for other in services.project.pipelines.values():
        if other.source.kind == "files" and (other.name == pipeline.name or not other.runtime.after.external):
            theirs = services.system_store(other.source.system).url + "/"
            if theirs.startswith(mine) or mine.startswith(theirs):
                warnings += _Tidier(services, other).run()
    if runtime.after.action != "keep":
        for path, place in Collection(services, pipeline).sweep_deleted(runtime.after).items():
            warnings.append(
                f"{path} was written to after it had been loaded and removed, so a part of it is not loaded. "
                f"All of it is kept at {place}: deliver what is new, then delete that file."
            )
    if runtime.after.retention_days is not None:
        try:
            apply_retention(services, pipeline, runtime.after.retention_days)
        except OutageError as error:
            warnings.append(f"Retention is put off until the next run. {error}")
    return warnings


class _Tidied(NamedTuple):
    row: AnyRow
    copy: Entry | None
    is_gone: bool


class _Tidier:
    def __init__(self, services: Services, pipeline: Pipeline) -> None:
        self._services = services
        self._pipeline = pipeline
        self._files = services.ledger.files
        self._collection = Collection(services, pipeline)

    def run(self) -> list[str]:
        owed = self._owed()
        if not owed or self._pipeline.source.read == "full":
            return []
        if unreadable := [file.document.file for file in self._services.project.files if file.pipeline is None]:
            return [f"Files stay where they are while {unreadable[0]} is broken: it may have to read them too."]
        source = self._collection.store
        failures = []
        for group in in_groups(owed):
            readers = self._readers(source, group)
            ready = [row for row in group if row.gone or readers[row.path] is not None]
            try:
                self._tidy(source, ready, readers)
            except FlowError as error:
                failures.append(str(error))
        left = plural(len(self._files.owed_after(self._pipeline.name)), "loaded file") if failures else ""
        return [f"{left} could not be archived or deleted; the next run tries again. {failures[0]}"] if failures else []

    def _owed(self) -> list[AnyRow]:
        """What a run was told to do stands. What the pipeline's file said follows that file as it is now."""
        files, name, now = self._files, self._pipeline.name, owed_action(self._pipeline, self._pipeline.runtime)
        rows = files.owed_after(name)
        changes = {
            row.path: {"after": now and {**now, "digest": row.after["digest"]}}
            for row in rows
            if row.after.get("is_default") and not (now and now["archive_url"] == row.after["archive_url"])
        }
        files.change_if_unchanged(name, changes, {row.path: row.revision for row in rows})
        return [row for row in (files.owed_after(name) if changes else rows) if row.status == "processed"]

    def _readers(self, source: Store, rows: Sequence[AnyRow]) -> dict[str, list[AnyRow] | None]:
        """For each file, the other pipelines' rows for it; None if one of them still needs it."""
        found: dict[str, list[AnyRow] | None] = {row.path: [] for row in rows}
        for file in self._services.project.files:
            other = file.pipeline
            if other is None or other.name == self._pipeline.name or other.source.kind != "files":
                continue
            if getattr(self._services.settings.systems.get(other.source.system or ""), "type", None) != "files":
                continue
            collection = Collection(self._services, other)
            paths = {row.path: path for row in rows if (path := collection.path_of(source.locate(row.path)))}
            theirs = self._files.named(other.name, paths.values())
            for row in rows:
                if row.path in paths and (readers := found[row.path]) is not None:
                    their = theirs.get(paths[row.path])
                    done = their and their.status == "processed" and their.loaded and their.version == row.version
                    keeps = other.source.read == "full" or other.runtime.after.external
                    waits = not (their and done) or keeps or self._yields_to(other, their.after, row.after)
                    found[row.path] = None if waits or not their else [*readers, their]
        return found

    def _yields_to(self, other: Pipeline, theirs: dict[str, Any] | None, mine: dict[str, Any]) -> bool:
        """Archiving wins over deleting, and in one archive the longer retention wins."""
        if not (theirs and theirs["archive_url"]):
            return False
        their_days, my_days = (p.runtime.after.retention_days for p in (other, self._pipeline))
        keeps_longer = my_days is not None and (their_days is None or their_days > my_days)
        return not mine["archive_url"] or (theirs["archive_url"] == mine["archive_url"] and keeps_longer)

    def _tidy(self, source: Store, rows: Sequence[AnyRow], readers: dict[str, list[AnyRow] | None]) -> None:
        still_open = source.being_written(row.path for row in rows if not row.gone)
        rows = self._choose_places([row for row in rows if row.path not in still_open])
        finished: list[_Tidied] = []
        failure: FlowError | None = StillWrittenError(min(still_open)) if still_open else None
        for row in rows:
            try:
                finished += filter(None, [self._tidy_one(source, row, readers[row.path] or ())])
            except FlowError as error:
                failure = error
        self._record(finished, readers)
        if failure:
            raise failure

    def _tidy_one(self, source: Store, row: AnyRow, readers: Sequence[AnyRow]) -> _Tidied | None:
        copy = self._archive_store(row).entry(row.after["place"]) if self._archive(source, row) else None
        if copy and any(_archives_elsewhere(reader, row) for reader in readers):
            # The last to make its copy removes the file.
            return _Tidied(row, copy, is_gone=False)
        try:
            source.delete_version(row.path, row.version)
        except ChangedError:
            # If another version is there, the next sync finds out whether it is new or only touched.
            is_gone = source.entry(row.path) is None
            return _Tidied(row, copy, is_gone) if copy or is_gone else None
        return _Tidied(row, copy, is_gone=True)

    def _choose_places(self, rows: Sequence[AnyRow]) -> list[AnyRow]:
        """Notes a free place for each file before copying, so that a repeat knows its own copy from someone else's."""
        chosen = {}
        for row in rows:
            if row.after["archive_url"] and "place" not in row.after and not row.gone:
                archive = self._archive_store(row)
                place = next(name for name in _names_for(row.path) if archive.entry(name) is None)
                chosen[row.path] = {"after": {**row.after, "place": place}}
        self._files.change_if_unchanged(self._pipeline.name, chosen, {row.path: row.revision for row in rows})
        fresh = self._files.named(self._pipeline.name, chosen)
        current = [fresh.get(row.path, row) for row in rows]
        return [now for now, row in zip(current, rows, strict=True) if now.after and now.version == row.version]

    def _archive(self, source: Store, row: AnyRow) -> bool:
        """True if the loaded bytes are in the archive now."""
        if not row.after["archive_url"]:
            return False
        archive, place = self._archive_store(row), row.after.get("place")
        if place and archive.entry(place):
            if archive.digest(place) == row.after["digest"]:
                return True
        elif place:
            try:
                with archive.writing(place, replace=False) as draft:
                    _copy_exactly(source, row, draft)
                return True
            except ChangedError:
                place = None
            except FileExistsError:
                pass
        found = source.entry(row.path)
        if found is None or found.version != row.version:
            return False
        unplaced = {"after": {key: value for key, value in row.after.items() if key != "place"}}
        self._files.change_if_unchanged(self._pipeline.name, {row.path: unplaced}, {row.path: row.revision})
        raise OutageError(f"The place of {row.path} in the archive was taken meanwhile.")

    def _record(self, finished: Sequence[_Tidied], readers: dict[str, list[AnyRow] | None]) -> None:
        files, archives = tables.files.c, tables.archives.c
        with self._services.ledger.database.transaction() as connection:
            for row, copy, is_gone in finished:
                url = row.after["archive_url"]
                values = {"after": None, "gone": is_gone, "archived_to": copy and archived_name(url, copy.path)}
                for reader in (row, *(readers[row.path] or ())):
                    same = (files.pipeline == reader.pipeline, files.path == reader.path, files.version == row.version)
                    has_own_copy = reader is not row and (reader.archived_to or _archives_elsewhere(reader, row))
                    own = {"gone": is_gone} if has_own_copy else values
                    connection.execute(update(tables.files).where(*same).values(**own, revision=files.revision + 1))
                if copy:
                    key = {"pipeline": row.pipeline, "url": url, "path": copy.path}
                    connection.execute(delete(tables.archives).where(*(archives[name] == key[name] for name in key)))
                    connection.execute(
                        insert(tables.archives).values(**key, version=copy.version, archived_at=time.time())
                    )

    def _archive_store(self, row: AnyRow) -> Store:
        return self._collection.archive(row.after["archive_url"])


def _archives_elsewhere(reader: AnyRow, row: AnyRow) -> bool:
    return bool(reader.after) and reader.after["archive_url"] not in (None, row.after["archive_url"])


def _copy_exactly(source: Store, row: AnyRow, draft: Path) -> None:
    digest = hashlib.sha256()
    with source.open(row.path, row.version) as stream, draft.open("wb") as copy:
        while block := stream.read(1 << 20):
            digest.update(block)
            copy.write(block)
    if digest.hexdigest() != row.after["digest"]:
        raise ChangedError(row.path)


def _names_for(path: str) -> Iterator[str]:
    """a/b.csv.gz, then a/b.2.csv.gz and so on."""
    yield path
    file = PurePosixPath(path)
    stem, dot, extensions = file.name.partition(".")
    for number in count(2):
        yield str(file.with_name(f"{stem}.{number}{dot}{extensions}"))
