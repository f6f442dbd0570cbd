"""Groups a run's files into deliveries, in order: the parts of each, and of its versions only the last."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property

from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.records import Delivery
from flow_defs.problems import some
from flow_defs.records.split import PathFields
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.filters import folder_of
from flow_defs.sources.files.order import FileOrder
from flow_defs.sources.files.source_paths import AmbiguousPathError
from flow_defs.sources.run import Run
from flow_defs.sources.selection import Selection
from flow_defs.spec.builtin_sources import FilesConfig
from flow_defs.spec.path_fields import ORDER_WORDS

# Enrolment is sent some months before it holds, and a mistyped year is further off.
_MOST_DAYS_AHEAD = 270


@dataclass
class Incoming:
    """The files that a run takes of one delivery."""

    files: list[FileRecord]
    # The position of the loaded delivery that they are further parts of.
    completes: str | None = None
    # Its files have changed since it was loaded, so those that have not are a part of the new delivery too.
    is_renewed: bool = False
    # Its loaded files are read again with the new ones, whatever has become of them since.
    needs_all_parts: bool = False
    # Its earlier versions: those that were loaded, and those that now never will be.
    replaces: list[Delivery] = field(default_factory=list)
    passes_over: list[FileRecord] = field(default_factory=list)

    @cached_property
    def has_new_part(self) -> bool:
        return not all(file.is_loaded for file in self.files)

    @cached_property
    def only_adds_parts(self) -> bool:
        return bool(self.completes) and not self.replaces and not any(file.is_loaded for file in self.files)


def is_one_delivery(run: Run) -> bool:
    """Whether each run rebuilds its tables from all the files together."""
    pipeline, source = run.pipeline, run.pipeline.source
    replaces_table = any(output.replaces_table for output in pipeline.outputs)
    return source.read == "full" and (
        replaces_table or (pipeline.overwrites and source.delivery is None) or source.delivery_unit == "run"
    )


class Grouping:
    """Faults go to the selection."""

    def __init__(self, run: Run, collection: FileCollection, selection: Selection) -> None:
        assert isinstance(run.pipeline.source, FilesConfig)
        self.order = FileOrder(run.pipeline.source)
        self._run = run
        self._source = run.pipeline.source
        self._collection = collection
        self._selection = selection
        self._ledger = run.services.ledger
        # By path.
        self.fields: dict[str, PathFields] = {}
        self.keys: dict[str, str] = {}
        # The files whose later version is loaded already, with that version's path.
        self.outdated: list[tuple[FileRecord, str]] = []

    def deliveries(self, candidates: Sequence[FileRecord]) -> list[Incoming]:
        files = [file for file in self._readable(candidates) if not self._is_far_ahead(file)]
        if not files:
            return []
        files += self._readable(self._needed_along(files))
        if self._source.version_fields:
            found = self._last_versions(files)
        elif self._source.delivery_unit == "folder":
            found = self._folders(files)
        elif self._source.delivery_unit == "run" and self.joins_parts:
            found = [Incoming(files)]
        else:
            found = [Incoming([file]) for file in files]
        for incoming in found:
            incoming.files.sort(key=lambda file: self.keys[file.path])
        return sorted(found, key=lambda incoming: self.keys[incoming.files[-1].path])

    @property
    def joins_parts(self) -> bool:
        """Where it makes no difference that files are parts of one delivery, each has a place of its own."""
        pipeline = self._run.pipeline
        has_parts = self._source.delivery_unit in ("folder", "run")
        return has_parts and (pipeline.takes_whole_deliveries or pipeline.has_whole_load_step)

    @property
    def _has_step_over_all_parts(self) -> bool:
        """Its result for some of them would replace that for all."""
        return self._run.pipeline.has_whole_load_step and not self._run.appends

    def _readable(self, files: Iterable[FileRecord]) -> list[FileRecord]:
        readable = []
        for file in files:
            try:
                self.fields[file.path] = self._collection.paths.fields(file.path)
            except AmbiguousPathError as error:
                self._selection.faults[file.path] = str(error)
                continue
            self.keys[file.path] = self.order.key(file, self.fields[file.path])
            readable.append(file)
        return readable

    def _is_far_ahead(self, file: FileRecord) -> bool:
        """That is a fault. With a mistyped year, a whole truth would overrule every delivery until then."""
        outputs = self._run.pipeline.outputs
        if not any(output.replaces_table or output.takes_snapshots for output in outputs):
            return False
        last_day = (date.today() + timedelta(_MOST_DAYS_AHEAD)).isoformat()
        for name, value in self.fields[file.path].items():
            if self._source.path_fields[name] in ("date", "timestamp") and (value or "")[:10] > last_day:
                self._selection.faults[file.path] = (
                    f"Its {{{name}}} is more than {_MOST_DAYS_AHEAD} days from now, and no delivery before then would "
                    "change the table any more. Correct its name, or load it nearer the time."
                )
                return True
        return False

    @cached_property
    def _loaded(self) -> list[Delivery]:
        """Oldest first."""
        if self._run.wipes or is_one_delivery(self._run):
            return []
        return sorted(self._ledger.deliveries.all(self._run.pipeline.name), key=lambda delivery: delivery.rank)

    def _needed_along(self, files: Sequence[FileRecord]) -> list[FileRecord]:
        """The loaded files without which those that take their old place again would undo something."""
        run, on_change = self._run, self._run.runtime.files.on_change
        again = {file.path for file in files if file.is_loaded or on_change == "replace"}
        depends_on_order = run.is_keyed or run.pipeline.overwrites or run.pipeline.has_whole_load_step
        if not again or not depends_on_order or on_change == "skip" or (on_change == "append" and run.appends):
            return []
        last = {delivery.path: delivery for delivery in self._loaded}
        retaken = [last[path] for path in sorted(again) if path in last]
        needed: dict[str, Delivery] = {}
        if self.joins_parts:
            shared = {delivery.placement.delivery: delivery for delivery in retaken}
            needed |= {d.path: shared[d.placement.delivery] for d in last.values() if d.placement.delivery in shared}
        # 0.1.0 did not note which keys or partitions a file wrote.
        unlogged = [delivery for delivery in retaken if delivery.stated_placement is None]
        if unlogged and (run.is_keyed or run.pipeline.overwrites) and on_change != "append":
            first = min(unlogged, key=lambda delivery: delivery.rank)
            needed |= {d.path: first for d in last.values() if d.stated_placement is None and d.rank > first.rank}
        taken = {file.path for file in files}
        return self._still_loaded({path: by.path for path, by in needed.items() if path not in taken})

    def _still_loaded(self, needed_by: Mapping[str, str]) -> list[FileRecord]:
        """The files of these paths. One that has gone or changed is a fault of the file that needs it."""
        known = self._ledger.files.named(self._run.pipeline.name, needed_by)
        lacking = defaultdict(list)
        for path, needer in needed_by.items():
            if path not in known or not known[path].is_loaded:
                lacking[needer].append(path)
        for needer, paths in lacking.items():
            self._selection.faults[needer] = (
                f"This file can only be loaded together with {some(paths)}, which is no longer in the source as it "
                "was loaded. Put that back, or deliver the records in a new file."
            )
        return [file for file in known.values() if file.is_loaded]

    def _last_versions(self, files: Sequence[FileRecord]) -> list[Incoming]:
        loaded, waiting, failed = defaultdict(list), defaultdict(list), defaultdict(list)
        for delivery in self._loaded:
            loaded[self._identity(self._collection.fields_of(delivery))].append(delivery)
        for file in files:
            waiting[self._identity(self.fields[file.path])].append(file)
        for file in self._failed_and_left_out():
            failed[self._identity(self.fields[file.path])].append(file)
        found = []
        for identity, versions in waiting.items():
            last = max(versions, key=lambda file: self.keys[file.path])
            key = self.keys[last.path]
            earlier = [file for file in (*versions, *failed[identity]) if self.keys[file.path] < key]
            others = {d.path: self._key_of(d) for d in loaded[identity] if d.path != last.path}
            fields = {d.path: self._collection.fields_of(d) for d in loaded[identity]}
            keys = others | {file.path: self.keys[file.path] for file in versions}
            if reason := self._against_their_numbers(keys, fields | {f.path: self.fields[f.path] for f in versions}):
                self._selection.faults[last.path] = reason
            elif later := [path for path, other_key in others.items() if other_key > key]:
                self.outdated += [(file, later[-1]) for file in (*earlier, last)]
            else:
                found.append(Incoming([last], replaces=loaded[identity], passes_over=earlier))
        return found

    def _against_their_numbers(self, keys: Mapping[str, str], fields: Mapping[str, PathFields]) -> str | None:
        """A fault if a number in these versions' paths, which `order` leaves out, puts another one last."""
        if not set(self._source.order).isdisjoint(ORDER_WORDS):
            return None
        last = max(keys, key=lambda path: keys[path])
        for name, kind in self._source.path_fields.items():
            if kind != "int" or name in (*self._source.order, *self._source.version_fields):
                continue
            numbers = {path: int(fields[path][name] or -1) for path in keys}
            highest = max(numbers, key=lambda path: numbers[path])
            if numbers[highest] > numbers[last]:
                return (
                    f"{last} is the newer file, but {highest} has the higher {{{name}}}. Say which version counts: "
                    f"add {name} or modified to source.order."
                )
        return None

    def _failed_and_left_out(self) -> list[FileRecord]:
        faults = dict(self._selection.faults)
        failed = self._ledger.files.with_status(self._run.pipeline.name, "failed")
        readable = self._readable(file for file in failed if file.path not in self.keys)
        self._selection.faults = faults
        return readable

    def _identity(self, fields: PathFields) -> tuple[str | None, ...]:
        return tuple(fields[name] for name in self._source.version_fields)

    def _key_of(self, delivery: Delivery) -> str:
        return self.order.key(delivery, self._collection.fields_of(delivery))

    def _folders(self, files: Sequence[FileRecord]) -> list[Incoming]:
        waiting, loaded = defaultdict(list), defaultdict(list)
        for file in files:
            waiting[folder_of(file.path)].append(file)
        for delivery in self._loaded if self.joins_parts else ():
            loaded[folder_of(delivery.path)].append(delivery)
        return [self._folder(parts, loaded[folder]) for folder, parts in waiting.items()]

    def _folder(self, files: list[FileRecord], loaded: Sequence[Delivery]) -> Incoming:
        if not loaded:
            return Incoming(files)
        run, position = self._run, loaded[-1].placement.delivery
        parts = {delivery.path: delivery for delivery in loaded if delivery.placement.delivery == position}
        known = self._ledger.files.named(run.pipeline.name, parts)
        left_out = dict.fromkeys(parts.keys() - {file.path for file in files}, files[0].path)
        was_moved_by_us = run.runtime.after.action != "keep"
        # A change that was dismissed leaves its part as it was loaded.
        others = (file for file in known.values() if not (file.is_loaded or file.status == "dismissed"))
        if all(file.is_gone and was_moved_by_us for file in others):
            if all(file.is_gone for file in known.values()):
                self._require_a_further_part(files[0])
            needs_all_parts = self._has_step_over_all_parts
            along = self._still_loaded(left_out) if needs_all_parts else []
            return Incoming([*files, *self._readable(along)], completes=position, needs_all_parts=needs_all_parts)
        if moved_away := sorted(path for path in left_out if was_moved_by_us and known[path].is_gone):
            self._require_a_whole_folder(files[0], moved_away)
        files = [*files, *self._readable(known[path] for path in left_out if known[path].is_loaded)]
        if run.runtime.files.on_change == "replace":
            return Incoming(files, completes=position, needs_all_parts=True, replaces=list(parts.values()))
        return Incoming(files, is_renewed=True, needs_all_parts=True)

    def _require_a_whole_folder(self, file: FileRecord, moved_away: Sequence[str]) -> None:
        """The sender could not have left the other parts in place, so their absence says nothing."""
        needs_them = self._run.pipeline.takes_whole_deliveries or self._has_step_over_all_parts
        if self._run.runtime.files.on_change == "append" or not needs_them:
            return
        self._selection.faults[file.path] = (
            f"Its folder was loaded with {some(moved_away)} too, which was then archived or deleted. If this corrects "
            "one part, put the others back beside it. If the folder is whole as it is now, run with "
            "files.on_change=append; if it is filled anew each time, set source.delivery: run."
        )

    def _require_a_further_part(self, file: FileRecord) -> None:
        """The folder's loaded files were archived or deleted. Only a date or number shows that it is used but once."""
        if self._run.runtime.files.on_change == "append" or re.search(r"\d{4}|\d[-/_.]\d", folder_of(file.path)):
            return
        self._selection.faults[file.path] = (
            "Its folder was loaded and emptied before. If this is a late part of that delivery, run with "
            "files.on_change=append. If the folder is filled anew each time, set source.delivery: run."
        )
