"""The answers to requests, by their Idempotency-Key."""

from flow_defs.ledger.records import Receipt
from flow_defs.ledger.repository import Repository
from flow_defs.ledger.tables import requests


class Receipts(Repository):
    def get(self, pipeline: str, key: str) -> Receipt | None:
        return self._first(Receipt, requests, requests.c.pipeline == pipeline, requests.c.key == key)

    def all(self, pipeline: str) -> list[Receipt]:
        return self._select(Receipt, requests, requests.c.pipeline == pipeline)

    def save(self, pipeline: str, receipt: Receipt) -> None:
        with self._database.transaction():
            self._delete(requests, requests.c.pipeline == pipeline, requests.c.key == receipt.key)
            self._insert(requests, [receipt], pipeline=pipeline)
