"""What each channel of `notify` knows, and the messages that wait for it."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from sqlalchemy import func, select

from flow_defs.ledger.records import Notification, Trouble
from flow_defs.ledger.repository import Repository
from flow_defs.ledger.tables import notifications, troubles


class Notifications(Repository):
    def troubles(self, pipeline: str) -> list[Trouble]:
        return self._select(Trouble, troubles, troubles.c.pipeline == pipeline)

    def troubled_pipelines(self) -> list[str]:
        return self._database.values(select(troubles.c.pipeline).distinct())

    def note(self, pipeline: str, told: Collection[Trouble], messages: Sequence[Notification]) -> None:
        """`told` takes the place of the pipeline's troubles."""
        with self._database.transaction():
            self._delete(troubles, troubles.c.pipeline == pipeline)
            self._insert(troubles, told)
            [last] = self._database.values(select(func.max(notifications.c.number)))
            first = max((last or 0) + 1, time.time_ns() // 1000)
            self._insert(notifications, [replace(one, number=n) for n, one in enumerate(messages, first)])

    def waiting(self) -> list[Notification]:
        """Oldest first."""
        return self._select(Notification, notifications)

    def claim(self, message: Notification, seconds: float) -> bool:
        """False if it has been sent, or someone else is sending it."""
        is_free = notifications.c.number == message.number, notifications.c.claimed_until <= time.time()
        with self._database.transaction():
            if not self._select(Notification, notifications, *is_free):
                return False
            self._update(notifications, *is_free, claimed_until=time.time() + seconds)
            return True

    def release(self, message: Notification) -> None:
        self._update(notifications, notifications.c.number == message.number, claimed_until=0)

    def forget(self, message: Notification) -> None:
        self._delete(notifications, notifications.c.number == message.number)
