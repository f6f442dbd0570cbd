"""The files that come with a delivery without being one: its marker, and its checksum."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from posixpath import basename, dirname, join

from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.records import Delivery
from flow_defs.problems import some
from flow_defs.services import Services
from flow_defs.spec.pipeline import Pipeline
from flow_defs.storage.store import Entry, Store

_EXTENSIONS = re.compile(r"(?<=.)(\.[A-Za-z][A-Za-z0-9]{0,6})+$")
_PLACEHOLDER = re.compile(r"\{file\}|\{stem\}")
_WAITING = "Waiting for "
# In a failed file's `waits_on`, before the version of its checksum file. No target has a space in its name.
CHECKSUM_VERSION = "checksum "


def companion_path(template: str, path: str) -> str:
    name = basename(path)
    values = {"{file}": name, "{stem}": _EXTENSIONS.sub("", name)}
    return join(dirname(path), _PLACEHOLDER.sub(lambda found: values[found[0]], template))


def version_of(companion: Entry) -> str:
    """With its time, since in a bucket every empty marker has the same tag."""
    return f"{companion.version}@{companion.modified}"


def waiting_notes(lacking: Mapping[str, str]) -> list[str]:
    return [f"{_WAITING}{some(sorted(set(lacking.values())))}."] if lacking else []


class Companions:
    """For one look at the source: it remembers the companions that it has seen."""

    def __init__(self, services: Services, pipeline: Pipeline, store: Store) -> None:
        self._services = services
        self._name = pipeline.name
        self._takes_folders = pipeline.source.delivery_unit == "folder"
        self._complete = pipeline.source.complete
        self.templates = self._complete.companions
        self._entry = cache(store.entry)

    def is_one(self, path: str) -> bool:
        return bool(self.templates) and self._names.search(path) is not None

    @cached_property
    def _names(self) -> re.Pattern[str]:
        names = ("[^/]+".join(map(re.escape, _PLACEHOLDER.split(template))) for template in self.templates)
        return re.compile(rf"(^|/)({'|'.join(names)})\Z")

    def marker(self, path: str) -> Entry | None:
        return self._entry(companion_path(self._complete.marker, path)) if self._complete.marker else None

    def checksum(self, path: str) -> Entry | None:
        return self._entry(companion_path(self._complete.checksum, path)) if self._complete.checksum else None

    def hold_back(self, files: Sequence[FileRecord]) -> dict[str, str]:
        """By path, what each file that has to wait is waiting for. The file list notes that too."""
        if not self.templates:
            return {}
        unloaded = [file for file in files if not file.is_loaded]
        lacking = {file.path: what for file in unloaded if (what := self._lacking(file))}
        noted = []
        for file in unloaded:
            note = f"{_WAITING}{lacking[file.path]}." if file.path in lacking else None
            if note != file.note and (note or (file.note or "").startswith(_WAITING)):
                noted.append(replace(file, note=note))
        self._services.ledger.files.save(self._name, noted)
        return lacking

    def _lacking(self, file: FileRecord) -> str | None:
        for template in self.templates:
            if self._entry(path := companion_path(template, file.path)) is None:
                return path
        marker = self.marker(file.path)
        return f"a new {marker.path}" if marker and self._is_used_up(marker, file) else None

    def _is_used_up(self, marker: Entry, file: FileRecord) -> bool:
        """Whether it was left over from the delivery that this file follows, as yesterday's marker may be."""
        loaded = self._loaded.get(dirname(file.path) if self._takes_folders else file.path, [])
        if any((d.path, d.size, d.modified) == (file.path, file.size, file.modified) for d in loaded):
            return False
        return any(delivery.placement.marker == version_of(marker) for delivery in loaded)

    @cached_property
    def _loaded(self) -> dict[str, list[Delivery]]:
        """By folder or by path, whichever is a delivery."""
        found: dict[str, list[Delivery]] = {}
        for delivery in self._services.ledger.deliveries.all(self._name):
            found.setdefault(dirname(delivery.path) if self._takes_folders else delivery.path, []).append(delivery)
        return found

    def retry_with_new_checksums(self) -> None:
        """A file that failed is pending again once its checksum file has changed."""
        if not self._complete.checksum:
            return
        files, retried = self._services.ledger.files, []
        for file in files.with_status(self._name, "failed"):
            checked_by = [text for text in file.waits_on or () if text.startswith(CHECKSUM_VERSION)]
            checksum = self.checksum(file.path) if checked_by else None
            if checksum and CHECKSUM_VERSION + version_of(checksum) not in checked_by:
                retried.append(file.retried())
        files.save(self._name, retried)
