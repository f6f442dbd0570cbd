"""The entries of each target's write log. writes/log.py makes and reads them."""

from collections.abc import Collection

from flow_defs.ledger.records import LoadId, WriteLogRecord
from flow_defs.ledger.repository import Repository, of_load
from flow_defs.ledger.tables import write_log


class WriteLogIndex(Repository):
    def of_target(self, target: str) -> list[WriteLogRecord]:
        return self._select(WriteLogRecord, write_log, write_log.c.target == target)

    def add(self, record: WriteLogRecord) -> None:
        self._insert(write_log, [record])

    def forget(self, load: LoadId, targets: Collection[str]) -> None:
        self._delete(write_log, of_load(write_log, load), write_log.c.target.in_(targets))
