"""The error records that still have to reach a destination."""

from sqlalchemy import ColumnElement, select

from flow_defs.ledger.errors import ErrorBlob
from flow_defs.ledger.records import LoadId, OutboxItem
from flow_defs.ledger.repository import Repository, of_load
from flow_defs.ledger.tables import outbox

_IS_WAITING = outbox.c.sent < outbox.c["count"]


class Outbox(Repository):
    def waiting(self, pipeline: str) -> list[OutboxItem]:
        return self._select(OutboxItem, outbox, outbox.c.pipeline == pipeline, _IS_WAITING)

    def pipelines(self) -> list[str]:
        """Those that have records waiting."""
        return self._database.values(select(outbox.c.pipeline).where(_IS_WAITING).distinct())

    def add(self, load: LoadId, blob: ErrorBlob) -> None:
        total = sum(blob.counts.values())
        items = [
            OutboxItem(pipeline=load.pipeline, load=load.number, destination=destination, blob=blob.path, count=total)
            for destination in blob.destinations
        ]
        self._insert(outbox, items)

    def note_progress(self, item: OutboxItem, sent: int, *, sent_pointers: bool) -> None:
        pointed_to = True if sent_pointers else outbox.c.pointed_to
        self._update(outbox, _this(item), sent=sent, error=None, pointed_to=pointed_to)

    def note_failure(self, item: OutboxItem, reason: str) -> None:
        self._update(outbox, _this(item), error=reason)

    def finish(self, item: OutboxItem) -> None:
        """An item that sent pointers stays, and so keeps its file in the error store."""
        self._delete(outbox, _this(item), ~outbox.c.pointed_to)


def _this(item: OutboxItem) -> ColumnElement[bool]:
    return of_load(outbox, LoadId(item.pipeline, item.load)) & (outbox.c.destination == item.destination)
