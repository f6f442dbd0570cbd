"""The versions of each file that were committed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, bindparam, delete, func, select

from flow_defs.ledger.database import in_groups
from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.records import Delivery, InputKey, LoadId
from flow_defs.ledger.repository import Repository, of_load, select_for
from flow_defs.ledger.tables import deliveries, past_deliveries
from flow_defs.records.split import ArchivedCopy


class Deliveries(Repository):
    def all(self, pipeline: str) -> list[Delivery]:
        return self._select(Delivery, deliveries, deliveries.c.pipeline == pipeline)

    def by_path(self, pipeline: str, paths: Iterable[str]) -> dict[str, list[Delivery]]:
        """Oldest first."""
        return self._grouped(pipeline, "path", paths)

    def by_digest(self, pipeline: str, digests: Iterable[str]) -> dict[str, list[Delivery]]:
        """Oldest first."""
        return self._grouped(pipeline, "digest", digests)

    def by_size(self, pipeline: str, sizes: Iterable[int]) -> list[Delivery]:
        query = select_for(Delivery, deliveries).where(deliveries.c.pipeline == pipeline)
        groups = (self._fetch(Delivery, query.where(deliveries.c.size.in_(group))) for group in in_groups(sizes))
        return [delivery for group in groups for delivery in group]

    def paths_by_size(self, pipeline: str, sizes: Iterable[int], most: int) -> list[str] | None:
        """None if there are more than `most`."""
        query = select(deliveries.c.path).where(deliveries.c.pipeline == pipeline).limit(most + 1)
        groups = (self._database.values(query.where(deliveries.c.size.in_(group))) for group in in_groups(sizes))
        paths = [path for group in groups for path in group]
        return paths if len(paths) <= most else None

    def sorted_between(self, pipeline: str, low: str, high: str) -> list[Delivery]:
        """Those whose `sort_key` lies between."""
        # PostgreSQL takes no collation inside BETWEEN.
        is_between = (deliveries.c.sort_key >= low) & (deliveries.c.sort_key <= high)
        return self._search(Delivery, deliveries, deliveries.c.pipeline == pipeline, is_between)

    def moved_after(self, pipeline: str, load: int) -> list[Delivery]:
        moved = self._search(Delivery, deliveries, deliveries.c.pipeline == pipeline, deliveries.c.moved_in > load)
        return sorted(moved, key=lambda delivery: (delivery.path, delivery.load))

    def awaiting_reload(self, pipeline: str) -> list[Delivery]:
        """In the order in which they were loaded."""
        query = select_for(Delivery, deliveries).where(*self._awaiting_reload(pipeline))
        return sorted(self._fetch(Delivery, query), key=lambda delivery: delivery.rank)

    def latest_in_every_table(self, pipeline: str) -> Delivery | None:
        """Of those that 0.1.0 loaded."""
        is_whole = (
            deliveries.c.held_by.is_(None) & deliveries.c.lacking.is_(None) & deliveries.c.stated_placement.is_(None)
        )
        query = select_for(Delivery, deliveries).where(deliveries.c.pipeline == pipeline, is_whole)
        newest = query.order_by(deliveries.c.load.desc(), deliveries.c.place.desc()).limit(1)
        return next(iter(self._fetch(Delivery, newest)), None)

    def add(self, pipeline: str, records: Iterable[Delivery]) -> None:
        self._insert(deliveries, records, pipeline=pipeline)

    def move(self, pipeline: str, moved: Sequence[Delivery]) -> None:
        """Each is known by its rank. Two files may have swapped their paths."""
        by_rank = {delivery.rank: delivery for delivery in moved}
        stored = self.by_path(pipeline, {path for delivery in moved for path in delivery.paths})
        before = [delivery for versions in stored.values() for delivery in versions if delivery.rank in by_rank]
        after = []
        for delivery in before:
            now = by_rank[delivery.rank]
            after.append(replace(delivery, path=now.path, former_paths=now.former_paths, moved_in=now.moved_in))
        with self._database.transaction():
            self._delete_each(pipeline, [delivery.key for delivery in before])
            self.add(pipeline, after)

    def drop(self, pipeline: str, keys: Sequence[InputKey]) -> None:
        for group in in_groups({key.path for key in keys}):
            self._remember(deliveries.c.pipeline == pipeline, deliveries.c.path.in_(group))
        self._delete_each(pipeline, keys)

    def drop_every_version(self, pipeline: str, paths: Iterable[str]) -> None:
        for group in in_groups(paths):
            self._drop_where(deliveries.c.pipeline == pipeline, deliveries.c.path.in_(group))

    def drop_awaiting_reload(self, pipeline: str) -> None:
        self._drop_where(*self._awaiting_reload(pipeline))

    def drop_all(self, pipeline: str) -> None:
        self._drop_where(deliveries.c.pipeline == pipeline)

    def first_loads(self, pipeline: str) -> list[tuple[str, int, int | None]]:
        """Every file that was ever delivered: its path, the load that first took it, and its records if it counts."""
        first: dict[tuple[str, float], int] = {}
        for table in (deliveries, past_deliveries):
            for path, modified, load in self._database.tuples(_arrivals(table).where(table.c.pipeline == pipeline)):
                first[path, modified] = min(load, first.get((path, modified), load))
        counts = select(deliveries.c.path, func.coalesce(deliveries.c.modified, 0), deliveries.c.records)
        counted = self._database.tuples(counts.where(deliveries.c.pipeline == pipeline))
        records = {(path, modified): count for path, modified, count in counted}
        return [(path, load, records.get((path, modified))) for (path, modified), load in first.items()]

    def note_sent_again(self, pipeline: str, files: Iterable[FileRecord], load: int) -> None:
        """They brought nothing new, but they came. `load` is the time as a load's number."""
        rows = [{"pipeline": pipeline, "path": f.path, "modified": f.changed_at, "load": load} for f in files]
        self._database.insert(past_deliveries, rows, if_taken="NOTHING")

    def _drop_where(self, *conditions: ColumnElement[bool]) -> None:
        self._remember(*conditions)
        self._delete(deliveries, *conditions)

    def _remember(self, *conditions: ColumnElement[bool]) -> None:
        query = _arrivals(deliveries).add_columns(deliveries.c.pipeline).where(*conditions).order_by(deliveries.c.load)
        self._database.insert(past_deliveries, self._database.rows(query), if_taken="NOTHING")

    def _delete_each(self, pipeline: str, keys: Iterable[InputKey]) -> None:
        this = (deliveries.c.path == bindparam("its_path")) & (deliveries.c.load == bindparam("its_load"))
        rows = [{"its_path": key.path, "its_load": key.load} for key in keys]
        self._database.execute(delete(deliveries).where(deliveries.c.pipeline == pipeline, this), rows)

    def save_search(self, pipeline: str, copies: Mapping[InputKey, ArchivedCopy]) -> None:
        """Notes that every delivery that awaits a reload was looked for, and the copies that were found."""
        with self._database.transaction():
            self._update(deliveries, *self._awaiting_reload(pipeline), archived_copy={})
            for key, found in copies.items():
                this = of_load(deliveries, LoadId(pipeline, key.load)), deliveries.c.path == key.path
                self._update(deliveries, *this, archived_copy=found.model_dump())

    @staticmethod
    def _awaiting_reload(pipeline: str) -> tuple[ColumnElement[bool], ...]:
        return deliveries.c.pipeline == pipeline, deliveries.c.held_by.is_not(None)

    def _grouped(self, pipeline: str, column: str, values: Iterable[str]) -> dict[str, list[Delivery]]:
        found = defaultdict(list)
        for group in in_groups(values):
            matching = deliveries.c.pipeline == pipeline, deliveries.c[column].in_(group)
            for delivery in sorted(self._search(Delivery, deliveries, *matching), key=lambda delivery: delivery.load):
                found[getattr(delivery, column)].append(delivery)
        return dict(found)


def _arrivals(table: Table) -> Select[Any]:
    return select(table.c.path, func.coalesce(table.c.modified, 0).label("modified"), table.c.load)
