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
from flow_defs.ledger.owed import not_owed, same_unit, settle
from flow_defs.problems import FlowError, plural, some
from flow_defs.records.stored import Copy, Split
from flow_defs.services import Services
from flow_defs.sources.files.collection import Collection
from flow_defs.sources.files.selection import narrowed
from flow_defs.sources.files.sync import sync
from flow_defs.sources.owed import go_together
from flow_defs.sources.source import Selection
from flow_defs.spec.pipeline import Output, Pipeline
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
        self._last_whole = services.ledger.files.last_whole(pipeline.name) if self._owed else None
        self._rows = services.ledger.files.named(pipeline.name, {delivery.path for delivery in self._owed})

    def splits(self, wanted: Files, candidates: Sequence[AnyRow], found: Selection) -> Iterator[tuple[AnyRow, Split]]:
        """The deliveries that can go in one load, each with its split. Faults and notes go to `found`."""
        retried = {row.path for row in candidates}
        earlier = self._services.ledger.files.deliveries(self._pipeline.name, self._rows)
        numbers = {(d.path, d.load): number for of_name in earlier.values() for number, d in enumerate(of_name)}
        taken: dict[str, AnyRow] = {}
        for delivery in self._owed:
            split = self._split(delivery, found)
            if split is None or not narrowed([self._as_listed(split)], wanted):
                continue
            if not split.archived and self._rows[split.source].status == "failed" and split.source not in retried:
                continue
            if self._is_overtaken(delivery) and wanted.on_change != "append":
                # If its name has had other bytes since, their return is a new correction.
                if not split.archived and earlier[delivery.path][-1].load == delivery.load:
                    found.faults[split.source] = _OVERTAKEN
                continue
            first = next(iter(taken.values()), delivery)
            if delivery.path in taken or not go_together(self._pipeline, first, delivery):
                return
            taken[delivery.path], split.delivery = delivery, numbers.get((delivery.path, delivery.load), 0)
            yield delivery, split

    def locate(self, holder: LoadId, *, gives_up: bool) -> list[str]:
        """Looks for each in the source and then in the archives, by its bytes. Gives what it found, in sentences."""
        self._pass_over_replaced_snapshots(holder)
        away = [delivery for delivery in self._owed if not self._is_in_source(delivery)]
        in_order = is_redone_in_order(self._services, self._pipeline)
        copies = self._copies([delivery for delivery in away if in_order and not self._is_overtaken(delivery)])
        failed = self._failed_last_time(away) if gives_up else []
        gone, statuses = [], {}
        with self._services.ledger.loads.fenced(holder) as connection:
            mine = tables.deliveries.c.pipeline == holder.pipeline
            connection.execute(
                update(tables.deliveries).where(mine, tables.deliveries.c.only_in.is_not(None)).values(copy={})
            )
            for delivery in away:
                this = same_unit(tables.deliveries, delivery)
                copy = None if delivery in failed else copies.get(delivery.digest)
                if copy:
                    connection.execute(update(tables.deliveries).where(this).values(copy=copy.model_dump()))
                else:
                    gone.append(delivery.path)
                    if gives_up:
                        settle(connection, tables.deliveries, this, None)
                if (row := self._rows.get(delivery.path)) and row.gone:
                    statuses[row.path] = {"status": "processed" if copy else "missing"}
            change_files(connection, self._pipeline.name, statuses)
        done = []
        if len(self._owed) > len(away):
            done.append(f"{plural(len(self._owed) - len(away), 'file')} will be read again from the source.")
        if len(away) > len(gone):
            done.append(f"{plural(len(away) - len(gone), 'file')} will be read again from the archive.")
        if gone:
            fate = "Given up" if gives_up else "Put back as it was, each will be loaded"
            done.append(f"{plural(len(gone), 'file')} changed or removed since. {fate}: {some(sorted(set(gone)))}.")
        return done

    def _failed_last_time(self, away: Sequence[AnyRow]) -> list[AnyRow]:
        """The deliveries whose archived copies the last run failed on."""
        # A recovery is a run too, but has no result.
        results = (run.result for run in self._services.ledger.runs.latest(self._pipeline.name, 20) if run.result)
        paths = {file["path"] for file in next(results, {"files": ()})["files"] if file["error"]}
        return list({d.path: d for d in reversed(away) if d.copy and d.path in paths}.values())

    def _pass_over_replaced_snapshots(self, holder: LoadId) -> None:
        """A table that each load overwrites needs only the last."""
        last = max(delivery.load for delivery in filter(None, (*self._owed, self._last_whole)))
        replaced = [
            delivery
            for delivery in self._owed
            if delivery.load < last and all(output.mode == "overwrite" for output in self._lacking(delivery))
        ]
        loaded = {d.path: {"status": "processed", "loaded": True} for d in replaced if self._is_in_source(d)}
        with self._services.ledger.loads.fenced(holder) as connection:
            change_files(connection, holder.pipeline, loaded)
            for delivery in replaced:
                settle(connection, tables.deliveries, same_unit(tables.deliveries, delivery), None)
        self._owed = self._services.ledger.files.owed(holder.pipeline)

    def _lacking(self, delivery: AnyRow) -> list[Output]:
        others = not_owed(delivery, self._pipeline.target_names)
        return [output for output in self._pipeline.outputs if output.target not in others]

    def _is_in_source(self, delivery: AnyRow) -> bool:
        row = self._rows.get(delivery.path)
        if row is None or row.gone or row.size != delivery.size:
            return False
        return bool(self._digest(row.path, row.version) == delivery.digest)

    def _split(self, delivery: AnyRow, found: Selection) -> Split | None:
        split = Split(source=delivery.path, load=delivery.load, order=delivery.place, size=delivery.size)
        if self._is_in_source(delivery):
            split.modified, split.version = self._rows[split.source].modified, self._rows[split.source].version
            return split
        if not delivery.copy:
            return None
        split.archived = Copy(**delivery.copy)
        entry = self._collection.archive(split.archived.url).entry(split.archived.path)
        if entry is None or entry.version != split.archived.version:
            found.notes.append(f"A table lacks {delivery.path}, whose archived copy has gone since flow recover.")
            return None
        split.modified = entry.modified if delivery.modified is None else delivery.modified
        split.version = entry.version
        return split

    @staticmethod
    def _as_listed(split: Split) -> AnyRow:
        return cast(
            AnyRow, SimpleNamespace(path=split.source, size=split.size, modified=split.modified, status="pending")
        )

    def _is_overtaken(self, delivery: AnyRow) -> bool:
        if (last_whole := self._last_whole) is None:
            return False
        targets, lacking = self._services.settings.targets, self._lacking(delivery)
        if any(output.overwrites for output in lacking):
            return bool(last_whole.load >= delivery.load)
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


def require_located(services: Services, pipeline: Pipeline) -> None:
    """Until then, new files would overtake those in the archive, and retention might remove them."""
    if any(delivery.copy is None for delivery in services.ledger.files.owed(pipeline.name)):
        raise FlowError(f"A recovery is not finished. Nothing was written. To finish it: flow recover {pipeline.name}")


def next_owed_file(services: Services, pipeline: Pipeline) -> Split | None:
    """What the next run would begin with, if it is one of these."""
    if not is_redone_in_order(services, pipeline):
        return None
    splits = OwedFiles(services, pipeline).splits(pipeline.runtime.files, [], Selection())
    return next((split for _, split in splits), None)


def waits_in_archive(services: Services, pipeline: Pipeline) -> bool:
    """Whether the next run would read an archived copy, which the file list does not show."""
    has_copies = any(delivery.copy for delivery in services.ledger.files.owed(pipeline.name))
    split = next_owed_file(services, pipeline) if has_copies else None
    return bool(split and split.archived)


def locate_owed(services: Services, pipeline: Pipeline, holder: LoadId, *, gives_up: bool) -> list[str]:
    if not services.ledger.files.owed(pipeline.name):
        return []
    sync(services, pipeline, pipeline.runtime)
    return OwedFiles(services, pipeline).locate(holder, gives_up=gives_up)
