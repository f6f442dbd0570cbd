"""The files that a run may take, before its limits and before asking whether they were loaded already."""

from collections.abc import Sequence

from flow_defs.ledger.file_state import FileRecord
from flow_defs.problems import FlowError, UsageError, some, suggest
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.filters import folder_of, narrowed, of_days, settled_deliveries, takes_folders, unfinished
from flow_defs.sources.files.settling import Settling
from flow_defs.sources.run import Run
from flow_defs.sources.selection import Selection
from flow_defs.spec.patterns import Pattern


def candidates(
    run: Run, collection: FileCollection, retried: Selection | None, settled: Settling, notes: list[str]
) -> list[FileRecord]:
    known = _known_files(run)
    _require_matches(run.runtime.files.select, known)
    present = [file for file in known if not file.is_gone and _may_be_taken(run, file)]
    chosen = of_days(collection, narrowed(present, run.runtime.files), run.runtime.files)
    if not run.reads_everything:
        chosen = [file for file in chosen if file.status in ("pending", "failed")]
    files = _without_failed(run, chosen) if retried is None else _same_as_before(run, chosen, retried)
    if takes_folders(run.pipeline):
        files = _with_waiting_parts(files, present)
    files = _settled(run, collection, files, settled, notes)
    if run.pipeline.needs_all_its_input and files:
        _require_none_left_failed(present, files)
    return files


def _may_be_taken(run: Run, file: FileRecord) -> bool:
    if file.status == "dismissed":
        return run.resets and file.path in run.runtime.files.select
    return file.status != "unmatched"


def _with_waiting_parts(files: Sequence[FileRecord], present: Sequence[FileRecord]) -> list[FileRecord]:
    """A folder goes together, its failed files too."""
    folders, paths = {folder_of(file.path) for file in files}, {file.path for file in files}
    waiting = (file for file in present if file.status in ("pending", "failed") and file.path not in paths)
    return [*files, *(file for file in waiting if folder_of(file.path) in folders)]


def _known_files(run: Run) -> list[FileRecord]:
    file_list, name = run.services.ledger.files, run.pipeline.name
    if run.reads_everything or run.runtime.files.select:
        return file_list.all(name)
    return file_list.with_status(name, "pending", "failed")


def _require_matches(globs: Sequence[str], known: Sequence[FileRecord]) -> None:
    paths = {file.path for file in known if file.status != "missing"}
    for pattern in map(Pattern, globs):
        if pattern.text not in paths and not any(map(pattern.matches, paths)):
            hint = suggest(pattern.text, sorted(paths)[:1000]) if paths else "The collection is empty."
            raise UsageError(
                f"files.select: '{pattern.text}' matches no file; paths are relative to the system. {hint}"
            )


def _without_failed(run: Run, files: list[FileRecord]) -> list[FileRecord]:
    if run.runtime.files.include_failed or run.resets:
        return files
    return [file for file in files if file.status != "failed"]


def _same_as_before(run: Run, files: list[FileRecord], retried: Selection) -> list[FileRecord]:
    """A retry takes the files of the run that failed, unless the table is rebuilt from all of them."""
    if run.pipeline.overwrites and run.pipeline.source.read == "full":
        return files
    same = {split.source for split in retried.splits} | set(retried.faults)
    return [file for file in files if file.path in same]


def _settled(
    run: Run, collection: FileCollection, files: list[FileRecord], settled: Settling, notes: list[str]
) -> list[FileRecord]:
    growing, reasons = unfinished(collection, files, settled.least_age())
    notes += reasons
    if growing and run.resets:
        return []
    return settled_deliveries(run.pipeline, files, growing)


def _require_none_left_failed(present: Sequence[FileRecord], taken: Sequence[FileRecord]) -> None:
    paths = {file.path for file in taken}
    if failed := [file.path for file in present if file.status == "failed" and file.path not in paths]:
        raise FlowError(
            f"An overwrite cannot work from part of its files, and {some(failed)} failed. Fix, remove or dismiss it. "
            "If each file is a delivery of its own, set source.delivery: file."
        )
