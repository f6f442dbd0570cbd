"""What every destination does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from flow_defs.problems import FlowError, OutageError, plural


@dataclass(frozen=True)
class Outgoing:
    id: str
    # One error record as `as_json` writes it: on one line, with `record` last.
    body: bytes = field(repr=False)


class TooLarge(FlowError):
    """The server refused these records for their size. It has acknowledged all the others."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.ids = tuple(ids)
        super().__init__(f"The destination refused {plural(len(self.ids), 'error record')} as too large.")


class Sink(Protocol):
    """It may also have `check()`, for `flow validate --connect`, which raises OutageError and sends nothing.

    That is also called for a destination with no address, to try the system alone.
    """

    max_record_bytes: int | None

    def send(self, batch: str, records: Sequence[Outgoing]) -> None:
        """Returns once every record is acknowledged. Otherwise raises TooLarge or OutageError.

        `batch` is a relative path that names these records on every try. Each call makes its own connection.
        """


def could_not_send(noun: str, address: str | None, system: str, reason: object) -> OutageError:
    place = f"{noun} {address} of '{system}'" if address else f"'{system}'"
    return OutageError(f"Could not send to {place}: {str(reason).rstrip('.')}.")
