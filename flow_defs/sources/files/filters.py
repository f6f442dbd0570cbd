"""Narrowing a list of files: by the `files` parameters, and to those that have stopped changing."""

import time
from collections.abc import Sequence

from flow_defs.ledger.file_state import FileRecord
from flow_defs.problems import some
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.companions import waiting_notes
from flow_defs.spec.patterns import Pattern
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.runtime import Files


def narrowed(files: Sequence[FileRecord], wanted: Files) -> list[FileRecord]:
    if wanted.select:
        paths = {file.path for file in files}
        chosen: set[str] = set()
        for pattern in map(Pattern, wanted.select):
            chosen |= {pattern.text} if pattern.text in paths else set(filter(pattern.matches, paths))
        files = [file for file in files if file.path in chosen]
    return [file for file in files if _passes(file, wanted)]


def of_days(collection: FileCollection, files: Sequence[FileRecord], wanted: Files) -> list[FileRecord]:
    days = {day.isoformat() for day in wanted.days}
    return [file for file in files if not days or collection.day_of(file.path) in days]


def _passes(file: FileRecord, wanted: Files) -> bool:
    return (
        (not wanted.status or file.status in wanted.status)
        and (wanted.min_size is None or file.size >= wanted.min_size)
        and (wanted.max_size is None or file.size <= wanted.max_size)
        and (wanted.modified_after is None or file.modified > wanted.modified_after.timestamp())
        and (wanted.modified_before is None or file.modified < wanted.modified_before.timestamp())
    )


def unfinished(
    collection: FileCollection, files: Sequence[FileRecord], settle_seconds: float | None
) -> tuple[set[str], list[str]]:
    """The files that may not be whole, and a note on each kind. Without `settle_seconds`, their age is no reason."""
    lacking = collection.companions.hold_back(files)
    still_open = collection.store.being_written(file.path for file in files)
    recent = set()
    if settle_seconds is not None:
        since = time.time() - settle_seconds
        recent = {file.path for file in files if not file.is_loaded and file.changed_at > since} - still_open
    notes = [f"Waiting for {some(sorted(recent))} to stop changing."] if recent else []
    if still_open:
        notes.append(f"Waiting for {some(sorted(still_open))}: still open for writing.")
    return recent | still_open | lacking.keys(), notes + waiting_notes(lacking)


def settled_deliveries(pipeline: Pipeline, files: Sequence[FileRecord], growing: set[str]) -> list[FileRecord]:
    """Without those that may still grow, and without the other parts of their deliveries."""
    if growing and pipeline.needs_all_its_input:
        return []
    folders = set(map(folder_of, growing)) if takes_folders(pipeline) else set()
    return [file for file in files if file.path not in growing and folder_of(file.path) not in folders]


def takes_folders(pipeline: Pipeline) -> bool:
    return pipeline.source.delivery_unit == "folder"


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]
