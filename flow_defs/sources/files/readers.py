"""A file that several pipelines read is archived or deleted only when the last of them has loaded it."""

from collections.abc import Iterator, Sequence

from flow_defs.ledger.file_state import FileRecord, FileState
from flow_defs.services import Services
from flow_defs.sources.files.collection import FileCollection
from flow_defs.spec.builtin_sources import FilesConfig
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.systems import FilesSystem


def other_readers(services: Services, pipeline: Pipeline, files: Sequence[FileRecord]) -> dict[str, list[FileRecord]]:
    """By path, the other pipelines' records of each file. A file that one of them still needs is left out."""
    store = services.system_store(pipeline.source.system)
    readers: dict[str, list[FileRecord]] = {file.path: [] for file in files}
    for other in other_file_pipelines(services, pipeline):
        collection = FileCollection(services, other)
        their_paths = {file.path: path for file in files if (path := collection.path_of(store.locate(file.path)))}
        their_files = services.ledger.files.named(other.name, their_paths.values())
        for file in files:
            if file.path not in their_paths or file.path not in readers:
                continue
            theirs = their_files.get(their_paths[file.path])
            if theirs and _is_done_with(other, theirs, file) and not _takes_precedence(other, theirs, pipeline, file):
                readers[file.path].append(theirs)
            else:
                del readers[file.path]
    return readers


def other_file_pipelines(services: Services, pipeline: Pipeline) -> Iterator[Pipeline]:
    """Broken ones too: they will want their files once they are fixed."""
    for other in filter(None, (file.pipeline for file in services.project.files)):
        system = services.settings.systems.get(other.source.system or "")
        reads_files = isinstance(other.source, FilesConfig) and isinstance(system, FilesSystem)
        if reads_files and other.name != pipeline.name:
            yield other


def _is_done_with(other: Pipeline, theirs: FileRecord, mine: FileRecord) -> bool:
    if other.source.read == "full" or other.runtime.after.external:
        return False
    # A file that they only skipped is REMOVED too once it has gone, so that counts only if there is nothing to lose.
    is_done = theirs.state == FileState.LOADED or (theirs.state == FileState.REMOVED and mine.is_gone)
    return is_done and theirs.version == mine.version


def _takes_precedence(other: Pipeline, theirs: FileRecord, pipeline: Pipeline, mine: FileRecord) -> bool:
    """Archiving wins over deleting, and in one archive the longer retention wins."""
    their_archive, my_archive = archive_url_of(theirs), archive_url_of(mine)
    if their_archive is None:
        return False
    their_days, my_days = other.runtime.after.retention_days, pipeline.runtime.after.retention_days
    keeps_longer = my_days is not None and (their_days is None or their_days > my_days)
    return my_archive is None or (their_archive == my_archive and keeps_longer)


def archive_url_of(file: FileRecord) -> str | None:
    return file.after.archive_url if file.after else None
