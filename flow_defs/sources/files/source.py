"""A collection of files as a source."""

import hashlib
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import BinaryIO, cast

from flow_defs.formats.reading import read_chunks
from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.records import Delivery, LoadId, PipelineRecord
from flow_defs.ledger.updates import Update
from flow_defs.records.batch import FileChunk
from flow_defs.records.raw_batch import Chunks
from flow_defs.records.result import Result
from flow_defs.records.split import PathFields, Split
from flow_defs.services import Services
from flow_defs.sources.files.after import clean_up_files
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.companions import waiting_notes
from flow_defs.sources.files.filters import folder_of, narrowed, of_days
from flow_defs.sources.files.growth import only_new_lines
from flow_defs.sources.files.hashing import HashedStream
from flow_defs.sources.files.lost import next_lost_file, waits_in_archive
from flow_defs.sources.files.outcomes import fail_files, report_files, sent_twice, updates_for_loaded_files
from flow_defs.sources.files.search import search_for_lost_files
from flow_defs.sources.files.selector import FileSelector, split_of
from flow_defs.sources.files.source_paths import AmbiguousPathError
from flow_defs.sources.files.status import file_observation, poll_files
from flow_defs.sources.files.sync import new_file, sync
from flow_defs.sources.grouping import grouped
from flow_defs.sources.run import Run
from flow_defs.sources.selection import PlanContext, Selection
from flow_defs.sources.source import (
    Arrival,
    Observation,
    ReadContext,
    RecoveryOptions,
    Source,
    SourceStatus,
    SplitFault,
    SplitOutcome,
)
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.places import DEFAULT_ARCHIVE
from flow_defs.spec.runtime import Files


class FileSource(Source):
    def __init__(self, services: Services, pipeline: Pipeline) -> None:
        super().__init__(services, pipeline)
        self._collection = FileCollection(services, pipeline)

    def selector(self, context: PlanContext) -> FileSelector:
        return FileSelector(context, self._collection)

    def read(self, context: ReadContext) -> Chunks:
        chunks, splits = grouped(context.run, self._file_chunks(context), context.options), context.selection.splits
        return only_new_lines(chunks, splits) if any(split.placement.first_line > 1 for split in splits) else chunks

    def _file_chunks(self, context: ReadContext) -> Iterator[tuple[str, FileChunk]]:
        task, findings, collection = context.task, context.findings, self._collection
        for index in task.splits:
            split = context.selection.splits[index]
            reopen, lines = partial(collection.open, split), (split.placement.first_line, split.size)
            with findings.reading(split.source, index, reopen) as file, reopen() as stream:
                hashed = HashedStream(stream, split.source)
                file.name = collection.contents.plain_name(split.source)
                for number, chunk in enumerate(read_chunks(cast(BinaryIO, hashed), file, context.options)):
                    if (index + number) % task.stripes == task.stripe:
                        version = split.version if collection.store.has_exact_versions else hashed.so_far()
                        yield f"{index}/{split.source}/{version}/{lines}/{number}", chunk
                findings.digests[index] = hashed.finish()

    def report(self, run: Run, selection: Selection, outcomes: Sequence[SplitOutcome], result: Result) -> None:
        report_files(run, self._collection, selection, outcomes, result)

    def faults(self, run: Run, selection: Selection, result: Result) -> dict[int, str]:
        return sent_twice(run, selection, result)

    def commit_updates(self, run: Run, selection: Selection, outcomes: Sequence[SplitOutcome]) -> list[Update]:
        return updates_for_loaded_files(run, selection, outcomes)

    def record_failure(self, selection: Selection, faults: Mapping[int, SplitFault], result: Result) -> None:
        fail_files(self.ledger, self.pipeline, selection, faults, result)

    def after_commit(self, run: Run) -> list[str]:
        return clean_up_files(self.services, self.pipeline, run.runtime)

    def poll(self, deadline: float) -> SourceStatus:
        return poll_files(self.services, self.pipeline, deadline)

    def refresh(self) -> list[str]:
        notes = sync(self.services, self.pipeline, self.pipeline.runtime)
        return notes + waiting_notes(
            self._collection.companions.hold_back(self.ledger.files.with_status(self.name, "pending"))
        )

    def observe(self, result: Result) -> Observation:
        return file_observation(self.services, self.pipeline)

    def arrivals(self) -> list[Arrival]:
        unit = self.pipeline.source.delivery_unit
        found: dict[tuple[int, str, str], Arrival] = {}
        for path, load, records in self.ledger.deliveries.first_loads(self.name):
            with suppress(AmbiguousPathError):
                fields = self.path_fields(path)
                delivery = folder_of(path) if unit == "folder" else "" if unit == "run" else path
                key = load, delivery, repr(fields)
                total = records and records + (found[key].records or 0) if key in found else records
                found[key] = Arrival(load / 1000, fields, delivery, total)
        return list(found.values())

    def check_connection(self) -> None:
        after = self.pipeline.runtime.after
        next(self._collection.list(after), None)
        if after.action == "archive" and not after.external:
            self._collection.archive(after.archive_url or DEFAULT_ARCHIVE).check()

    def would_fail_again(self) -> bool:
        """A file at fault steps aside, but an archived copy cannot."""
        return waits_in_archive(self.services, self.pipeline)

    def sample(self, run: Run, records: int) -> Selection:
        """What a run would take; or, if all is loaded, what is there."""
        known = {file.path: file for file in self.ledger.files.all(self.name)} if self.services.has_ledger else {}
        listed = []
        entries = (
            entry for entry in self._collection.list(run.runtime.after) if self._collection.paths.matches(entry.path)
        )
        for entry in sorted(entries, key=attrgetter("modified", "path")):
            file = known.get(entry.path)
            listed.append(file if file and file.version == entry.version else new_file(self.name, entry, time.time()))
        chosen = of_days(self._collection, narrowed(listed, run.runtime.files), run.runtime.files)
        chosen = [file for file in chosen if file.status != "processed"] or chosen
        splits = list(map(split_of, chosen))
        for split in splits:
            split.stated_placement = split.placement
            split.stated_placement.fields = self._collection.paths.fields(split.source)
        return Selection(splits=splits)

    def origin(self) -> str:
        # Without the project's own folder, so that it moves with the project.
        place = self._collection.store.url.removeprefix(str(self.services.project.root))
        return hashlib.sha256(place.encode()).hexdigest()[:16]

    def overlaps(self, other: PipelineRecord) -> bool:
        return any(
            self._collection.paths.matches(delivery.path) for delivery in self.ledger.deliveries.all(other.pipeline)
        )

    def pending_reloads(self) -> list[Delivery]:
        return self.ledger.deliveries.awaiting_reload(self.name)

    def is_reload_due(self) -> bool:
        return next_lost_file(self.services, self.pipeline) is not None

    def rejected_in_split(self) -> str:
        # A file that grew was loaded from `start` on.
        is_its_path = "e.source IN (p.source, '') OR list_contains(p.former_paths, e.source)"
        return f"e.part_load BETWEEN p.start AND p.load AND ({is_its_path})"

    def other_names(self, split: Split, among: Collection[str]) -> list[str]:
        same_size = [d for d in self.ledger.deliveries.by_size(self.name, [split.size]) if d.path != split.source]
        known = [delivery for delivery in same_size if not set(delivery.paths).isdisjoint(among)]
        if not known or split.archived:
            return split.former_paths
        digest = self._collection.contents.digest(split.source, split.version or "")
        return [*split.former_paths, *(path for d in known if d.digest == digest for path in d.paths)]

    def first_read_between(self, split: Split) -> tuple[int, int]:
        return split.start or split.load, split.load

    def path_fields(self, source: str) -> PathFields:
        return self._collection.paths.fields(source) if self._collection.paths.matches(source) else {}

    def day_of(self, source: str) -> str | None:
        return self._collection.day_of(source)

    def selected(self, sources: Sequence[str], wanted: Files) -> Sequence[str]:
        known = self.ledger.files.named(self.name, sources)
        unknown = FileRecord(pipeline=self.name, path="", size=0, modified=0, version="", changed_at=0)
        files = [known.get(path) or replace(unknown, path=path) for path in sources]
        return [file.path for file in of_days(self._collection, narrowed(files, wanted), wanted)]

    def relocate(self, holder: LoadId, options: RecoveryOptions) -> list[str]:
        return search_for_lost_files(self.services, self.pipeline, holder, gives_up=options.accept_gap)
