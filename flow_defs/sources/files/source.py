"""A collection of files as a source."""

import hashlib
import io
from collections.abc import Iterator
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, BinaryIO, cast

from flow_defs.formats.reading import read_chunks
from flow_defs.ledger.database import AnyRow
from flow_defs.ledger.files import change_files
from flow_defs.ledger.loads import LoadId
from flow_defs.records.arrival import Pieces
from flow_defs.records.batch import Chunk, FileFault
from flow_defs.records.stored import Part
from flow_defs.sources.files.after import owed_action, tidy_files
from flow_defs.sources.files.collection import Collection
from flow_defs.sources.files.selection import Verdicts, candidates, narrowed
from flow_defs.sources.files.sync import sync
from flow_defs.sources.grouping import grouped, read_options
from flow_defs.sources.source import Findings, Run, Selection, Source, Unit
from flow_defs.spec.problems import OutageError, plural
from flow_defs.usercode.runner import UserCode


class FileSource(Source):
    splits_parts = True
    splits_chunks = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._collection = Collection(run.services, run.pipeline)

    def select(self, load: LoadId, retried: Selection | None, code: UserCode) -> Selection:
        run, selection = self.run, Selection()
        if not run.runtime.reprocess.resets:
            # What an interrupted run left half archived must not look like a file that changed in place.
            self.after_load()
        if run.runtime.files.sync:
            selection.notes += sync(self.services, run.pipeline, run.runtime)
        rows = candidates(run, retried, selection.notes)
        verdicts = Verdicts(run, self._collection, rows, selection)
        selection.skip = verdicts.already_in(rows[0]) if rows and run.pipeline.source.read != "full" else []
        changes: dict[str, dict[str, Any]] = {}
        if run.runtime.reprocess.reset and not run.wipes:
            changes = {row.path: {"status": "pending", "forced": True, "error": None, "after": None} for row in rows}

        limits, records = run.runtime.batch, 0
        for row in rows:
            if len(selection.parts) == limits.max_files:
                break
            if run.pipeline.source.read != "full" and verdicts.already_in(row) != selection.skip:
                break
            if limits.max_records is not None:
                count = self._count(row, code)
                if selection.parts and records + count > limits.max_records:
                    break
                records += count
            if verdicts.should_load(row):
                delivery = len(verdicts.deliveries.get(row.path, ())) - (row.path in selection.effects.reread)
                about = {"size": row.size, "modified": row.modified, "version": row.version, "delivery": delivery}
                selection.parts.append(Part(source=row.path, load=load.number, order=len(selection.parts), **about))
                changes[row.path] = changes.get(row.path, {}) | {
                    "status": "processing",
                    "error": None,
                    "waits_on": None,
                }
        if waiting := len(rows) - len(selection.parts) - len(selection.faults) - len(verdicts.skipped):
            selection.notes.append(f"{plural(waiting, 'more file')} left for the next run.")

        with self.ledger.loads.fenced(load) as connection:
            change_files(connection, self.name, changes | verdicts.skipped)
        if run.pipeline.source.read == "full" and not run.appends:
            # Errors in rows that a step made from several files are found again too.
            selection.effects.reread[""] = 0
            selection.effects.outdates_errors = all(output.mode == "overwrite" for output in run.pipeline.outputs)
        selection.effects.traced = "source_file" in run.runtime.metadata.columns
        selection.effects.after = owed_action(run.pipeline, run.runtime)
        return selection

    def read(self, selection: Selection, unit: Unit, code: UserCode, findings: Findings) -> Pieces:
        return grouped(self.run, self._chunks(selection, unit, code, findings), read_options(self.run, code))

    def sample(self, records: int) -> Selection:
        """What a run would take; or, if all is loaded, what is there."""
        known = {row.path: row for row in self.ledger.files.where(self.name)} if self.services.has_ledger else {}
        listed = [
            SimpleNamespace(**entry._asdict(), status=row.status if row and row.version == entry.version else "pending")
            for entry in sorted(
                self._collection.list(self.run.runtime.after, set()), key=attrgetter("modified", "path")
            )
            for row in [known.get(entry.path)]
        ]
        chosen = narrowed(cast(list[AnyRow], listed), self.run.runtime.files)
        chosen = [row for row in chosen if row.status != "processed"] or chosen
        return Selection(
            parts=[Part(source=r.path, size=r.size, modified=r.modified, version=r.version) for r in chosen]
        )

    def after_load(self) -> list[str]:
        return tidy_files(self.services, self.run.pipeline, self.run.runtime)

    def _chunks(
        self, selection: Selection, unit: Unit, code: UserCode, findings: Findings
    ) -> Iterator[tuple[str, Chunk]]:
        options = read_options(self.run, code)
        for index in unit.parts:
            part = selection.parts[index]
            try:
                with self._collection.store.open(part.source, part.version) as stream:
                    hashed = _Hashed(stream, part.source)
                    for number, chunk in enumerate(read_chunks(cast(BinaryIO, hashed), part.source, index, options)):
                        if (index + number) % unit.stripes == unit.stripe:
                            yield f"{index}/{part.source}/{part.version}/{number}", chunk
                    findings.digests[index] = hashed.finish()
            except FileFault as fault:
                findings.faults[index] = str(fault)

    def _count(self, row: AnyRow, code: UserCode) -> int:
        try:
            with self._collection.store.open(row.path, row.version) as stream:
                return sum(chunk.records for chunk in read_chunks(stream, row.path, 0, read_options(self.run, code)))
        except FileFault:
            return 0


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
