"""The way in to the user's Python steps and readers."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from flow_defs.problems import OutageError
from flow_defs.usercode.environment import ensure_environment
from flow_defs.usercode.failures import StepRaised

if TYPE_CHECKING:
    import pyarrow as pa

    from flow_defs.usercode.host import Host
    from flow_defs.usercode.worker import Worker

__all__ = ["StepRaised", "StepResult", "UserCode"]


@dataclass(frozen=True)
class StepResult:
    table: "pa.Table"
    # For each row, the input row that it came from. None if the step gave up the index that tells.
    origins: "pa.Array | None"


class UserCode:
    """Runs in this process or, with pinned packages, in a worker. Calls from several threads run one at a time."""

    def __init__(self, root: Path, packages: Sequence[str]) -> None:
        self._root = root.resolve()
        self._packages = tuple(packages)
        self._lock = threading.RLock()
        self._host: Host | None = None
        self._worker: Worker | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def prepare(self) -> None:
        """Installs the pinned packages, unless that was done before."""
        if self._packages:
            ensure_environment(self._root, self._packages)

    def call(self, reference: str, frame: "pa.Table", lookups: Mapping[str, "pa.Table"]) -> StepResult:
        """Calls a step. Raises StepRaised if it raises, and FlowError if it cannot be called or its result is bad."""
        with self._lock:
            return StepResult(*self._runner().call(reference, frame, lookups))

    def read(self, reference: str, path: Path) -> Iterator[bytes]:
        """What a reader makes of a file, in blocks of whole JSON Lines."""
        from flow_defs.records.batch import FileFault

        with self._lock:
            runner = self._runner()
            handle = runner.open_reading(reference, str(path.absolute()))

        def next_block() -> bytes:
            with self._lock:
                return runner.next_block(handle)

        try:
            try:
                yield from iter(next_block, b"")
            finally:
                with self._lock:
                    runner.close_reading(handle)
        except StepRaised as raised:
            if raised.bad_file:
                raise FileFault(raised.detail) from None
            failure = OutageError if raised.outage else FileFault
            raise failure(f"The reader raised {raised.summary}.", raised.detail) from None

    def _runner(self) -> "Host | Worker":
        if self._packages:
            from flow_defs.usercode.worker import Worker

            if self._worker is None or self._worker.closed:
                self._worker = Worker(self._root, ensure_environment(self._root, self._packages))
            return self._worker
        from flow_defs.usercode.host import Host

        self._host = self._host or Host(self._root)
        return self._host
