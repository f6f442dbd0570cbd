"""What each candidate means for the rows that are already loaded: it is loaded, skipped, or fails."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.records import Delivery
from flow_defs.sources.files.sync import DELIVERED_AGAIN, digests_in_every_table, would_double_old_versions
from flow_defs.sources.run import Run
from flow_defs.sources.selection import Selection
from flow_defs.storage.store import Store, UnreadableError

_LOADED_BEFORE = (
    "This file was loaded before, and loading it again would add to those rows. Say what is meant with "
    "files.on_change: append (they are new rows), replace (it is a correction) or skip."
)


class Skip(NamedTuple):
    note: str
    is_loaded: bool

    def apply(self, file: FileRecord) -> FileRecord:
        return file.skipped(self.note, is_loaded=self.is_loaded)


class Verdicts:
    """Faults, notes and replaced files go to the selection."""

    def __init__(self, run: Run, store: Store, files: Sequence[FileRecord], selection: Selection) -> None:
        self._run = run
        self._on_change = run.runtime.files.on_change
        self._selection = selection
        self._ledger = run.services.ledger
        self._digest_of = cache(store.digest)
        paths = () if run.wipes else (file.path for file in files)
        self._deliveries = self._ledger.deliveries.by_path(run.pipeline.name, paths)
        # The first of this run's files with each digest.
        self._first_with: dict[str, str] = {}
        self.skipped: dict[str, Skip] = {}
        # The files that take the place of a delivery, each with that delivery's load.
        self.reread: dict[str, int] = {}

    def should_load(self, file: FileRecord) -> bool:
        try:
            earlier = self._earlier_deliveries(file)
            if skip := self._reason_to_skip(file, earlier):
                self._skip(file, skip)
                return False
            fault = self._relate_to(file, earlier) if earlier else None
        except UnreadableError as error:
            fault = str(error)
        if fault:
            self._selection.faults[file.path] = fault
        return fault is None

    def times_loaded_before(self, path: str) -> int:
        return len(self._deliveries.get(path, ())) - (path in self.reread)

    def _earlier_deliveries(self, file: FileRecord) -> list[Delivery]:
        """Those whose rows the file would add to or replace. Rows that the tables have lost are in nobody's way."""
        earlier = self._deliveries.get(file.path, [])
        if not earlier or not earlier[-1].awaits_reload:
            return earlier
        lost = earlier[-1]
        is_same = lost.size == file.size and lost.digest == self._digest(file)
        # A restored table may have rows of a version that a lost one had replaced.
        is_in_no_table = all(delivery.held_by == [] and not delivery.replaced for delivery in earlier)
        if is_same or (is_in_no_table and not file.redelivered and self._on_change is None):
            self.reread[file.path] = lost.load
        if self._on_change == "replace":
            return earlier
        return [] if is_in_no_table or (self._on_change == "skip" and not self._run.appends) else earlier

    def _reason_to_skip(self, file: FileRecord, earlier: Sequence[Delivery]) -> Skip | None:
        is_wanted_again = file.is_reset or self._run.reads_everything
        if not is_wanted_again and self._was_read_from_the_archive(file, earlier):
            return Skip(DELIVERED_AGAIN, is_loaded=True)
        if not is_wanted_again and file.is_loaded:
            return Skip("Its rows are loaded; only a later attempt to load it again failed.", is_loaded=True)
        if earlier and not file.redelivered and self._on_change == "skip":
            return Skip("Loaded before, and skipped this time because of files.on_change.", file.is_loaded)
        if self._run.runtime.files.skip_identical and not file.is_loaded and (twin := self._twin(file)):
            self._selection.identical[file.path] = twin
            return Skip(f"Skipped: the same bytes as {twin}.", is_loaded=False)
        return None

    def _relate_to(self, file: FileRecord, earlier: Sequence[Delivery]) -> str | None:
        """Notes what becomes of its earlier rows. Gives the reason if it cannot be loaded on top of them."""
        if self._on_change == "replace":
            if reason := self._cannot_replace(file, earlier):
                return reason
            self._selection.replaced.append(file.path)
        elif self._run.appends:
            if not file.redelivered and self._on_change is None:
                return _LOADED_BEFORE
        elif file.is_loaded:
            self.reread[file.path] = earlier[-1].load
        return None

    def _was_read_from_the_archive(self, file: FileRecord, earlier: Sequence[Delivery]) -> bool:
        """It was put back while a recovery was loading its copy, so the sync took it for lost."""
        if not file.redelivered:
            return False
        comparable = (
            earlier
            if would_double_old_versions(self._run.services, self._run.pipeline, self._run.runtime)
            else earlier[-1:]
        )
        loaded = digests_in_every_table(comparable, file.size)
        return bool(loaded) and self._digest(file) in loaded

    def _skip(self, file: FileRecord, skip: Skip) -> None:
        self.reread.pop(file.path, None)
        self.skipped[file.path] = skip
        if file.status != "processed":
            self._selection.notes.append(f"{file.path}: {skip.note}")

    def _digest(self, file: FileRecord) -> str:
        return self._digest_of(file.path, file.version)

    def _twin(self, file: FileRecord) -> str | None:
        """Another file with the same bytes, in a table or earlier in this run."""
        digest = self._digest(file)
        paths = []
        if not self._run.wipes:
            same = self._ledger.deliveries.by_digest(self._run.pipeline.name, [digest]).get(digest, [])
            paths = [delivery.path for delivery in same if delivery.held_by or not delivery.lacking]
        paths.append(self._first_with.setdefault(digest, file.path))
        return next((path for path in paths if path != file.path), None)

    def _cannot_replace(self, file: FileRecord, earlier: Sequence[Delivery]) -> str | None:
        if not all(delivery.traced for delivery in earlier):
            return (
                "This file's earlier rows were loaded without the source_file metadata column, so on_change: replace "
                "cannot find them. Delete them yourself, then use on_change: append."
            )
        pipeline = self._run.pipeline
        others = {name for target in pipeline.target_names for name in self._run.services.project.writers(target)}
        for name in sorted(others - {pipeline.name}):
            theirs = self._ledger.deliveries.by_path(name, [file.path]).get(file.path, ())
            if any(delivery.traced for delivery in theirs):
                return f"on_change: replace would also remove the rows that {name} loaded from a file of this path."
        return None
