"""How much goes in one request, and how long to wait for it.

`patience` is the seconds that a destination may go without making progress. A limit on the whole send would
never let a large batch through a slow link or a throttled stream.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

from flow_defs.rejects.destinations.sink import Outgoing

T = TypeVar("T")

_SLOWEST_BYTES_PER_SECOND = 1_000_000


def split(records: Sequence[Outgoing], most_records: int, most_bytes: int) -> Iterator[list[Outgoing]]:
    """A record larger than `most_bytes` goes alone."""
    group: list[Outgoing] = []
    size = 0
    for record in records:
        weight = len(record.body) + len(record.id.encode())
        if group and (len(group) == most_records or size + weight > most_bytes):
            yield group
            group, size = [], 0
        group.append(record)
        size += weight
    if group:
        yield group


def seconds_for(records: Sequence[Outgoing], patience: float) -> float:
    return patience + sum(len(record.body) for record in records) / _SLOWEST_BYTES_PER_SECOND


def within(seconds: float, work: Callable[[], T]) -> T:
    """For clients whose own time-outs miss name look-ups, logins or retries. Work that is late is left to end."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if not wait([outcome], seconds).done:
        raise TimeoutError
    return outcome.result()


def until_taken(records: list[Outgoing], offer: Callable[[list[Outgoing]], list[Outgoing]], patience: float) -> bool:
    """`offer` returns the records that the server was too busy for. False if it stays that way."""
    pause, deadline = 0.05, time.monotonic() + patience
    while waiting := offer(records):
        if len(waiting) < len(records):
            deadline = time.monotonic() + patience
        if time.monotonic() + pause > deadline:
            return False
        time.sleep(pause)
        records, pause = waiting, min(pause * 2, patience / 10)
    return True
