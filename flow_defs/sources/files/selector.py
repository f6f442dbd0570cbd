"""Chooses and claims the files of one load."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from flow_defs.formats.input_file import InputFile
from flow_defs.formats.reading import read_chunks
from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.records import Delivery, InputKey
from flow_defs.ledger.updates import (
    CloseAllErrors,
    CloseErrors,
    DropDeliveries,
    DropPendingReloads,
    ReplaceDeliveries,
    Update,
)
from flow_defs.problems import plural
from flow_defs.records.batch import FileFault
from flow_defs.records.split import Split
from flow_defs.sources.files.after import clean_up_files
from flow_defs.sources.files.candidates import candidates
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.lost import LostFiles, is_restored_by_any_run
from flow_defs.sources.files.search import require_searched
from flow_defs.sources.files.sync import sync
from flow_defs.sources.files.verdicts import Verdicts
from flow_defs.sources.selection import PlanContext, Selection, Selector
from flow_defs.spec.runtime import Batch
from flow_defs.storage.store import UnreadableError


class FileSelector(Selector[Delivery]):
    def __init__(self, context: PlanContext, collection: FileCollection) -> None:
        super().__init__(context)
        run = self.run
        self._collection = collection
        self._selection = Selection()
        if not run.resets:
            require_searched(self.services, run.pipeline)
            # What an interrupted run left half archived must not look like a file that changed in place.
            clean_up_files(self.services, run.pipeline, run.runtime)
        if run.runtime.files.sync:
            self._selection.notes += sync(self.services, run.pipeline, run.runtime)
        self._candidates = candidates(run, context.retried, self._selection.notes)
        self._limit = _BatchLimit(run.runtime.batch, self._count_records)
        self._lost_splits: dict[InputKey, Split] = {}
        self._lost_paths: set[str] = set()

    def lost_inputs(self) -> Iterator[Delivery]:
        if self.run.resets or is_restored_by_any_run(self.services, self.run.pipeline):
            return
        lost = LostFiles(self.services, self.run.pipeline)
        retried = {file.path for file in self._candidates}
        for delivery, split in lost.readable(self.run.runtime.files, retried, self._selection):
            self._lost_splits[delivery.key] = split
            yield delivery

    def admit(self, batch: Sequence[Delivery], candidate: Delivery) -> bool:
        split = self._lost_splits[candidate.key]
        # Two versions of one file would be told apart by neither the file list nor `_source_file`.
        if candidate.path in self._lost_paths or not self._limit.has_room_for(split):
            return False
        self._limit.add_last()
        self._lost_paths.add(candidate.path)
        return True

    def select_lost(self, batch: Sequence[Delivery]) -> Selection:
        self._selection.splits = [self._lost_splits[delivery.key] for delivery in batch]
        self._selection.replaced = [delivery.path for delivery in batch if delivery.replaced]
        self._claim()
        return self._selection

    def select_new(self) -> Selection:
        selection = self._selection
        if selection.faults:
            # A lost file cannot be reloaded, and nothing new may overtake it.
            return selection
        verdicts = Verdicts(self.run, self._collection.store, self._candidates, selection)
        self._take_candidates(verdicts)
        if left := len(self._candidates) - len(selection.splits) - len(selection.faults) - len(verdicts.skipped):
            selection.notes.append(f"{plural(left, 'more file')} left for the next run.")
        selection.updates += self._outdated_by_this_load(verdicts.reread)
        files, name = self.services.ledger.files, self.load.pipeline
        with self.services.ledger.fenced(self.load):
            if self.run.runtime.reprocess.reset and not self.run.wipes:
                reset = [file.path for file in self._candidates if file.path not in verdicts.skipped]
                files.change(name, reset, FileRecord.reset)
            files.change(name, verdicts.skipped, lambda file: verdicts.skipped[file.path].apply(file))
            self._claim()
        return selection

    def _take_candidates(self, verdicts: Verdicts) -> None:
        splits = self._selection.splits
        for file in self._candidates:
            split = split_of(file, load=self.load.number, order=len(splits))
            if not self._limit.has_room_for(split):
                return
            if verdicts.should_load(file):
                split.delivery = verdicts.times_loaded_before(file.path)
                self._limit.add_last()
                splits.append(split)

    def _outdated_by_this_load(self, reread: Mapping[str, int]) -> Iterator[Update]:
        if self._selection.replaced:
            yield ReplaceDeliveries(paths=self._selection.replaced)
        if reread:
            yield DropDeliveries(deliveries=[InputKey(load, path) for path, load in reread.items()])
            yield CloseErrors(since=dict(reread))
        if is_restored_by_any_run(self.services, self.run.pipeline):
            yield DropPendingReloads()
            rebuilds_tables = all(output.replaces_table for output in self.run.pipeline.outputs)
            # The empty source has the errors in rows that a step made from several files.
            yield CloseAllErrors() if rebuilds_tables else CloseErrors(since={"": 0})

    def _claim(self) -> None:
        paths = [split.source for split in self._selection.splits if not split.archived]
        with self.services.ledger.fenced(self.load):
            self.services.ledger.files.claim(self.load.pipeline, paths)

    def _count_records(self, split: Split) -> int:
        reopen = partial(self._collection.open, split)
        try:
            with reopen() as stream:
                chunks = read_chunks(stream, InputFile(split.source, 0, reopen), self.context.options)
                return sum(chunk.records for chunk in chunks)
        except (FileFault, UnreadableError):
            return 0


def split_of(file: FileRecord, load: int = 0, order: int = 0) -> Split:
    return Split(source=file.path, load=load, order=order, size=file.size, modified=file.modified, version=file.version)


class _BatchLimit:
    """Keeps a load within the limits of `batch`. It takes at least one file."""

    def __init__(self, limits: Batch, count_records: Callable[[Split], int]) -> None:
        self._limits = limits
        self._count_records = count_records
        self._files = self._records = self._next_records = 0

    def has_room_for(self, split: Split) -> bool:
        if self._files == self._limits.max_files:
            return False
        if self._limits.max_records is None:
            return True
        self._next_records = self._count_records(split)
        return not self._files or self._records + self._next_records <= self._limits.max_records

    def add_last(self) -> None:
        """Counts the split that was last asked about."""
        self._files += 1
        self._records += self._next_records
