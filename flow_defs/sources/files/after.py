"""What follows a load of files: archiving or deleting them, and retention. All of it can be repeated after a crash."""

from collections.abc import Iterator
from dataclasses import replace

from flow_defs.ledger.file_state import AfterAction, FileRecord
from flow_defs.problems import FlowError, OutageError, plural
from flow_defs.services import Services
from flow_defs.sources.files.archiver import Archiver
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.readers import other_readers
from flow_defs.sources.files.retention import apply_retention
from flow_defs.spec.builtin_sources import FilesConfig
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.places import DEFAULT_ARCHIVE, lies_in
from flow_defs.spec.runtime import Runtime

_FILES_AT_ONCE = 5000


def after_action(pipeline: Pipeline, runtime: Runtime) -> AfterAction | None:
    after = runtime.after
    if after.action == "keep" or after.external:
        return None
    url = (after.archive_url or DEFAULT_ARCHIVE) if after.action == "archive" else None
    return AfterAction(archive_url=url, is_default=after == pipeline.runtime.after)


def clean_up_files(services: Services, pipeline: Pipeline, runtime: Runtime) -> list[str]:
    """Also for the pipelines that share its files, since this may have been the last to load them. Gives warnings."""
    if runtime.after.external:
        return []
    warnings = []
    for sharing in _pipelines_in_the_same_folders(services, pipeline):
        warnings += _remove_loaded_files(services, sharing)
    if runtime.after.action != "keep":
        for path, place in FileCollection(services, pipeline).sweep_deleted(runtime.after).items():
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


def _pipelines_in_the_same_folders(services: Services, pipeline: Pipeline) -> Iterator[Pipeline]:
    mine = services.system_store(pipeline.source.system).url
    for other in services.project.pipelines.values():
        if isinstance(other.source, FilesConfig) and (other.name == pipeline.name or not other.runtime.after.external):
            theirs = services.system_store(other.source.system).url
            if lies_in(theirs, mine) or lies_in(mine, theirs):
                yield other


def _remove_loaded_files(services: Services, pipeline: Pipeline) -> list[str]:
    due = _due_files(services, pipeline)
    if not due or pipeline.source.read == "full":
        return []
    if broken := [file.document.file for file in services.project.files if file.pipeline is None]:
        return [f"Files stay where they are while {broken[0]} is broken: it may have to read them too."]
    failures = []
    for start in range(0, len(due), _FILES_AT_ONCE):
        files = due[start : start + _FILES_AT_ONCE]
        readers = other_readers(services, pipeline, files)
        ready = [file for file in files if file.is_gone or file.path in readers]
        try:
            Archiver(services, pipeline, readers).archive_or_delete(ready)
        except FlowError as error:
            failures.append(str(error))
    if not failures:
        return []
    left = plural(len(services.ledger.files.with_after_action(pipeline.name)), "loaded file")
    return [f"{left} could not be archived or deleted; the next run tries again. {failures[0]}"]


def _due_files(services: Services, pipeline: Pipeline) -> list[FileRecord]:
    """What a run was told to do stands. What the pipeline's file said follows that file as it is now."""
    file_list, default = services.ledger.files, after_action(pipeline, pipeline.runtime)
    files = file_list.with_after_action(pipeline.name)
    outdated = [
        replace(file, after=default and replace(default, digest=file.after.digest))
        for file in files
        if file.after and file.after.is_default and (default is None or default.archive_url != file.after.archive_url)
    ]
    if outdated:
        file_list.save(pipeline.name, outdated)
        files = file_list.with_after_action(pipeline.name)
    return [file for file in files if file.status == "processed"]
