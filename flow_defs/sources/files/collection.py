"""The files that one pipeline reads."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import BinaryIO, cast

from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.records import Delivery
from flow_defs.problems import OutageError
from flow_defs.records.batch import FileFault
from flow_defs.records.split import PathFields, Split
from flow_defs.services import Services
from flow_defs.sources.files.checksums import ChecksumFile, opened_with_checksum
from flow_defs.sources.files.companions import Companions
from flow_defs.sources.files.contents import Contents
from flow_defs.sources.files.hashing import Prefix
from flow_defs.sources.files.source_paths import AmbiguousPathError, SourcePaths
from flow_defs.spec.builtin_sources import FilesConfig
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.places import DEFAULT_ARCHIVE
from flow_defs.spec.runtime import After
from flow_defs.spec.systems import FilesSystem
from flow_defs.storage.store import Entry, Store


class FileCollection:
    def __init__(self, services: Services, pipeline: Pipeline) -> None:
        self._services = services
        self._pipeline = pipeline
        self.store = services.system_store(pipeline.source.system)
        assert isinstance(pipeline.source, FilesConfig)
        self.paths = SourcePaths(pipeline.source.path)
        self.contents = Contents(services, pipeline.source.system, self.store)
        self.companions = Companions(services, pipeline, self.store)

    def path_of(self, location: str) -> str | None:
        """The path by which this collection knows a file, if it has it."""
        path = location.removeprefix(f"{self.store.url}/")
        return path if path != location and self.paths.matches(path) and not self.companions.is_one(path) else None

    def takes(self, location: str) -> bool:
        """Unlike `path_of`, not a hidden or temporary file."""
        path = self.path_of(location)
        return path is not None and self.paths.takes(path)

    def fields_of(self, delivery: Delivery) -> PathFields:
        """By the patterns as they are now; or, if its path no longer suits them, as they were."""
        with suppress(AmbiguousPathError):
            if self.paths.matches(delivery.path):
                return self.paths.fields(delivery.path)
        return {name: delivery.placement.fields.get(name) for name in self.paths.types}

    def day_of(self, path: str) -> str | None:
        """By `partitions.daily`."""
        partitions = self._pipeline.partitions
        with suppress(AmbiguousPathError):
            if partitions and self.paths.matches(path) and (time := self.paths.fields(path).get(partitions.daily)):
                return time[: len("2026-01-31")]
        return None

    def list(self, after: After) -> Iterator[Entry]:
        """Those that only nearly match too."""
        if not self.store.exists():
            raise OutageError(f"The folder of system {self._pipeline.source.system} does not exist: {self.store.url}")
        listed: set[str] = set()
        for folder, own in self._folders(after).items():
            for entry in self.store.list(folder, partial(self._may_hold_files, own=own)):
                if self.companions.is_one(entry.path):
                    self.companions.listed[entry.path] = entry
                elif entry.path not in listed and self.paths.takes(entry.path) and not entry.path.startswith(own):
                    listed.add(entry.path)
                    yield entry

    def open(self, split: Split) -> AbstractContextManager[BinaryIO]:
        """Its plain text."""
        if split.checksum:
            return opened_with_checksum(self.store, self.contents, split, split.checksum)
        if split.archived:
            return self.contents.open(split.archived.path, split.archived.version, self.archive(split.archived.url))
        return self._open_prefix(split) if split.is_prefix else self.contents.open(split.source, split.version)

    def has_its_stated_sum(self, file: FileRecord) -> bool:
        """True if no checksum is asked for. This is for a file that no load will read."""
        if not (entry := self.companions.checksum(file.path)):
            return True
        stated = ChecksumFile(self.store, entry, lambda path: False).of(file.path, self.contents.plain_name(file.path))
        try:
            with self.open(Split(source=file.path, size=file.size, version=file.version, checksum=stated)):
                return True
        except FileFault:
            return False

    @contextmanager
    def _open_prefix(self, split: Split) -> Iterator[BinaryIO]:
        with self.store.open(split.source, split.version) as stream:
            yield cast(BinaryIO, Prefix(stream, split.size))

    def sweep_deleted(self, after: After) -> dict[str, str]:
        """See Store.sweep_deleted."""
        written_to: dict[str, str] = {}
        for folder, own in self._folders(after).items():
            written_to |= self.store.sweep_deleted(folder, partial(self._may_hold_files, own=own))
        return written_to

    def _may_hold_files(self, folder: str, own: tuple[str, ...]) -> bool:
        globs = (glob for glob in self.paths.globs if f"{folder}/".startswith(f"{glob.folder}/".lstrip("/")))
        return any(glob.enters(folder) for glob in globs) and not f"{folder}/".startswith(own)

    def archive_urls(self, after: After) -> set[str]:
        """Where any pipeline archives, or has archived."""
        services = self._services
        afters = [after, *(file.pipeline.runtime.after for file in services.project.files if file.pipeline)]
        used = services.ledger.archives.urls() if services.has_ledger else set()
        return used | {a.archive_url or DEFAULT_ARCHIVE for a in afters if a.action == "archive"}

    def _folders(self, after: After) -> dict[str, tuple[str, ...]]:
        """Those to list, each with where the project itself writes: a glob must not feed those files back in."""
        archives = [self.archive(url).url for url in self.archive_urls(after)]
        inside = [
            f"{place.removeprefix(f'{self.store.url}/')}/"
            for place in (*self._services.own_locations, *archives, *self._error_folders())
            if place.startswith(f"{self.store.url}/")
        ]
        # A pipeline whose path names such a folder means to read it.
        listed = (glob.folder for glob in self.paths.globs)
        return {folder: tuple(own for own in inside if not f"{folder}/".startswith(own)) for folder in listed}

    def archive(self, url: str) -> Store:
        return self._services.archive_store(self._pipeline.source.system, url)

    def _error_folders(self) -> Iterator[str]:
        services = self._services
        for pipeline in services.project.pipelines.values():
            for destination in pipeline.runtime.errors.destinations:
                system = services.settings.systems[destination.system]
                if isinstance(system, FilesSystem):
                    folder = "/".join(filter(None, ((destination.path or "").strip("/"), pipeline.name)))
                    yield services.system_store(destination.system).locate(folder)
