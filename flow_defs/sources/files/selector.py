"""Chooses and claims the files of one load."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from flow_defs.formats.input_file import InputFile
from flow_defs.formats.reading import read_chunks
from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.records import Delivery, InputKey
from flow_defs.ledger.updates import (
    CloseAllErrors,
    CloseErrors,
    DropDeliveries,
    DropPendingReloads,
    ForgetFailedRuns,
    MoveDeliveries,
    PassOverFiles,
    ReplaceDeliveries,
    Update,
)
from flow_defs.problems import plural
from flow_defs.records.batch import FileFault
from flow_defs.records.split import Placement, Split
from flow_defs.sources.files.after import clean_up_files
from flow_defs.sources.files.candidates import candidates
from flow_defs.sources.files.checksums import ChecksumFile
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.companions import version_of
from flow_defs.sources.files.deliveries import Grouping, Incoming
from flow_defs.sources.files.filters import takes_folders
from flow_defs.sources.files.lost import LostFiles, is_restored_by_any_run
from flow_defs.sources.files.moves import Moves
from flow_defs.sources.files.placing import Taken, joined, placements
from flow_defs.sources.files.search import require_searched
from flow_defs.sources.files.settling import Settling
from flow_defs.sources.files.sync import note_sent_again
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
        settling = Settling(run, collection)
        if run.runtime.files.sync:
            self._selection.notes += settling.sync()
        self._moves = Moves(run, collection)
        self._selection.notes += self._moves.follow(self.load)
        self._candidates = candidates(run, collection, context.retried, settling, self._selection.notes)
        self._limit = _BatchLimit(run.runtime.batch, self._count_records)
        self._checksum_file = cache(lambda entry: ChecksumFile(collection.store, entry, self._is_missing))
        self._lost_splits: dict[InputKey, Split] = {}
        # By path, the lost deliveries of the batch.
        self._lost: dict[str, list[Delivery]] = {}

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
        if parts := self._lost.get(candidate.path):
            # Two versions of one file would be told apart by neither the file list nor `_source_file`.
            has_grown = candidate.placement.first_line > 1 and self._lost_splits[parts[-1].key].is_prefix
            if not has_grown or split.archived:
                return False
        elif self._limit.has_room_for(1, [split]) or _are_parts_of_one(batch[-1], candidate):
            self._limit.add_last()
        else:
            return False
        self._lost.setdefault(candidate.path, []).append(candidate)
        return True

    def select_lost(self, batch: Sequence[Delivery]) -> Selection:
        selection = self._selection
        for parts in self._lost.values():
            split = self._lost_splits[parts[-1].key]
            split.start, split.stated_placement = parts[0].load, joined(parts)
            split.stated_placement.fields = self._collection.fields_of(parts[-1])
            if parts[0].replaced and parts[0].stated_placement is None:
                split.stated_placement.replaced_paths = parts[0].paths
            selection.splits.append(split)
        selection.updates += self._moves_to_journal()
        self._claim()
        return selection

    def select_new(self) -> Selection:
        selection = self._selection
        if selection.faults:
            # A lost file cannot be reloaded, and nothing new may overtake it.
            return selection
        grouping = Grouping(self.run, self._collection, selection)
        deliveries = grouping.deliveries(self._candidates)
        verdicts = Verdicts(
            self.run, self._collection, (f for incoming in deliveries for f in incoming.files), selection
        )
        verdicts.may_be_moved = self._moves.doubts
        verdicts.skipped |= {file.path: verdicts.pass_over(file, later) for file, later in grouping.outdated}
        taken = self._take(deliveries, verdicts)
        self._add_splits(taken, placements(self.run, self.load, grouping, taken), verdicts)
        selection.updates += [*self._moves_to_journal(), *self._outdated_by_this_load(taken, verdicts)]
        self._use_up_markers({*verdicts.skipped, *selection.faults, *(item.file.path for item in taken)})
        copies = verdicts.skipped.keys() & selection.identical.keys()
        note_sent_again(self.services, self.run.pipeline, [file for file in self._candidates if file.path in copies])
        files, name = self.services.ledger.files, self.load.pipeline
        with self.services.ledger.fenced(self.load):
            if self.run.runtime.reprocess.reset and not self.run.wipes:
                reset = [
                    file.path for incoming in deliveries for file in incoming.files if file.path not in verdicts.skipped
                ]
                files.change(name, reset, lambda file: file.reset(self.run.runtime.files.on_change))
            files.change(name, verdicts.skipped, lambda file: verdicts.skipped[file.path].apply(file))
            self._claim()
        return selection

    def _use_up_markers(self, paths: set[str]) -> None:
        """Whatever comes of these files, their next versions need new ones."""
        files = (file for file in self._candidates if file.path in paths and not file.is_loaded)
        if markers := {file.path: file.released_by for file in self._collection.companions.released(files)}:
            with self.services.ledger.fenced(self.load):
                self.services.ledger.files.change(
                    self.load.pipeline, markers, lambda file: replace(file, released_by=markers[file.path])
                )

    def _take(self, deliveries: Sequence[Incoming], verdicts: Verdicts) -> list[Taken]:
        taken: list[Taken] = []
        for index, incoming in enumerate(deliveries):
            if not self._limit.has_room_for(len(incoming.files), map(split_of, incoming.files)):
                left = sum(len(waiting.files) for waiting in deliveries[index:])
                self._selection.notes.append(f"{plural(left, 'more file')} left for the next run.")
                break
            readings = [(file, verdicts.reading(file, incoming)) for file in incoming.files]
            parts = [Taken(file, reading, incoming) for file, reading in readings if reading]
            if parts:
                self._limit.add_last()
            taken += parts
        return taken

    def _add_splits(self, taken: Sequence[Taken], found: Sequence[Placement], verdicts: Verdicts) -> None:
        selection = self._selection
        for item, placement in sorted(zip(taken, found, strict=True), key=lambda pair: pair[1].position):
            split = split_of(item.file, load=self.load.number, order=len(selection.splits))
            split.delivery = verdicts.times_loaded_before(item.file.path)
            split.stated_placement = placement
            split.former_paths = (item.reading.follows and item.reading.follows.former_paths) or []
            self._add_companions(split, item.file)
            selection.splits.append(split)
            if item.incoming.only_adds_parts:
                selection.completed.append(placement.delivery)
            if item.reading.is_same_content and not item.incoming.is_renewed:
                selection.reread += [position for part in item.reading.keeps for position in part.placement.positions]

    def _add_companions(self, split: Split, file: FileRecord) -> None:
        companions = self._collection.companions
        if marker := companions.marker(file.path):
            split.placement.marker = version_of(marker)
        if not file.is_loaded and (checksum := companions.checksum(file.path)):
            split.checksum = self._checksum_file(checksum).of(
                file.path, self._collection.contents.plain_name(file.path)
            )

    def _is_missing(self, path: str) -> bool:
        """A part of a folder's delivery."""
        is_a_part = takes_folders(self.run.pipeline) and self._collection.paths.matches(path)
        known = self.services.ledger.files.named(self.load.pipeline, [path] if is_a_part else [])
        return (
            is_a_part
            and not self._collection.companions.is_one(path)
            and (not known or known[path].status == "missing")
        )

    def _moves_to_journal(self) -> Iterator[Update]:
        """A run that only finds moves commits nothing, so the next commit takes them along."""
        ledger, name = self.services.ledger, self.load.pipeline
        if moved := ledger.deliveries.moved_after(name, ledger.pipelines.get(name).last_committed or 0):
            yield MoveDeliveries(deliveries=moved)

    def _outdated_by_this_load(self, taken: Sequence[Taken], verdicts: Verdicts) -> Iterator[Update]:
        if replaced := {path for item in taken for delivery in item.reading.replaces for path in delivery.paths}:
            yield ReplaceDeliveries(paths=sorted(replaced))
        if reread := [delivery for parts in verdicts.reread.values() for delivery in parts]:
            yield DropDeliveries(deliveries=[delivery.key for delivery in reread])
            yield CloseErrors(since={path: delivery.load for delivery in reversed(reread) for path in delivery.paths})
        passed_over = {file.path: (file, item.file.path) for item in taken for file in item.incoming.passes_over}
        if passed_over:
            yield PassOverFiles(files=[verdicts.pass_over(*pair).apply(pair[0]) for pair in passed_over.values()])
            yield ForgetFailedRuns(sources=list(passed_over))
        if gone := self._failed_and_gone():
            yield ForgetFailedRuns(sources=gone)
        if is_restored_by_any_run(self.services, self.run.pipeline):
            yield DropPendingReloads()
            rebuilds_tables = all(output.replaces_table for output in self.run.pipeline.outputs)
            # The empty source has the errors in rows that a step made from several files.
            yield CloseAllErrors() if rebuilds_tables else CloseErrors(since={"": 0})

    def _failed_and_gone(self) -> list[str]:
        """No run would ever clear their error records, and no replay takes them."""
        ledger, name = self.services.ledger, self.load.pipeline
        failed = ledger.files.named(name, ledger.errors.sources_of_failed_runs(name))
        return [path for path, file in failed.items() if file.is_gone]

    def _claim(self) -> None:
        paths = [split.source for split in self._selection.splits if not split.archived]
        with self.services.ledger.fenced(self.load):
            self.services.ledger.files.claim(self.load.pipeline, paths)

    def _count_records(self, split: Split) -> int:
        reopen = partial(self._collection.open, split)
        try:
            with reopen() as stream:
                chunks = read_chunks(
                    stream,
                    InputFile(self._collection.contents.plain_name(split.source), 0, reopen),
                    self.context.options,
                )
                return sum(chunk.records for chunk in chunks)
        except (FileFault, UnreadableError):
            return 0


def _are_parts_of_one(first: Delivery, second: Delivery) -> bool:
    return second.stated_placement is not None and first.placement.delivery == second.placement.delivery


def split_of(file: FileRecord, load: int = 0, order: int = 0) -> Split:
    about = {"size": file.size, "modified": file.modified, "version": file.version, "came_at": file.changed_at}
    return Split(source=file.path, load=load, order=order, **about)


class _BatchLimit:
    """Keeps a load within the limits of `batch`. It takes at least one delivery."""

    def __init__(self, limits: Batch, count_records: Callable[[Split], int]) -> None:
        self._limits = limits
        self._count_records = count_records
        self._files = self._records = self._next_files = self._next_records = 0

    def has_room_for(self, count: int, parts: Iterable[Split]) -> bool:
        most_files, most_records = self._limits.max_files, self._limits.max_records
        self._next_files = count
        if self._files and most_files is not None and self._files + count > most_files:
            return False
        if most_records is None:
            return True
        self._next_records = sum(map(self._count_records, parts))
        return not self._files or self._records + self._next_records <= most_records

    def add_last(self) -> None:
        """Counts the delivery that was last asked about."""
        self._files += self._next_files
        self._records += self._next_records
