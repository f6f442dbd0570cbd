"""Files that a table has lost. They are loaded before anything new, in their first order and as they were then."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from types import SimpleNamespace
from typing import cast

from sqlalchemy import update

from flow_defs.ledger import tables
from flow_defs.ledger.database import AnyRow
from flow_defs.ledger.files import change_files, rank
from flow_defs.ledger.loads import LoadId
from flow_defs.ledger.owed import same_unit, settle
from flow_defs.records.stored import Copy, Part
from flow_defs.services import Services
from flow_defs.sources.files.collection import Collection
from flow_defs.sources.files.selection import narrowed
from flow_defs.sources.files.sync import sync
from flow_defs.sources.source import Selection
from flow_defs.spec.pipeline import Output, Pipeline
from flow_defs.spec.problems import plural, some
from flow_defs.spec.runtime import Files

_OVERTAKEN = (
    "A table lost this file's rows, but has later ones again by now, which these would replace. "
    "Set files.on_change=append to load it all the same."
)


class OwedFiles:
    def __init__(self, services: Services, pipeline: Pipeline) -> None:
        self._services = services
        self._pipeline = pipeline
        self._collection = Collection(services, pipeline)
        self._digest = cache(self._collection.store.digest)
        self._owed = services.ledger.files.owed(pipeline.name)
        self._rows = services.ledger.files.named(pipeline.name, {delivery.path for delivery in self._owed})

    def parts(self, wanted: Files, candidates: Sequence[AnyRow], selection: Selection) -> Iterator[Part]:
        """Those that can go in one load. Sets what `selection` skips and replaces, up to the last part taken."""
        retried = {row.path for row in candidates}
        earlier = self._services.ledger.files.deliveries(self._pipeline.name, self._rows)
        last_whole = self._services.ledger.files.last_whole(self._pipeline.name) if self._owed else None
        taken: set[str] = set()
        for delivery in self._owed:
            part = self._part(delivery, earlier[delivery.path])
            if part is None or not narrowed([self._as_listed(part)], wanted):
                continue
            if not part.archived and self._rows[part.source].status == "failed" and part.source not in retried:
                continue
            if last_whole and self._is_overtaken(delivery, last_whole) and wanted.on_change != "append":
                # If its name has had other bytes since, their return is a new correction.
                if not part.archived and earlier[delivery.path][-1].load == delivery.load:
                    selection.faults[part.source] = _OVERTAKEN
                continue
            if taken and (delivery.path in taken or not self._goes_with(selection, delivery)):
                return
            taken.add(delivery.path)
            selection.skip = delivery.only_in
            yield part
            selection.effects.replaced += [part.source] if delivery.replaced else []

    def locate(self, holder: LoadId, *, gives_up: bool) -> list[str]:
        """Looks for each in the source and then in the archives, by its bytes. Gives what it found, in sentences."""
        self._pass_over_replaced_snapshots(holder)
        away = [delivery for delivery in self._owed if not self._is_in_source(delivery)]
        copies = {} if gives_up else self._copies(away)
        statuses = {
            delivery.path: {"status": "processed" if delivery.digest in copies else "missing"}
            for delivery in away
            if (row := self._rows.get(delivery.path)) and row.gone
        }
        with self._services.ledger.loads.fenced(holder) as connection:
            change_files(connection, self._pipeline.name, statuses)
            for delivery in away:
                this, found = same_unit(tables.deliveries, delivery), copies.get(delivery.digest)
                connection.execute(update(tables.deliveries).where(this).values(copy=found and found.model_dump()))
                if gives_up:
                    settle(connection, tables.deliveries, this, {})
        gone = [delivery.path for delivery in away if delivery.digest not in copies]
        done = []
        if len(self._owed) > len(away):
            done.append(f"{plural(len(self._owed) - len(away), 'file')} will be read again from the source.")
        if len(away) > len(gone):
            done.append(f"{plural(len(away) - len(gone), 'file')} will be read again from the archive.")
        if gone:
            fate = "Given up" if gives_up else "Put back as it was, each will be loaded"
            done.append(f"{plural(len(gone), 'file')} changed or removed since. {fate}: {some(sorted(set(gone)))}.")
        return done

    def _pass_over_replaced_snapshots(self, holder: LoadId) -> None:
        """A table that each load overwrites needs only the last."""
        files = self._services.ledger.files
        last = max(delivery.first_load for delivery in filter(None, (*self._owed, files.last_whole(holder.pipeline))))
        replaced = [
            delivery
            for delivery in self._owed
            if delivery.first_load < last and all(output.mode == "overwrite" for output in self._lacking(delivery))
        ]
        loaded = {d.path: {"status": "processed", "loaded": True} for d in replaced if self._is_in_source(d)}
        with self._services.ledger.loads.fenced(holder) as connection:
            change_files(connection, holder.pipeline, loaded)
            for delivery in replaced:
                settle(connection, tables.deliveries, same_unit(tables.deliveries, delivery), {})
        self._owed = files.owed(holder.pipeline)

    def _lacking(self, delivery: AnyRow) -> list[Output]:
        return [output for output in self._pipeline.outputs if output.target not in delivery.only_in]

    def _is_in_source(self, delivery: AnyRow) -> bool:
        row = self._rows.get(delivery.path)
        if row is None or row.gone or row.size != delivery.size:
            return False
        return bool(self._digest(row.path, row.version) == delivery.digest)

    def _part(self, delivery: AnyRow, of_its_name: Sequence[AnyRow]) -> Part | None:
        part = Part(source=delivery.path, load=delivery.first_load, order=delivery.place, size=delivery.size)
        part.redoes, part.delivery = delivery.load, sum(other.only_in != [] for other in of_its_name)
        if self._is_in_source(delivery):
            part.modified, part.version = self._rows[part.source].modified, self._rows[part.source].version
            return part
        part.archived = delivery.copy and Copy(**delivery.copy)
        if part.archived is None:
            return None
        entry = self._collection.archive(part.archived.url).entry(part.archived.path)
        if entry is None or entry.version != part.archived.version:
            return None
        part.modified = entry.modified if delivery.modified is None else delivery.modified
        part.version = entry.version
        return part

    @staticmethod
    def _as_listed(part: Part) -> AnyRow:
        return cast(AnyRow, SimpleNamespace(path=part.source, size=part.size, modified=part.modified, status="pending"))

    def _goes_with(self, selection: Selection, delivery: AnyRow) -> bool:
        # Each overwrite takes the place of the one before.
        is_apart = self._pipeline.overwrites and delivery.first_load != selection.parts[0].load
        return delivery.only_in == selection.skip and not is_apart

    def _is_overtaken(self, delivery: AnyRow, last_whole: AnyRow) -> bool:
        targets, lacking = self._services.settings.targets, self._lacking(delivery)
        if any(output.overwrites for output in lacking):
            return bool(last_whole.first_load >= delivery.first_load)
        by_arrival = any(targets[output.target].key and not targets[output.target].order_by for output in lacking)
        return by_arrival and rank(last_whole) > rank(delivery)

    def _copies(self, away: Sequence[AnyRow]) -> dict[str, Copy]:
        """By digest."""
        unfound = defaultdict(set)
        for delivery in away:
            unfound[delivery.size].add(delivery.digest)
        copies = {}
        for url in sorted(self._collection.archive_urls(self._pipeline.runtime.after)) if away else ():
            archive = self._collection.archive(url)
            for entry in (entry for entry in archive.list() if unfound[entry.size]):
                if (digest := archive.digest(entry.path, entry.version)) in unfound[entry.size]:
                    unfound[entry.size].remove(digest)
                    copies[digest] = Copy(url=url, path=entry.path, version=entry.version)
        return copies


def is_redone_in_order(services: Services, pipeline: Pipeline) -> bool:
    """A full read that doubles nothing mends a table by itself."""
    return pipeline.source.read != "full" or pipeline.appends(services.settings.targets)


def waits_in_archive(services: Services, pipeline: Pipeline) -> bool:
    """Whether the next run would read an archived copy, which the file list does not show."""
    if not any(delivery.copy for delivery in services.ledger.files.owed(pipeline.name)):
        return False
    part = next(OwedFiles(services, pipeline).parts(pipeline.runtime.files, [], Selection()), None)
    return bool(part and part.archived)


def locate_owed(services: Services, pipeline: Pipeline, holder: LoadId, *, gives_up: bool) -> list[str]:
    if not (is_redone_in_order(services, pipeline) and services.ledger.files.owed(pipeline.name)):
        return []
    sync(services, pipeline, pipeline.runtime)
    return OwedFiles(services, pipeline).locate(holder, gives_up=gives_up)
