"""Which error records are listed, and which replays have closed some. The records lie in the error store."""

from collections.abc import Collection, Iterable, Mapping

from sqlalchemy import bindparam, delete, func, select

from flow_defs.ledger.database import in_groups
from flow_defs.ledger.records import ErrorGroup, LoadId, ReplayRecord, RulingRecord
from flow_defs.ledger.repository import Repository, of_load
from flow_defs.ledger.tables import errors, outbox, replays, rulings
from flow_defs.records.stored import Stored

_WITH_BLOBS = (outbox, errors, replays, rulings)
_MANY_GROUPS = 200


class ErrorBlob(Stored):
    """One load's file of error records."""

    path: str
    # By source.
    counts: dict[str, int]
    # Whether `flow errors` lists them, and where else they go: each destination as JSON.
    listed: bool = True
    destinations: list[str] = []


class ErrorIndex(Repository):
    def groups(self, pipeline: str) -> list[ErrorGroup]:
        return self._select(ErrorGroup, errors, errors.c.pipeline == pipeline)

    def replays(self, pipeline: str) -> list[ReplayRecord]:
        """Oldest first."""
        return self._select(ReplayRecord, replays, replays.c.pipeline == pipeline)

    def rulings(self, pipeline: str, kind: str | None = None) -> list[RulingRecord]:
        """Oldest first."""
        found = self._select(RulingRecord, rulings, rulings.c.pipeline == pipeline)
        return [ruling for ruling in found if kind in (None, ruling.kind)]

    def count(self, pipeline: str, *, only_committed: bool = False) -> int:
        """Of the listed records, open or not."""
        query = select(func.sum(errors.c.count)).where(errors.c.pipeline == pipeline)
        return int(self._database.values(query.where(errors.c.committed) if only_committed else query)[0] or 0)

    def has_many_groups(self, pipeline: str) -> bool:
        query = select(errors.c.load).where(errors.c.pipeline == pipeline).offset(_MANY_GROUPS).limit(1)
        return bool(self._database.values(query))

    def pipelines(self) -> list[str]:
        """Those that have any."""
        return self._database.values(select(errors.c.pipeline).distinct())

    def any_committed(self, pipelines: Collection[str]) -> bool:
        query = select(errors.c.load).where(errors.c.pipeline.in_(pipelines), errors.c.committed)
        return bool(self._database.values(query.limit(1)))

    def blobs(self, pipeline: str) -> set[str]:
        """The files of the error store that the ledger refers to."""
        queries = (select(table.c.blob).where(table.c.pipeline == pipeline) for table in _WITH_BLOBS)
        return {blob for query in queries for blob in self._database.values(query)}

    def add(self, load: LoadId, blob: ErrorBlob, *, committed: bool) -> None:
        groups = [
            ErrorGroup(load=load.number, source=source, blob=blob.path, count=count, committed=committed)
            for source, count in blob.counts.items()
        ]
        self._insert(errors, groups, pipeline=load.pipeline)

    def replace_blob(self, load: LoadId, blob: ErrorBlob) -> None:
        """The load's committed error records are now only these."""
        with self._database.transaction():
            self._delete(errors, of_load(errors, load))
            self.add(load, blob, committed=True)

    def add_replay(self, pipeline: str, replay: ReplayRecord) -> None:
        self._insert(replays, [replay], pipeline=pipeline)

    def add_ruling(self, pipeline: str, ruling: RulingRecord) -> None:
        self._insert(rulings, [ruling], pipeline=pipeline)

    def close(self, pipeline: str, since: Mapping[str, int]) -> None:
        """Those of each source, from that load on."""
        these = (errors.c.source == bindparam("its_source")) & (errors.c.load >= bindparam("since"))
        rows = [{"its_source": source, "since": load} for source, load in since.items()]
        self._database.execute(delete(errors).where(errors.c.pipeline == pipeline, these), rows)

    def close_all(self, pipeline: str) -> None:
        self._delete(errors, errors.c.pipeline == pipeline)

    def sources_of_failed_runs(self, pipeline: str) -> list[str]:
        query = select(errors.c.source).where(errors.c.pipeline == pipeline, ~errors.c.committed)
        return self._database.values(query.distinct())

    def forget_failed_runs(self, pipeline: str, sources: Iterable[str]) -> None:
        # The empty source holds records that could not be traced to one file.
        for group in in_groups([*sources, ""]):
            self._delete(errors, errors.c.pipeline == pipeline, ~errors.c.committed, errors.c.source.in_(group))

    def forget_blobs(self, pipeline: str, blobs: Collection[str]) -> None:
        """For files that the error store has lost."""
        with self._database.transaction():
            for replay in self.replays(pipeline):
                if replay.blob in blobs:
                    # Nobody knows any more which of the earlier records it loaded.
                    self._delete(errors, errors.c.pipeline == pipeline, errors.c.load < replay.load)
            for group in in_groups(blobs):
                for table in _WITH_BLOBS:
                    self._delete(table, table.c.pipeline == pipeline, table.c.blob.in_(group))
