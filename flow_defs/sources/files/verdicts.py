"""What each candidate means for the rows that are already loaded: it is loaded, skipped, or fails."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

from flow_defs.ledger.file_state import AfterAction, FileRecord
from flow_defs.ledger.records import Delivery
from flow_defs.records.hidden_columns import POSITION
from flow_defs.sources.files.after import after_action
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.deliveries import Incoming
from flow_defs.sources.files.growth import first_new_line, parts_of_last_version, takes_growth
from flow_defs.sources.files.sync import DELIVERED_AGAIN, digests_in_every_table, would_double_old_versions
from flow_defs.sources.run import Run
from flow_defs.sources.selection import Selection
from flow_defs.storage.sql import literal
from flow_defs.storage.store import ChangedError, UnreadableError
from flow_defs.transaction.write_log import WriteLog

_LOADED_BEFORE = (
    "This file was loaded before, and loading it again would add to those rows. Say what is meant with "
    "files.on_change: append (they are new rows), replace (it is a correction) or skip."
)
_LOADED_BEFORE_UNTRACED = (
    "This file was loaded before, and loading it again would add to those rows. Say what is meant with "
    "files.on_change: append (they are new rows) or skip. For a correction, "
)
_DELETE_FIRST = (
    "delete the earlier rows yourself first: without the source_file metadata column, on_change: replace cannot "
    "find them."
)


class Skip(NamedTuple):
    note: str
    is_loaded: bool
    after: AfterAction | None = None

    def apply(self, file: FileRecord) -> FileRecord:
        return replace(file.skipped(self.note, is_loaded=self.is_loaded), after=self.after or file.after)


class _Refusal(Exception):
    """Why a file cannot be loaded on top of what is there."""


@dataclass
class FileReading:
    """How a file that is loaded stands to what was loaded before."""

    # The last delivery under its path.
    follows: Delivery | None = None
    # The deliveries whose place it keeps; and whether it has their very bytes, or corrects them.
    keeps: Sequence[Delivery] = ()
    is_same_content: bool = False
    # If it has grown.
    first_new_line: int | None = None
    # The deliveries whose rows it takes out; and whether `files.on_change: replace` says so.
    replaces: Sequence[Delivery] = ()
    is_correction: bool = False


class Verdicts:
    """Faults and notes go to the selection."""

    def __init__(self, run: Run, collection: FileCollection, files: Iterable[FileRecord], selection: Selection) -> None:
        self._run = run
        self._collection = collection
        self._selection = selection
        self._ledger = run.services.ledger
        self._digest_of = cache(collection.contents.digest)
        self._takes_growth = takes_growth(run)
        paths = () if run.wipes else (file.path for file in files)
        self._deliveries = self._ledger.deliveries.by_path(run.pipeline.name, paths)
        # The first of this run's files with each digest and path fields.
        self._first_with: dict[tuple[str, str], str] = {}
        # By path, a loaded file that has gone, and that it may or may not be.
        self.may_be_moved: dict[str, str] = {}
        self.skipped: dict[str, Skip] = {}
        # By path, the deliveries that the file stands for from now on.
        self.reread: dict[str, Sequence[Delivery]] = {}

    def reading(self, file: FileRecord, incoming: Incoming) -> FileReading | None:
        """None if it is skipped, or fails."""
        try:
            if origin := self.may_be_moved.get(file.path):
                raise _Refusal(
                    f"It has the bytes that were loaded from {origin}, which has gone. Set files.skip_identical to "
                    "true if it is that file, or to false if it is a new delivery."
                )
            earlier = self._earlier_deliveries(file)
            skip = self._reason_to_skip(file, earlier, incoming)
            # A copy with another sum than is stated is not what was meant to come. Its load fails, and says so.
            if skip and (file.is_loaded or self._collection.has_its_stated_sum(file)):
                self._skip(file, skip)
                return None
            reading = self._relate_to(file, earlier, incoming)
            self._require_replaceable(reading)
        except (UnreadableError, _Refusal) as error:
            self._selection.faults[file.path] = str(error)
            return None
        return reading

    def pass_over(self, file: FileRecord, later_version: str) -> Skip:
        """It is archived or deleted like a loaded file."""
        after = None if file.is_loaded else after_action(self._run.pipeline, self._run.runtime)
        with suppress(UnreadableError, ChangedError):
            after = after and replace(after, digest=self._digest(file))
        note = f"It gives way to its later version {later_version}."
        if file.status != "processed":
            self._selection.notes.append(f"{file.path}: {note}")
        return Skip(note, is_loaded=True, after=after if after and after.digest else None)

    def times_loaded_before(self, path: str) -> int:
        return len(self._deliveries.get(path, ())) - len(self.reread.get(path, ()))

    def _on_change(self, file: FileRecord) -> str | None:
        """A reset that was interrupted, or cut off by `batch`, goes on as it was asked for."""
        is_left_over = file.is_reset and not self._run.resets
        return (is_left_over and file.reset_with) or self._run.runtime.files.on_change

    def _earlier_deliveries(self, file: FileRecord) -> list[Delivery]:
        """Those whose rows the file would add to or replace. Rows that the tables have lost are in nobody's way."""
        earlier = self._deliveries.get(file.path, [])
        if not earlier or not earlier[-1].awaits_reload:
            return earlier
        lost = earlier[-1]
        is_same = self._collection.contents.may_be_same(
            file.path, file.size, lost.size
        ) and lost.digest == self._digest(file)
        # A restored table may have rows of a version that a lost one had replaced.
        is_in_no_table = all(delivery.held_by == [] and not delivery.replaced for delivery in earlier)
        if is_same or (is_in_no_table and not file.redelivered and self._on_change(file) is None):
            self.reread[file.path] = parts_of_last_version(earlier) if is_same else [lost]
        if self._on_change(file) == "replace":
            return earlier
        return [] if is_in_no_table or (self._on_change(file) == "skip" and not self._run.appends) else earlier

    def _reason_to_skip(self, file: FileRecord, earlier: Sequence[Delivery], incoming: Incoming) -> Skip | None:
        is_needed_by_a_new_part = file.is_loaded and incoming.needs_all_parts and incoming.has_new_part
        is_taken_along = file.status == "processed" or is_needed_by_a_new_part
        is_wanted_again = file.is_reset or self._run.reads_everything or is_taken_along
        if not is_wanted_again and self._was_read_from_the_archive(file, earlier):
            return Skip(DELIVERED_AGAIN, is_loaded=True)
        if not is_wanted_again and file.is_loaded:
            return Skip("Its rows are loaded; only a later attempt to load it again failed.", is_loaded=True)
        if (
            earlier
            and not file.redelivered
            and self._on_change(file) == "skip"
            and not (is_taken_along and incoming.is_renewed)
        ):
            return Skip("Loaded before, and skipped this time because of files.on_change.", file.is_loaded)
        if self._run.runtime.files.skip_identical and not file.is_loaded and (twin := self._twin(file)):
            self._selection.identical[file.path] = twin
            return Skip(f"Skipped: the same bytes as {twin}.", is_loaded=False)
        return None

    def _relate_to(self, file: FileRecord, earlier: Sequence[Delivery], incoming: Incoming) -> FileReading:
        other_versions = [delivery for delivery in incoming.replaces if delivery.path != file.path]
        reading = FileReading(follows=earlier[-1] if earlier else None, replaces=other_versions)
        if file.path in self.reread:
            reading.keeps, reading.is_same_content = self.reread[file.path], True
        if not earlier:
            return reading
        may_have_grown = self._takes_growth and not self._collection.contents.is_encrypted(file.path)
        if may_have_grown and not file.is_loaded and not earlier[-1].awaits_reload:
            encoding = self._run.runtime.content.encoding
            reading.first_new_line = first_new_line(self._collection.store, file, earlier[-1], encoding)
        if reading.first_new_line and not (file.is_reset or self._run.reads_everything):
            return reading
        if file.is_loaded or reading.first_new_line:
            reading.keeps, reading.is_same_content = parts_of_last_version(earlier), True
        if self._on_change(file) == "replace":
            reading.keeps = reading.keeps or parts_of_last_version(earlier)
            reading.replaces, reading.is_correction = [*other_versions, *earlier], True
        elif self._run.pipeline.source.version_fields and not reading.is_same_content:
            reading.replaces = [*other_versions, *earlier]
        elif self._run.appends:
            if not file.redelivered and self._on_change(file) is None:
                raise _Refusal(self._loaded_before(earlier))
        elif reading.is_same_content:
            self.reread[file.path] = reading.keeps
        return reading

    def _loaded_before(self, earlier: Sequence[Delivery]) -> str:
        if all(delivery.traced for delivery in earlier):
            return _LOADED_BEFORE
        has_versions = self._run.pipeline.source.version_fields
        return _LOADED_BEFORE_UNTRACED + ("deliver it as a new version." if has_versions else _DELETE_FIRST)

    def _was_read_from_the_archive(self, file: FileRecord, earlier: Sequence[Delivery]) -> bool:
        """It was put back while a recovery was loading its copy, so the sync took it for lost."""
        if not file.redelivered:
            return False
        comparable = (
            earlier
            if would_double_old_versions(self._run.services, self._run.pipeline, self._run.runtime)
            else earlier[-1:]
        )
        loaded = digests_in_every_table(self._collection.contents, comparable, file)
        return bool(loaded) and self._digest(file) in loaded

    def _skip(self, file: FileRecord, skip: Skip) -> None:
        self.reread.pop(file.path, None)
        self.skipped[file.path] = skip
        if file.status != "processed":
            self._selection.notes.append(f"{file.path}: {skip.note}")

    def _digest(self, file: FileRecord) -> str:
        return self._digest_of(file.path, file.version)

    def _twin(self, file: FileRecord) -> str | None:
        """Another file with the same bytes and path fields, in a table or earlier in this run."""
        digest, fields = self._digest(file), self._collection.paths.fields(file.path)
        paths = []
        if not self._run.wipes:
            same = self._ledger.deliveries.by_digest(self._run.pipeline.name, [digest]).get(digest, [])
            held = (delivery for delivery in same if delivery.held_by or not delivery.lacking)
            paths = [delivery.path for delivery in held if self._collection.fields_of(delivery) == fields]
        paths.append(self._first_with.setdefault((digest, repr(fields)), file.path))
        return next((path for path in paths if path != file.path), None)

    def _require_replaceable(self, reading: FileReading) -> None:
        if (
            reading.replaces
            and not reading.is_same_content
            and self._run.pipeline.source.envelope
            and self._run.appends
        ):
            raise _Refusal(
                "A dataset does not take change events back, since other files may have had them too. Add this "
                "file's new events with files.on_change: append, or read all files again with existing_data: delete."
            )
        for delivery in reading.replaces:
            if reading.is_correction and not delivery.traced:
                raise _Refusal(
                    "This file's earlier rows were loaded without the source_file metadata column, so "
                    "on_change: replace cannot find them. Delete them yourself, then use on_change: append."
                )
            if not (delivery.traced or self._can_be_found_in_the_log(delivery)):
                raise _Refusal(
                    f"This is a new version of {delivery.path}, which was loaded before source.delivery named its "
                    "fields, so its rows cannot be found. Drop the table, and load it again with flow recover."
                )
        traced = [d for d in reading.replaces if d.traced and (reading.is_correction or not d.placement.is_logged)]
        if traced and (other := self._shares_a_path(traced)):
            raise _Refusal(
                f"on_change: replace would also remove the rows that {other} loaded from a file of this path."
            )

    def _can_be_found_in_the_log(self, delivery: Delivery) -> bool:
        if delivery.placement.is_logged or all(output.takes_whole_deliveries for output in self._run.pipeline.outputs):
            return True
        if delivery.stated_placement is not None and not self._run.appends:
            return True
        targets = {output.target for output in self._run.pipeline.outputs if not output.takes_whole_deliveries}
        return all(self._was_logged_by_a_reload(delivery, target) for target in targets)

    def _was_logged_by_a_reload(self, delivery: Delivery, target: str) -> bool:
        services = self._run.services
        is_keyed = bool(services.settings.targets[target].key)
        log = WriteLog.of(services, target)
        own = (entry for entry in log.entries if entry.sequence and entry.pipeline == self._run.pipeline.name)
        entries = [entry for entry in own if (entry.blob if is_keyed else entry.rows)]
        if not entries:
            return False
        with services.sql() as sql:
            rows = log.rows_in(sql, entries, [(entry.blob if is_keyed else entry.rows) or "" for entry in entries])
            return sql.exists(f"{rows} WHERE {POSITION} = {literal(delivery.placement.position)}")

    def _shares_a_path(self, replaced: Sequence[Delivery]) -> str | None:
        """A pipeline that has loaded another file under one of their paths."""
        pipeline, paths = self._run.pipeline, {path for delivery in replaced for path in delivery.paths}
        others = {name for target in pipeline.target_names for name in self._run.services.project.writers(target)}
        for name in sorted(others - {pipeline.name}):
            if any(
                delivery.traced
                for theirs in self._ledger.deliveries.by_path(name, paths).values()
                for delivery in theirs
            ):
                return name
        present_paths = {delivery.path for delivery in replaced}
        moved_in = self._ledger.deliveries.by_path(pipeline.name, paths - present_paths)
        moved_out = [d for d in self._moved if d.path not in present_paths and paths.intersection(d.paths)]
        return pipeline.name if moved_in or moved_out else None

    @cached_property
    def _moved(self) -> list[Delivery]:
        return self._ledger.deliveries.moved_after(self._run.pipeline.name, 0)
