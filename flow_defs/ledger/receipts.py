"""The answers to requests, by their Idempotency-Key."""

from collections.abc import Collection

from sqlalchemy import select

from flow_defs.ledger.records import Receipt
from flow_defs.ledger.repository import Repository
from flow_defs.ledger.tables import requests


class Receipts(Repository):
    def get(self, pipeline: str, key: str) -> Receipt | None:
        return self._first(Receipt, requests, requests.c.pipeline == pipeline, requests.c.key == key)

    def known(self, pipeline: str, keys: Collection[str]) -> set[str]:
        query = select(requests.c.key).where(requests.c.pipeline == pipeline, requests.c.key.in_(keys))
        return set(self._database.values(query)) if keys else set()

    def save(self, pipeline: str, receipt: Receipt) -> None:
        replacing = "UPDATE SET digest = excluded.digest, load = excluded.load, result = excluded.result"
        self._database.insert(requests, [vars(receipt) | {"pipeline": pipeline}], if_taken=replacing)
