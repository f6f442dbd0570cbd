"""The files that come with a delivery without being one: its marker, and its checksum."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from posixpath import basename, dirname, join

from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.records import Delivery
from flow_defs.problems import some
from flow_defs.services import Services
from flow_defs.spec.pipeline import Pipeline
from flow_defs.storage.store import Entry, Store

# The last one, and before it those of formats and packings: claims.acme.csv.gz.pgp is claims.acme.
_KNOWN = "csv|tsv|psv|txt|dat|jsonl?|ndjson|parquet|pq|xls[xm]?|tar|tgz|zip|gz|gzip|bz2|zstd?"
_EXTENSIONS = re.compile(rf"(?<=.)(\.({_KNOWN}))*\.[a-z][a-z0-9]{{0,6}}$", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\{file\}|\{stem\}")
_WAITING = "Waiting for "
# In a failed file's `waits_on`, before the version of its checksum file. No target has a space in its name.
CHECKSUM_VERSION = "checksum "
# In a pending file's `waits_on`: its bytes may be loaded. A sync finds that out once its companions are there.
A_COMPARISON = "a comparison"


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
        self._store = store
        self._entry = cache(store.entry)
        # By path, those that a listing has come across.
        self.listed: dict[str, Entry] = {}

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
        lacking = {file.path: "the next sync" for file in unloaded if file.waits_on == [A_COMPARISON]}
        lacking |= {file.path: what for file in unloaded if (what := self.lacking(file))}
        noted = []
        for file in unloaded:
            note = f"{_WAITING}{lacking[file.path]}." if file.path in lacking else None
            if note != file.note and (note or (file.note or "").startswith(_WAITING)):
                noted.append(replace(file, note=note))
        self._services.ledger.files.save(self._name, noted)
        return lacking

    def lacking(self, file: FileRecord) -> str | None:
        for template in self.templates:
            if self._entry(path := companion_path(template, file.path)) is None:
                return path
        marker = self.marker(file.path)
        return f"a new {marker.path}" if marker and self._is_used_up(marker, file) else None

    def _is_used_up(self, marker: Entry, file: FileRecord) -> bool:
        """Whether it was left over from the version that this file follows, as yesterday's marker may be."""
        if file.released_by and file.released_by[0] == version_of(marker):
            # A checksum tells a part from the whole, so the file alone may be sent again.
            return file.released_by[1:] != [file.size, file.modified] and not self._complete.checksum
        loaded = self._delivered_with(file)
        if any((d.path, d.size, d.modified) == (file.path, file.size, file.modified) for d in loaded):
            return False
        return any(delivery.placement.marker == version_of(marker) for delivery in loaded)

    def has_new_marker(self, file: FileRecord) -> bool:
        """By the last listing."""
        marker = self.listed.get(companion_path(self._complete.marker, file.path)) if self._complete.marker else None
        if marker is None or (file.released_by and file.released_by[0] == version_of(marker)):
            return False
        return all(delivery.placement.marker != version_of(marker) for delivery in self._delivered_with(file))

    def released(self, files: Iterable[FileRecord]) -> list[FileRecord]:
        """Those that a marker has released, with a note of it. One that has changed since is not what it stands for."""
        marked = ((file, marker) for file in files if (marker := self.marker(file.path)))
        return [
            replace(file, released_by=[version_of(marker), file.size, file.modified])
            for file, marker in marked
            if (now := self._store.entry(file.path)) and now.version == file.version
        ]

    def _delivered_with(self, file: FileRecord) -> list[Delivery]:
        return self._loaded.get(dirname(file.path) if self._takes_folders else file.path, [])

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
                retried.append(replace(file.retried(), waits_on=[A_COMPARISON]))
        files.save(self._name, retried)
