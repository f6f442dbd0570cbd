"""Brings the ledger's file list up to date with the listing. Names and timestamps decide nothing."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from flow_defs.ledger.file_state import FileRecord, FileState
from flow_defs.ledger.records import Delivery
from flow_defs.problems import FlowError, some
from flow_defs.services import Services
from flow_defs.sources.files.after import after_action
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.companions import A_COMPARISON
from flow_defs.sources.files.contents import Contents
from flow_defs.sources.files.readers import other_file_pipelines
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.runtime import Runtime
from flow_defs.storage.store import ChangedError, Entry, OutOfTimeError, UndecryptableError, UnreadableError

DELIVERED_AGAIN = "Delivered again with content that was already loaded, so it was not loaded."
_UNMATCHED = "Its path nearly matches source.path, but not quite, so it is not loaded."


@dataclass
class Synced:
    notes: list[str] = field(default_factory=list)
    # Files that there was no time to compare with what was loaded. Their records are as they were.
    unhashed: list[str] = field(default_factory=list)


def sync(services: Services, pipeline: Pipeline, runtime: Runtime) -> list[str]:
    """Gives notes for the operator."""
    return sync_until(services, pipeline, runtime, None).notes


def sync_until(services: Services, pipeline: Pipeline, runtime: Runtime, deadline: float | None) -> Synced:
    """Hashes nothing after `deadline`, a time of the monotonic clock."""
    return _Sync(services, pipeline, runtime, deadline).run()


def would_double_old_versions(services: Services, pipeline: Pipeline, runtime: Runtime) -> bool:
    """Only an append would double an older version of a file that comes again; elsewhere that is a correction."""
    is_correction = runtime.files.on_change == "replace" or bool(pipeline.source.version_fields)
    return pipeline.appends(services.settings.targets) and not is_correction


def digests_in_every_table(contents: Contents, deliveries: Sequence[Delivery], file: FileRecord) -> set[str]:
    """Of the deliveries that await no reload, and that the file may be."""
    return {d.digest for d in deliveries if contents.may_be_same(file.path, file.size, d.size) and not d.awaits_reload}


def note_sent_again(services: Services, pipeline: Pipeline, files: Sequence[FileRecord]) -> None:
    """A roster that has not changed meets its deadline. Yesterday's rows to append do not."""
    if files and pipeline.expect and not pipeline.appends(services.settings.targets):
        services.ledger.deliveries.note_sent_again(pipeline.name, files, int(time.time() * 1000))


def new_file(pipeline: str, entry: Entry, now: float) -> FileRecord:
    return FileRecord(
        pipeline=pipeline,
        path=entry.path,
        size=entry.size,
        modified=entry.modified,
        version=entry.version,
        changed_at=min(now, max(entry.changed, entry.modified) if entry.modified <= now else entry.changed),
    )


class _Sync:
    def __init__(self, services: Services, pipeline: Pipeline, runtime: Runtime, deadline: float | None) -> None:
        self._services = services
        self._pipeline = pipeline
        self._ledger = services.ledger
        self._name = pipeline.name
        self._runtime = runtime
        self._deadline = deadline
        self._collection = FileCollection(services, pipeline)
        self._after = after_action(pipeline, runtime)
        self._compares_old_versions = would_double_old_versions(services, pipeline, runtime)
        self._result = Synced()
        self._sent_again: list[FileRecord] = []

    def run(self) -> Synced:
        self._collection.companions.retry_with_new_checksums()
        # Read before listing: a record that a run changes in between has a new revision, and is left alone.
        known: dict[str, tuple[str | None, int]] = dict(self._ledger.files.versions(self._name))
        listed = {entry.path: entry for entry in self._collection.list(self._runtime.after)}
        known |= self._back_again(listed, known)
        now = time.time()
        self._set_unmatched_apart(listed, known, now)
        records, changed = [], []
        for path, entry in listed.items():
            if path not in known:
                records.append(self._new(entry, now))
            elif known[path][0] != entry.version:
                changed.append(path)
        changed += [path for path in self._announced() if path in listed and path in known]
        vanished = [path for path, (version, _) in known.items() if version is not None and path not in listed]

        deliveries = self._ledger.deliveries.by_path(self._name, changed)
        for path, file in self._ledger.files.named(self._name, changed + vanished).items():
            _, revision = known[path]
            if file.status == "processing" or file.revision != revision:
                continue
            if path not in listed:
                records.append(file.vanished(noticed_at=now))
            elif record := self._changed(file, new_file(self._name, listed[path], now), deliveries.get(path, [])):
                records.append(record)
        self._ledger.files.save(self._name, records)
        note_sent_again(self._services, self._pipeline, self._sent_again)
        return self._result

    def _back_again(self, listed: dict[str, Entry], known: Collection[str]) -> dict[str, tuple[None, int]]:
        """The listed files that were gone. Their records are read after the listing, so each is looked for again."""
        files = self._ledger.files.named(self._name, (path for path in listed if path not in known)).values()
        return {f.path: (None, f.revision) for f in files if f.is_gone and self._collection.store.entry(f.path)}

    def _announced(self) -> list[str]:
        """The files to look at again because of their companions, whatever their versions say."""
        companions, files = self._collection.companions, self._ledger.files
        if not companions.templates:
            return []
        paths = [file.path for file in files.with_status(self._name, "pending") if file.waits_on == [A_COMPARISON]]
        if self._collection.store.shows_partial_files:
            # A version is no more than a size and a time there, and a replacement may have kept both.
            dealt_with = files.in_states(self._name, (FileState.LOADED, FileState.FAILED))
            paths += [file.path for file in dealt_with if companions.has_new_marker(file)]
        return paths

    def _set_unmatched_apart(self, listed: dict[str, Entry], known: dict[str, Any], now: float) -> None:
        """Lists the files that only nearly match, and takes them out of both. The patterns may have changed since."""
        files, paths = self._ledger.files, self._collection.paths
        before = {file.path for file in files.with_status(self._name, "unmatched")}
        near = {path: listed.pop(path) for path in list(listed) if paths.types and not paths.matches(path)}
        unknown = {path for path in near if path not in known and not self._is_for_another_pipeline(path)}
        files.forget(self._name, before - near.keys())
        files.save(self._name, [self._new(near[path], now).unmatched(_UNMATCHED) for path in unknown])
        dismissed = {file.path for file in files.with_status(self._name, "dismissed")} if near else set()
        for path in before | (dismissed & near.keys()):
            known.pop(path, None)
        if unmatched := sorted(unknown | (before & near.keys())):
            self._result.notes.append(f"Not loaded, since source.path only nearly matches: {some(unmatched)}.")

    def _is_for_another_pipeline(self, path: str) -> bool:
        location = self._collection.store.locate(path)
        return any(other.path_of(location) or other.companions.is_one(path) for other in self._other_collections)

    @cached_property
    def _other_collections(self) -> list[FileCollection]:
        return [FileCollection(self._services, other) for other in other_file_pipelines(self._services, self._pipeline)]

    def _new(self, entry: Entry, now: float) -> FileRecord:
        if not entry.path.isprintable() and entry.path.encode(errors="replace").decode() != entry.path:
            raise FlowError(f"The name of the file {entry.path!a} is not UTF-8. Rename it.")
        return new_file(self._name, entry, now)

    def _changed(self, file: FileRecord, listed: FileRecord, earlier: list[Delivery]) -> FileRecord | None:
        """None if that cannot be told now."""
        came_again, companions = file.is_gone or file.redelivered, self._collection.companions
        comparable = earlier if self._compares_old_versions and came_again else earlier[-1:]
        loaded = digests_in_every_table(self._collection.contents, comparable, listed)
        changed_at = file.changed_at if file.version == listed.version and not file.is_gone else listed.changed_at
        now = replace(file, size=listed.size, modified=listed.modified, version=listed.version, changed_at=changed_at)
        if loaded and companions.lacking(now):
            # Removed now as a copy, it would leave its marker behind for the next file.
            return None if now == file and file.waits_on else replace(now.changed(None, None), waits_on=[A_COMPARISON])
        try:
            digest = self._loaded_digest(now, loaded)
        except ChangedError:
            return None
        except UndecryptableError:
            # Its load fails, and says why.
            digest = None
        except UnreadableError as error:
            # Taken for new, the same bytes could be loaded twice once they can be read.
            self._result.notes.append(f"{file.path} may have changed since it was loaded, but {error}")
            return None
        except OutOfTimeError:
            self._result.unhashed.append(file.path)
            return None
        if digest and came_again:
            self._result.notes.append(f"{file.path}: {DELIVERED_AGAIN}")
            now = replace(now, note=DELIVERED_AGAIN)
        elif digest and file.waits_on == [A_COMPARISON]:
            now = replace(now, note=None)
        if digest:
            now = next(iter(companions.released([now])), now)
            if came_again or not file.is_loaded or file.modified != now.modified:
                self._sent_again.append(now)
        return now.changed(digest, self._after)

    def _loaded_digest(self, file: FileRecord, loaded: set[str]) -> str | None:
        """The file's digest, if it is one of these. With another sum than is stated, it is left for a load to fail."""
        digest = self._collection.contents.digest(file.path, file.version, self._deadline) if loaded else None
        return digest if digest in loaded and self._collection.has_its_stated_sum(file) else None
