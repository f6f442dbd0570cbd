"""The files that one pipeline reads."""

from collections.abc import Iterator

from flow_defs.services import Services
from flow_defs.sources.files.patterns import Pattern, is_hidden_or_temporary
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.problems import OutageError
from flow_defs.spec.runtime import After
from flow_defs.spec.systems import FilesSystem
from flow_defs.storage.local import LocalStore
from flow_defs.storage.store import Entry

DEFAULT_ARCHIVE = "archive"


class Collection:
    def __init__(self, services: Services, pipeline: Pipeline) -> None:
        self._services = services
        self._pipeline = pipeline
        self.store = services.system_store(pipeline.source.system)
        self.pattern = Pattern(pipeline.source.path or "")

    def path_of(self, location: str) -> str | None:
        """The path by which this collection knows a file, if it has it."""
        path = location.removeprefix(f"{self.store.url}/")
        return path if path != location and self.pattern.matches(path) else None

    def list(self, after: After, archives: set[str]) -> Iterator[Entry]:
        if isinstance(self.store, LocalStore) and not self.store.root.is_dir():
            raise OutageError(f"The folder of system {self._pipeline.source.system} does not exist: {self.store.url}")
        own = self._own_folders(after, archives)
        skipped = len(self.pattern.folder)

        def enter(folder: str) -> bool:
            return (
                self.pattern.may_match_below(folder)
                and not f"{folder}/".startswith(own)
                and "/." not in f"/{folder[skipped:]}"
            )

        for entry in self.store.list(self.pattern.folder, enter):
            path = entry.path
            if self.pattern.matches(path) and not is_hidden_or_temporary(path[skipped:]) and not path.startswith(own):
                yield entry

    def _own_folders(self, after: After, archives: set[str]) -> tuple[str, ...]:
        """Where the project itself writes inside this system: a glob must not feed those files back in."""
        services = self._services
        afters = [after, *(file.pipeline.runtime.after for file in services.project.files if file.pipeline)]
        urls = archives | {a.archive_url or DEFAULT_ARCHIVE for a in afters if a.action == "archive"}
        locations = services.own_locations + [services.system_store(self._pipeline.source.system, u).url for u in urls]
        locations += self._error_folders()
        inside = [
            f"{place.removeprefix(f'{self.store.url}/')}/"
            for place in locations
            if place.startswith(f"{self.store.url}/")
        ]
        # A pipeline whose path names such a folder means to read it.
        return tuple(folder for folder in inside if not f"{self.pattern.folder}/".startswith(folder))

    def _error_folders(self) -> Iterator[str]:
        services = self._services
        for pipeline in services.project.pipelines.values():
            for destination in pipeline.runtime.errors.destinations:
                system = services.settings.systems[destination.system]
                if isinstance(system, FilesSystem) and not system.url.startswith("gs://"):
                    folder = "/".join(filter(None, ((destination.path or "").strip("/"), pipeline.name)))
                    yield services.system_store(destination.system).locate(folder)
