"""A collection of files as a source."""

import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, BinaryIO, cast

from flow_defs.formats.reading import InputFile, read_chunks
from flow_defs.ledger.database import AnyRow
from flow_defs.ledger.files import change_files
from flow_defs.ledger.loads import LoadId
from flow_defs.problems import OutageError, plural
from flow_defs.records.batch import FileChunk, FileFault
from flow_defs.records.raw_batch import Chunks
from flow_defs.records.stored import Split
from flow_defs.sources.files.after import owed_action, tidy_files
from flow_defs.sources.files.collection import Collection
from flow_defs.sources.files.owed import OwedFiles, is_redone_in_order, require_located
from flow_defs.sources.files.selection import Verdicts, candidates, narrowed
from flow_defs.sources.files.sync import sync
from flow_defs.sources.findings import Findings
from flow_defs.sources.grouping import grouped, read_options
from flow_defs.sources.owed import redo
from flow_defs.sources.source import Run, Selection, Source, Task
from flow_defs.spec.runtime import Batch
from flow_defs.storage.store import UnreadableError
from flow_defs.usercode.runner import UserCode


class FileSource(Source):
    splits_splits = True
    splits_chunks = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._collection = Collection(run.services, run.pipeline)

    def select(self, load: LoadId, retried: Selection | None, code: UserCode) -> Selection:
        run, selection = self.run, Selection()
        if not run.runtime.reprocess.resets:
            require_located(self.services, run.pipeline)
            # What an interrupted run left half archived must not look like a file that changed in place.
            self.after_load()
        if run.runtime.files.sync:
            selection.notes += sync(self.services, run.pipeline, run.runtime)
        rows = candidates(run, retried, selection.notes)
        changes = {} if self._takes_owed(rows, selection, code) else self._take_new(load, rows, selection, code)
        claimed = {"status": "processing", "error": None, "waits_on": None}
        changes |= {p.source: changes.get(p.source, {}) | claimed for p in selection.splits if not p.archived}
        with self.ledger.loads.fenced(load) as connection:
            change_files(connection, self.name, changes)
        selection.effects.traced = "source_file" in run.runtime.metadata.columns
        selection.effects.after = owed_action(run.pipeline, run.runtime)
        return selection

    def _takes_owed(self, rows: Sequence[AnyRow], selection: Selection, code: UserCode) -> bool:
        run = self.run
        if run.runtime.reprocess.resets or not is_redone_in_order(self.services, run.pipeline):
            return False
        batch = _Batch(selection.splits, run.runtime.batch, partial(self._count, code=code))
        taken = []
        for delivery, split in OwedFiles(self.services, run.pipeline).splits(run.runtime.files, rows, selection):
            if not batch.has_room_for(split):
                break
            batch.add(split)
            taken.append(delivery)
        if taken:
            redo(selection, run.pipeline, taken).effects.replaced = [d.path for d in taken if d.replaced]
        return bool(selection.splits or selection.faults)

    def _take_new(
        self, load: LoadId, rows: Sequence[AnyRow], selection: Selection, code: UserCode
    ) -> dict[str, dict[str, Any]]:
        """Gives what changes for the files, other than being claimed."""
        run, batch = self.run, _Batch(selection.splits, self.run.runtime.batch, partial(self._count, code=code))
        verdicts = Verdicts(run, self._collection, rows, selection)
        for row in rows:
            about = {"size": row.size, "modified": row.modified, "version": row.version}
            split = Split(source=row.path, load=load.number, order=len(selection.splits), **about)
            if not batch.has_room_for(split):
                break
            if verdicts.should_load(row):
                split.delivery = len(verdicts.deliveries.get(row.path, ())) - (row.path in selection.effects.reread)
                batch.add(split)
        if waiting := len(rows) - len(selection.splits) - len(selection.faults) - len(verdicts.skipped):
            selection.notes.append(f"{plural(waiting, 'more file')} left for the next run.")
        if not is_redone_in_order(self.services, run.pipeline):
            # Errors in rows that a step made from several files are found again too.
            selection.effects.reread[""] = 0
            selection.effects.outdates_errors = all(output.mode == "overwrite" for output in run.pipeline.outputs)
            selection.effects.settles_all = True
        forced = {"status": "pending", "forced": True, "error": None, "after": None}
        resets = {row.path: forced for row in rows} if run.runtime.reprocess.reset and not run.wipes else {}
        return resets | verdicts.skipped

    def read(self, selection: Selection, task: Task, code: UserCode, findings: Findings) -> Chunks:
        return grouped(self.run, self._chunks(selection, task, code, findings), read_options(self.run, code))

    def sample(self, records: int) -> Selection:
        """What a run would take; or, if all is loaded, what is there."""
        known = {row.path: row for row in self.ledger.files.where(self.name)} if self.services.has_ledger else {}
        listed = [
            SimpleNamespace(**entry._asdict(), status=row.status if row and row.version == entry.version else "pending")
            for entry in sorted(self._collection.list(self.run.runtime.after), key=attrgetter("modified", "path"))
            for row in [known.get(entry.path)]
        ]
        chosen = narrowed(cast(list[AnyRow], listed), self.run.runtime.files)
        chosen = [row for row in chosen if row.status != "processed"] or chosen
        return Selection(
            splits=[Split(source=r.path, size=r.size, modified=r.modified, version=r.version) for r in chosen]
        )

    def after_load(self) -> list[str]:
        return tidy_files(self.services, self.run.pipeline, self.run.runtime)

    def _chunks(
        self, selection: Selection, task: Task, code: UserCode, findings: Findings
    ) -> Iterator[tuple[str, FileChunk]]:
        options = read_options(self.run, code)
        for index in task.splits:
            split = selection.splits[index]
            with findings.reading(split.source, index, partial(self._open, split)) as file, self._open(split) as stream:
                hashed = _Hashed(stream, split.source)
                for number, chunk in enumerate(read_chunks(cast(BinaryIO, hashed), file, options)):
                    if (index + number) % task.stripes == task.stripe:
                        yield f"{index}/{split.source}/{split.version}/{number}", chunk
                findings.digests[index] = hashed.finish()

    def _open(self, split: Split) -> AbstractContextManager[BinaryIO]:
        if split.archived is None:
            return self._collection.store.open(split.source, split.version)
        return self._collection.archive(split.archived.url).open(split.archived.path, split.archived.version)

    def _count(self, split: Split, code: UserCode) -> int:
        file = InputFile(split.source, 0, partial(self._open, split))
        try:
            with self._open(split) as stream:
                return sum(chunk.records for chunk in read_chunks(stream, file, read_options(self.run, code)))
        except (FileFault, UnreadableError):
            return 0


class _Batch:
    """Keeps a load within the limits of `batch`. It takes at least one file."""

    def __init__(self, splits: list[Split], limits: Batch, count: Callable[[Split], int]) -> None:
        self._splits = splits
        self._limits = limits
        self._count = count
        self._records = self._next_records = 0

    def has_room_for(self, split: Split) -> bool:
        if len(self._splits) == self._limits.max_files:
            return False
        if self._limits.max_records is None:
            return True
        self._next_records = self._count(split)
        return not self._splits or self._records + self._next_records <= self._limits.max_records

    def add(self, split: Split) -> None:
        """The split that was last asked about."""
        self._splits.append(split)
        self._records += self._next_records


class _Hashed(io.RawIOBase):
    """Hashes the very bytes that are loaded, in the same pass."""

    def __init__(self, stream: BinaryIO, path: str) -> None:
        self._stream = stream
        self._path = path
        self._digest = hashlib.sha256()

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        try:
            data = self._stream.read(-1 if size is None else size)
        except OSError as error:
            raise OutageError(f"Could not read {self._path}: {error.strerror}.") from None
        self._digest.update(data)
        return data

    def finish(self) -> str:
        while self.read(1 << 16):
            pass
        return self._digest.hexdigest()
