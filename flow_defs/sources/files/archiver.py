"""Moves loaded files to their archive, or deletes them. Only the very bytes that were loaded are removed."""

import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import PurePosixPath
from typing import BinaryIO, NamedTuple

from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.records import ArchivedFile
from flow_defs.problems import FlowError, OutageError
from flow_defs.services import Services
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.companion_remover import CompanionRemover
from flow_defs.sources.files.readers import archive_url_of
from flow_defs.sources.files.retention import archived_name
from flow_defs.spec.pipeline import Pipeline
from flow_defs.storage.store import ChangedError, Entry, StillWrittenError, Store, UndecryptableError


class _Outcome(NamedTuple):
    file: FileRecord
    copy: Entry | None
    is_gone: bool
    # The source has other bytes under the very same version.
    is_replaced: bool = False


class _OtherBytes(Exception):
    """The file has the version that was loaded, but not its bytes."""


class Archiver:
    def __init__(self, services: Services, pipeline: Pipeline, readers: Mapping[str, Sequence[FileRecord]]) -> None:
        """`readers` has, by path, the records that other pipelines have of the same file."""
        self._ledger = services.ledger
        self._name = pipeline.name
        self._readers = readers
        self._collection = FileCollection(services, pipeline)
        self._source = self._collection.store
        self._contents = self._collection.contents
        self._companions = CompanionRemover(services, pipeline, self._collection)

    def archive_or_delete(self, files: Sequence[FileRecord]) -> None:
        """A file that fails holds up no other, and its error is raised at the end."""
        still_open = self._source.being_written(file.path for file in files if not file.is_gone)
        failure: FlowError | None = StillWrittenError(min(still_open)) if still_open else None
        outcomes: list[_Outcome] = []
        for file in self._choose_places([file for file in files if file.path not in still_open]):
            try:
                self._companions.look_at(file)
                outcomes += filter(None, [self._remove(file)])
            except FlowError as error:
                failure = error
        # If this fails, the files are still due, and the next run comes back to it.
        copies = self._companions.archive([outcome.file for outcome in outcomes if outcome.copy])
        self._companions.delete([outcome.file for outcome in outcomes if outcome.is_gone])
        with self._ledger.transaction():
            self._note_in_file_lists(outcomes)
            self._note_copies([*((outcome.file, outcome.copy) for outcome in outcomes if outcome.copy), *copies])
        if failure:
            raise failure

    def _choose_places(self, files: Sequence[FileRecord]) -> list[FileRecord]:
        """Notes a free path in the archive for each. Gives the files that are still due, as the ledger has them now."""
        placed = []
        for file in files:
            if file.after and file.after.archive_url and file.after.place is None and not file.is_gone:
                archive = self._collection.archive(file.after.archive_url)
                place = next(name for name in _names_for(file.path) if archive.entry(name) is None)
                placed.append(replace(file, after=replace(file.after, place=place)))
        self._ledger.files.save(self._name, placed)
        saved = self._ledger.files.named(self._name, (file.path for file in placed))
        pairs = ((saved.get(file.path, file), file) for file in files)
        return [now for now, before in pairs if now.after and now.version == before.version]

    def _remove(self, file: FileRecord) -> _Outcome | None:
        """None if nothing was done."""
        try:
            archived = self._archive(file)
        except _OtherBytes:
            return _Outcome(file, None, is_gone=False, is_replaced=True)
        if archived and any(_archives_elsewhere(reader, file) for reader in self._readers.get(file.path, ())):
            # The last to make its copy removes the file.
            return _Outcome(file, archived, is_gone=False)
        try:
            self._source.delete_content(file.path, file.version, partial(self._is_loaded_content, file))
        except ChangedError:
            # If another version is there, the next sync finds out whether it is new or only touched.
            found = self._source.entry(file.path)
            is_replaced = found is not None and found.version == file.version
            return (
                _Outcome(file, archived, found is None, is_replaced) if archived or not found or is_replaced else None
            )
        return _Outcome(file, archived, is_gone=True)

    def _archive(self, file: FileRecord) -> Entry | None:
        """The copy of the loaded bytes in the archive. None if none is wanted, or those bytes are gone."""
        after = file.after
        if after is None or after.archive_url is None:
            return None
        archive = self._collection.archive(after.archive_url)
        if after.place and self._copy_to(archive, after.place, file):
            return archive.entry(after.place)
        in_source = self._source.entry(file.path)
        if in_source is None or in_source.version != file.version:
            return None
        self._ledger.files.save(self._name, [replace(file, after=replace(after, place=None))])
        raise OutageError(f"The place of {file.path} in the archive was taken meanwhile.")

    def _copy_to(self, archive: Store, place: str, file: FileRecord) -> bool:
        """Whether the place has the loaded bytes afterwards."""
        if archive.entry(place):
            with archive.open(place) as stream:
                return self._is_loaded_content(file, stream)
        try:
            with archive.writing(place, replace=False) as draft:
                with self._source.open(file.path, file.version) as stream, draft.open("wb") as output:
                    shutil.copyfileobj(stream, output, 1 << 20)
                with draft.open("rb") as copy:
                    if not self._is_loaded_content(file, copy):
                        raise _OtherBytes
        except (ChangedError, FileExistsError):
            return False
        return True

    def _is_loaded_content(self, file: FileRecord, stream: BinaryIO) -> bool:
        with suppress(UndecryptableError):
            return file.after is not None and self._contents.digest_of_copy(file, stream) == file.after.digest
        return False

    def _note_in_file_lists(self, outcomes: Sequence[_Outcome]) -> None:
        # By pipeline and then by path: the outcome, and whether it is that pipeline's copy too.
        affected: dict[str, dict[str, tuple[_Outcome, bool]]] = defaultdict(dict)
        for outcome in outcomes:
            affected[self._name][outcome.file.path] = outcome, True
            for reader in self._readers.get(outcome.file.path, ()):
                has_own_copy = reader.archived_to or _archives_elsewhere(reader, outcome.file)
                affected[reader.pipeline][reader.path] = outcome, not has_own_copy
        for pipeline, by_path in affected.items():
            self._ledger.files.change(pipeline, by_path, partial(_with_outcome, by_path))

    def _note_copies(self, copies: Sequence[tuple[FileRecord, Entry]]) -> None:
        now = time.time()
        archived = {
            (url, entry.path): ArchivedFile(
                pipeline=self._name, url=url, path=entry.path, version=entry.version, archived_at=now
            )
            for file, entry in copies
            if (url := archive_url_of(file))
        }
        self._ledger.archives.add(list(archived.values()))


def _with_outcome(outcomes: Mapping[str, tuple[_Outcome, bool]], file: FileRecord) -> FileRecord:
    outcome, is_its_copy = outcomes[file.path]
    if file.version != outcome.file.version:
        return file
    if outcome.is_replaced:
        # Without a version, the next sync compares its bytes.
        return replace(file, version="")
    if is_its_copy:
        url = archive_url_of(outcome.file)
        file = replace(
            file, after=None, archived_to=archived_name(url, outcome.copy.path) if url and outcome.copy else None
        )
    return file.vanished() if outcome.is_gone else file


def _archives_elsewhere(reader: FileRecord, file: FileRecord) -> bool:
    return archive_url_of(reader) not in (None, archive_url_of(file))


def _names_for(path: str) -> Iterator[str]:
    """a/b.csv.gz, then a/b.2.csv.gz and so on."""
    yield path
    file = PurePosixPath(path)
    stem, dot, extensions = file.name.partition(".")
    for number in count(2):
        yield str(file.with_name(f"{stem}.{number}{dot}{extensions}"))
