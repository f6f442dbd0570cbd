"""The entries of each target's write log. transaction/write_log.py says what they hold."""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, func, select

from flow_defs.ledger.database import in_groups
from flow_defs.ledger.records import WriteLogRecord
from flow_defs.ledger.repository import Repository, select_for
from flow_defs.ledger.tables import write_log

_FEW_ENTRIES = 250
_STARTS_AFRESH = '"starts_afresh":true'


class WriteLogIndex(Repository):
    def of_target(self, target: str) -> list[WriteLogRecord]:
        return self._select(WriteLogRecord, write_log, write_log.c.target == target)

    def of_pipeline(self, pipeline: str) -> list[WriteLogRecord]:
        return self._select(WriteLogRecord, write_log, write_log.c.pipeline == pipeline)

    def in_use(self, target: str) -> list[WriteLogRecord]:
        """At least those since the table was last emptied. One that is overwritten by the minute has many before."""
        query = select_for(WriteLogRecord, write_log).where(write_log.c.target == target)
        if len(found := self._fetch(WriteLogRecord, query.limit(_FEW_ENTRIES))) < _FEW_ENTRIES:
            return found
        found = []
        pipelines = select(write_log.c.pipeline).where(write_log.c.target == target).distinct()
        for pipeline in self._database.values(pipelines):
            own = _of(pipeline, target)
            fresh_starts = select(write_log.c.load).where(*own, write_log.c.entry.contains(_STARTS_AFRESH))
            last = self._database.values(fresh_starts.order_by(write_log.c.load.desc()).limit(1))
            found += self._select(WriteLogRecord, write_log, *own, write_log.c.load >= max(last, default=0))
        return found

    def add(self, *records: WriteLogRecord) -> None:
        self._insert(write_log, records)

    def forget(self, pipeline: str, target: str, loads: Iterable[int]) -> None:
        for group in in_groups(loads):
            self._delete(write_log, *_of(pipeline, target), write_log.c.load.in_(group))

    def write_off(self, pipeline: str, target: str, first: int, last: int) -> None:
        """The target has lost these loads. A merged entry that has others too stays, and notes the range."""
        own, since = _of(pipeline, target), func.coalesce(write_log.c.first_load, write_log.c.load)
        self._delete(write_log, *own, since >= first, write_log.c.load <= last)
        for record in self._select(WriteLogRecord, write_log, *own, since <= last, write_log.c.load >= first):
            lost = sorted({*(record.lost_loads or ()), (first, last)})
            self._update(write_log, *own, write_log.c.load == record.load, lost_loads=lost)


def _of(pipeline: str, target: str) -> tuple[ColumnElement[bool], ...]:
    return write_log.c.target == target, write_log.c.pipeline == pipeline
