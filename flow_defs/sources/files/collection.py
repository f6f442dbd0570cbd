"""The files that one pipeline reads."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import BinaryIO

from flow_defs.problems import OutageError
from flow_defs.records.split import Split
from flow_defs.services import Services
from flow_defs.sources.files.patterns import Pattern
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
        self.pattern = Pattern(pipeline.source.path)

    def path_of(self, location: str) -> str | None:
        """The path by which this collection knows a file, if it has it."""
        path = location.removeprefix(f"{self.store.url}/")
        return path if path != location and self.pattern.matches(path) else None

    def list(self, after: After) -> Iterator[Entry]:
        if not self.store.exists():
            raise OutageError(f"The folder of system {self._pipeline.source.system} does not exist: {self.store.url}")
        own = self._own_folders(after)
        for entry in self.store.list(self.pattern.folder, partial(self._may_hold_files, own=own)):
            if self.pattern.takes(entry.path) and not entry.path.startswith(own):
                yield entry

    def open(self, split: Split) -> AbstractContextManager[BinaryIO]:
        if split.archived is None:
            return self.store.open(split.source, split.version)
        return self.archive(split.archived.url).open(split.archived.path, split.archived.version)

    def sweep_deleted(self, after: After) -> dict[str, str]:
        """See Store.sweep_deleted."""
        enter = partial(self._may_hold_files, own=self._own_folders(after))
        return self.store.sweep_deleted(self.pattern.folder, enter)

    def _may_hold_files(self, folder: str, own: tuple[str, ...]) -> bool:
        return self.pattern.enters(folder) and not f"{folder}/".startswith(own)

    def archive_urls(self, after: After) -> set[str]:
        """Where any pipeline archives, or has archived."""
        services = self._services
        afters = [after, *(file.pipeline.runtime.after for file in services.project.files if file.pipeline)]
        used = services.ledger.archives.urls() if services.has_ledger else set()
        return used | {a.archive_url or DEFAULT_ARCHIVE for a in afters if a.action == "archive"}

    def _own_folders(self, after: After) -> tuple[str, ...]:
        """Where the project itself writes inside this system: a glob must not feed those files back in."""
        archives = [self.archive(url).url for url in self.archive_urls(after)]
        inside = [
            f"{place.removeprefix(f'{self.store.url}/')}/"
            for place in (*self._services.own_locations, *archives, *self._error_folders())
            if place.startswith(f"{self.store.url}/")
        ]
        # A pipeline whose path names such a folder means to read it.
        return tuple(folder for folder in inside if not f"{self.pattern.folder}/".startswith(folder))

    def archive(self, url: str) -> Store:
        return self._services.system_store(self._pipeline.source.system, url)

    def _error_folders(self) -> Iterator[str]:
        services = self._services
        for pipeline in services.project.pipelines.values():
            for destination in pipeline.runtime.errors.destinations:
                system = services.settings.systems[destination.system]
                if isinstance(system, FilesSystem) and system.has_store:
                    folder = "/".join(filter(None, ((destination.path or "").strip("/"), pipeline.name)))
                    yield services.system_store(destination.system).locate(folder)
