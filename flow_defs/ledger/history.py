"""The notes of which keys or partitions each load wrote. writes/history.py makes and reads them."""

from collections.abc import Collection

from flow_defs.ledger.records import HistoryRecord, LoadId
from flow_defs.ledger.repository import Repository, of_load
from flow_defs.ledger.tables import history


class History(Repository):
    def of_target(self, target: str, since: int = 0) -> list[HistoryRecord]:
        return self._select(HistoryRecord, history, history.c.target == target, history.c.load >= since)

    def add(self, record: HistoryRecord) -> None:
        self._insert(history, [record])

    def forget(self, load: LoadId, targets: Collection[str]) -> None:
        self._delete(history, of_load(history, load), history.c.target.in_(targets))
