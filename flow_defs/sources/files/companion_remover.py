"""Markers and checksums go along when their file is archived or deleted, unless another file still needs them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from posixpath import dirname

from flow_defs.ledger.file_state import FileRecord
from flow_defs.services import Services
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.companions import companion_path
from flow_defs.sources.files.readers import archive_url_of, other_file_pipelines
from flow_defs.spec.pipeline import Pipeline
from flow_defs.storage.store import ChangedError, Entry


class CompanionRemover:
    def __init__(self, services: Services, pipeline: Pipeline, collection: FileCollection) -> None:
        self._collection = collection
        self._source = collection.store
        # The last pipeline to load a file removes it, and need not be one that waits for a companion.
        with_companions = (
            p for p in (pipeline, *other_file_pipelines(services, pipeline)) if p.source.complete.companions
        )
        self._readers = [FileCollection(services, reader) for reader in with_companions]
        self._entry = cache(self._source.entry)
        # By a file's path and then by template, as they were before the file went.
        self._seen: dict[str, dict[str, Entry]] = {}

    def look_at(self, file: FileRecord) -> None:
        found = {template: self._entry(companion_path(template, file.path)) for template in self._templates(file.path)}
        self._seen[file.path] = {template: entry for template, entry in found.items() if entry}

    def archive(self, files: Sequence[FileRecord]) -> list[tuple[FileRecord, Entry]]:
        """Beside each file's copy, and named after that."""
        places: dict[tuple[str, str], tuple[FileRecord, Entry]] = {}
        for file in files:
            for template, companion in self._seen[file.path].items():
                assert file.after and file.after.place
                places[archive_url_of(file) or "", companion_path(template, file.after.place)] = file, companion
        copies = []
        for (url, place), (file, companion) in places.items():
            archive = self._collection.archive(url)
            with suppress(ChangedError), self._source.open(companion.path, companion.version) as stream:
                archive.write(place, stream.read())
            if copy := archive.entry(place):
                copies.append((file, copy))
        return copies

    def delete(self, files: Sequence[FileRecord]) -> None:
        """Of files that have gone."""
        companions = {entry.path: entry for file in files for entry in self._seen[file.path].values()}
        folders = {dirname(file.path) for file in files if self._seen[file.path]}
        remaining = (entry.path for folder in folders for entry in self._source.list(folder, lambda below: False))
        needed = {companion_path(template, path) for path in remaining for template in self._templates(path)}
        for path in companions.keys() - needed:
            with suppress(ChangedError):
                self._source.delete_version(path, companions[path].version)

    def _templates(self, path: str) -> set[str]:
        location = self._source.locate(path)
        readers = (reader for reader in self._readers if reader.takes(location))
        return {template for reader in readers for template in reader.companions.templates}
