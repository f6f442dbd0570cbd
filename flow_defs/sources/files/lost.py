"""Files that a table has lost: which of them can be read again, from the source or from an archive."""

from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cache

from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.records import Delivery
from flow_defs.records.split import ArchivedCopy, Split
from flow_defs.services import Services
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.filters import narrowed
from flow_defs.sources.files.hashing import prefix_digests
from flow_defs.sources.selection import Selection
from flow_defs.spec.pipeline import Output, Pipeline
from flow_defs.spec.runtime import Files

_OVERTAKEN = (
    "A table lost this file's rows, but has later ones again by now, which these would replace. "
    "Set files.on_change=append to load it all the same."
)


class LostFiles:
    def __init__(self, services: Services, pipeline: Pipeline) -> None:
        self._services = services
        self._pipeline = pipeline
        self._collection = FileCollection(services, pipeline)
        self._digests: dict[str, dict[int, str]] = {}
        self._plain_digest = cache(self._collection.contents.digest_if_any)
        ledger = services.ledger
        # In the order in which they were loaded.
        self.deliveries = ledger.deliveries.awaiting_reload(pipeline.name)
        self.latest_kept = ledger.deliveries.latest_in_every_table(pipeline.name) if self.deliveries else None
        self._by_path: dict[str, list[Delivery]] = defaultdict(list)
        for delivery in self.deliveries:
            self._by_path[delivery.path].append(delivery)
        self.files = ledger.files.named(pipeline.name, self._by_path)

    def readable(self, wanted: Files, retried: Container[str], report: Selection) -> Iterator[tuple[Delivery, Split]]:
        """Each with the split that reads it. A failed file must be among `retried`. Faults and notes go to `report`."""
        versions = self._services.ledger.deliveries.by_path(self._pipeline.name, self.files)
        numbers = {version.key: number for of_path in versions.values() for number, version in enumerate(of_path)}
        for delivery in self.deliveries:
            split = self._split(delivery, report.notes)
            if split is None or not self._is_wanted(split, wanted, retried):
                continue
            if self.is_overtaken(delivery) and wanted.on_change != "append":
                # If its name has had other bytes since, their return is a new correction.
                if not split.archived and versions[delivery.path][-1].load == delivery.load:
                    report.faults[split.source] = _OVERTAKEN
                continue
            split.delivery = numbers.get(delivery.key, 0)
            yield delivery, split

    def is_in_source(self, delivery: Delivery) -> bool:
        """Also as the beginning of a file that has grown."""
        file = self.files.get(delivery.path)
        if file and not file.is_gone and self._collection.contents.is_encrypted(file.path):
            return self._plain_digest(file.path, file.version) == delivery.digest
        if file is None or file.is_gone or file.size < delivery.size:
            return False
        if file.path not in self._digests:
            sizes = [lost.size for lost in self._by_path[file.path]]
            self._digests[file.path] = prefix_digests(self._collection.store, file, sizes)
        return self._digests[file.path][delivery.size] == delivery.digest

    def outputs_lacking(self, delivery: Delivery) -> list[Output]:
        return [output for output in self._pipeline.outputs if delivery.is_awaited_by(output.target)]

    def is_overtaken(self, delivery: Delivery) -> bool:
        """Whether its rows would replace later ones. Only for a file of 0.1.0, which did not note what those wrote."""
        if self.latest_kept is None or delivery.stated_placement:
            return False
        outputs = self.outputs_lacking(delivery)
        if any(output.overwrites for output in outputs):
            return self.latest_kept.load >= delivery.load
        targets = (self._services.settings.targets[output.target] for output in outputs)
        last_one_wins = any(target.key and not target.order_by for target in targets)
        return last_one_wins and self.latest_kept.rank > delivery.rank

    def _split(self, delivery: Delivery, notes: list[str]) -> Split | None:
        split = Split(source=delivery.path, load=delivery.load, order=delivery.place, size=delivery.size)
        split.former_paths = delivery.former_paths or []
        if self.is_in_source(delivery):
            file = self.files[delivery.path]
            split.size = file.size if self._collection.contents.is_encrypted(file.path) else delivery.size
            split.modified, split.version, split.is_prefix = file.modified, file.version, file.size > split.size
            return split
        if not delivery.archived_copy:
            return None
        split.archived = ArchivedCopy(**delivery.archived_copy)
        entry = self._collection.archive(split.archived.url).entry(split.archived.path)
        if entry is None or entry.version != split.archived.version:
            notes.append(f"A table lacks {delivery.path}, whose archived copy has gone since flow recover.")
            return None
        split.modified = entry.modified if delivery.modified is None else delivery.modified
        split.version = entry.version
        return split

    def _is_wanted(self, split: Split, wanted: Files, retried: Container[str]) -> bool:
        if not split.archived and self.files[split.source].status == "failed" and split.source not in retried:
            return False
        as_pending = FileRecord(
            pipeline=self._pipeline.name,
            path=split.source,
            size=split.size,
            modified=split.modified or 0,
            version=split.version or "",
            changed_at=0,
        )
        return bool(narrowed([as_pending], wanted))


def is_restored_by_any_run(services: Services, pipeline: Pipeline) -> bool:
    """Whether each run reads every file and doubles nothing, so that a lost table needs no reload."""
    return pipeline.source.read == "full" and not pipeline.appends(services.settings.targets)


def next_lost_file(services: Services, pipeline: Pipeline) -> Split | None:
    """What the next run would begin with, if that is a reload."""
    if is_restored_by_any_run(services, pipeline):
        return None
    readable = LostFiles(services, pipeline).readable(pipeline.runtime.files, (), Selection())
    return next((split for _, split in readable), None)


def waits_in_archive(services: Services, pipeline: Pipeline) -> bool:
    """Whether the next run would read an archived copy, which the file list does not show."""
    if not any(delivery.archived_copy for delivery in services.ledger.deliveries.awaiting_reload(pipeline.name)):
        return False
    split = next_lost_file(services, pipeline)
    return split is not None and split.archived is not None
