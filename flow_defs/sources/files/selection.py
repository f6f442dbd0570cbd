"""Which files a run takes, and what each means for the rows that are already loaded."""

import time
from collections.abc import Sequence
from typing import Any

from flow_defs.ledger.database import AnyRow
from flow_defs.problems import FlowError, UsageError, some, suggest
from flow_defs.sources.files.collection import Collection
from flow_defs.sources.files.patterns import Pattern
from flow_defs.sources.files.sync import DELIVERED_AGAIN, return_doubles, whole_digests
from flow_defs.sources.source import Run, Selection
from flow_defs.spec.runtime import Files
from flow_defs.storage.store import Store, UnreadableError

_LOADED_BEFORE = (
    "This file was loaded before, and loading it again would add to those rows. Say what is meant with "
    "files.on_change: append (they are new rows), replace (it is a correction) or skip."
)


def narrowed(rows: Sequence[AnyRow], wanted: Files) -> list[AnyRow]:
    """The rows that pass the filters."""
    if wanted.select:
        paths = {row.path for row in rows}
        chosen: set[str] = set()
        for pattern in map(Pattern, wanted.select):
            chosen |= {pattern.text} if pattern.text in paths else set(filter(pattern.matches, paths))
        rows = [row for row in rows if row.path in chosen]
    return [
        row
        for row in rows
        if (not wanted.status or row.status in wanted.status)
        and (wanted.min_size is None or row.size >= wanted.min_size)
        and (wanted.max_size is None or row.size <= wanted.max_size)
        and (wanted.modified_after is None or row.modified > wanted.modified_after.timestamp())
        and (wanted.modified_before is None or row.modified < wanted.modified_before.timestamp())
    ]


def unfinished(store: Store, rows: Sequence[AnyRow], settle_seconds: float | None) -> tuple[set[str], list[str]]:
    """The files that may still grow, and a note on each kind. A run by hand does not wait for files to settle."""
    still_open = store.being_written(row.path for row in rows)
    recent = set()
    if settle_seconds is not None:
        since = time.time() - settle_seconds
        recent = {row.path for row in rows if not row.loaded and row.changed_at > since} - still_open
    notes = [f"Waiting for {some(sorted(recent))} to stop changing."] if recent else []
    if still_open:
        notes.append(f"Waiting for {some(sorted(still_open))}: still open for writing.")
    return recent | still_open, notes


def candidates(run: Run, retried: Selection | None, notes: list[str]) -> list[AnyRow]:
    """The files to load, oldest first, before limits and before asking whether they were loaded already."""
    wanted, files, name = run.runtime.files, run.services.ledger.files, run.pipeline.name
    takes_all = run.pipeline.source.read == "full" or run.runtime.reprocess.resets
    known = files.where(name) if takes_all or wanted.select else files.with_status(name, "pending", "failed")
    paths = {row.path for row in known if row.status != "missing"}
    for pattern in map(Pattern, wanted.select):
        if pattern.text not in paths and not any(map(pattern.matches, paths)):
            hint = suggest(pattern.text, sorted(paths)[:1000]) if paths else "The collection is empty."
            raise UsageError(
                f"files.select: '{pattern.text}' matches no file; paths are relative to the system. {hint}"
            )
    present = [row for row in known if not row.gone]
    rows = chosen = [row for row in narrowed(present, wanted) if takes_all or row.status in ("pending", "failed")]
    if retried is not None and not (run.pipeline.overwrites and run.pipeline.source.read == "full"):
        same = {split.source for split in retried.splits} | set(retried.faults)
        rows = [row for row in rows if row.path in same]
    elif retried is None and not wanted.include_failed and not run.runtime.reprocess.resets:
        rows = [row for row in rows if row.status != "failed"]
    store = run.services.system_store(run.pipeline.source.system)
    unsettled, waiting = unfinished(store, rows, wanted.settle_seconds if run.automatic else None)
    if unsettled:
        notes += waiting
        rows = (
            []
            if run.pipeline.overwrites or run.runtime.reprocess.resets
            else [row for row in rows if row.path not in unsettled]
        )
    if (
        run.is_keyed
        and takes_all
        and not run.runtime.reprocess.resets
        and not run.pipeline.overwrites
        and len(rows) < len(chosen)
    ):
        # Without the files that are left out, older ones would put their values back.
        rows = [row for row in rows if not row.loaded]
    if run.pipeline.overwrites and rows:
        taken = {row.path for row in rows}
        if failed := [row.path for row in present if row.status == "failed" and row.path not in taken]:
            raise FlowError(
                f"An overwrite cannot work from part of its files, and {some(failed)} failed. Mend or remove it."
            )
    return rows


class Verdicts:
    """Sorts candidates into those to load, to skip and to fail."""

    def __init__(self, run: Run, collection: Collection, rows: Sequence[AnyRow], selection: Selection) -> None:
        self._run = run
        self._collection = collection
        self._selection = selection
        self._files = run.services.ledger.files
        self.deliveries = {} if run.wipes else self._files.deliveries(run.pipeline.name, (row.path for row in rows))
        self.skipped: dict[str, dict[str, Any]] = {}
        self._digests: dict[str, str] = {}
        self._seen: dict[str, str] = {}

    def should_load(self, row: AnyRow) -> bool:
        try:
            return self._judge(row)
        except UnreadableError as error:
            return self._fail(row, str(error))

    def _judge(self, row: AnyRow) -> bool:
        run, effects = self._run, self._selection.effects
        earlier, on_change = self.deliveries.get(row.path, []), run.runtime.files.on_change
        if earlier and (last := earlier[-1]).only_in is not None:
            is_same = last.size == row.size and last.digest == self._digest(row)
            # A restored table may have rows of a version that a lost one had replaced.
            is_nowhere = all(delivery.only_in == [] and not delivery.replaced for delivery in earlier)
            if is_same or (is_nowhere and not row.returned and on_change is None):
                # It takes the place of the delivery that a table has lost.
                effects.reread[row.path] = last.load
            if on_change != "replace" and (is_nowhere or (on_change == "skip" and not run.appends)):
                earlier = []
        if self._was_read_from_the_archive(row, earlier):
            return self._skip(row, DELIVERED_AGAIN, loaded=True)
        if row.loaded and not row.forced and run.pipeline.source.read != "full" and not run.runtime.reprocess.resets:
            return self._skip(row, "Its rows are loaded; only a later attempt to load it again failed.", loaded=True)
        if earlier and not row.returned and on_change == "skip":
            return self._skip(row, "Loaded before, and skipped this time because of files.on_change.", row.loaded)
        if run.runtime.files.skip_identical and not row.loaded and (twin := self._twin(row)):
            self._selection.identical[row.path] = twin
            return self._skip(row, f"Skipped: the same bytes as {twin}.", loaded=False)
        if earlier and on_change == "replace":
            if reason := self._cannot_replace(row, earlier):
                return self._fail(row, reason)
            effects.replaced.append(row.path)
        elif earlier and run.appends and not row.returned and on_change is None:
            return self._fail(row, _LOADED_BEFORE)
        elif earlier and row.loaded and not run.appends:
            effects.reread[row.path] = earlier[-1].load
        return True

    def _was_read_from_the_archive(self, row: AnyRow, earlier: Sequence[AnyRow]) -> bool:
        """It was put back while a recovery was loading its copy, so the sync took it for owed."""
        run = self._run
        if not row.returned or row.forced or run.runtime.reprocess.resets or run.pipeline.source.read == "full":
            return False
        comparable = earlier if return_doubles(run.services, run.pipeline, run.runtime) else earlier[-1:]
        loaded = whole_digests(comparable, row.size)
        return bool(loaded) and self._digest(row) in loaded

    def _skip(self, row: AnyRow, note: str, loaded: bool) -> bool:
        self._selection.effects.reread.pop(row.path, None)
        self.skipped[row.path] = {"status": "processed", "note": note, "error": None, "loaded": loaded, "forced": False}
        if row.status != "processed":
            self._selection.notes.append(f"{row.path}: {note}")
        return False

    def _fail(self, row: AnyRow, reason: str) -> bool:
        self._selection.faults[row.path] = reason
        return False

    def _digest(self, row: AnyRow) -> str:
        if row.path not in self._digests:
            self._digests[row.path] = self._collection.store.digest(row.path, row.version)
        return self._digests[row.path]

    def _twin(self, row: AnyRow) -> str | None:
        digest = self._digest(row)
        loaded = (
            ()
            if self._run.wipes
            else self._files.deliveries_of_content(self._run.pipeline.name, [digest]).get(digest, ())
        )
        names = [d.path for d in loaded if d.only_in or not d.lacking] + [self._seen.setdefault(digest, row.path)]
        return next((name for name in names if name != row.path), None)

    def _cannot_replace(self, row: AnyRow, earlier: Sequence[AnyRow]) -> str | None:
        if not all(delivery.traced for delivery in earlier):
            return (
                "This file's earlier rows were loaded without the source_file metadata column, so on_change: replace "
                "cannot find them. Delete them yourself, then use on_change: append."
            )
        pipeline = self._run.pipeline
        others = {name for target in pipeline.target_names for name in self._run.services.project.writers(target)}
        for name in sorted(others - {pipeline.name}):
            if any(delivery.traced for delivery in self._files.deliveries(name, [row.path]).get(row.path, ())):
                return f"on_change: replace would also remove the rows that {name} loaded from a file of this path."
        return None
