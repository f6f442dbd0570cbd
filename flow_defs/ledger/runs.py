"""Runs, and the heartbeat that shows them alive."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import ColumnElement, insert, true, update

from flow_defs.ledger.database import Database
from flow_defs.ledger.records import UPKEEP_RUN, RunRecord
from flow_defs.ledger.repository import Repository, select_for
from flow_defs.ledger.tables import runs
from flow_defs.problems import OutageError
from flow_defs.spec.maintenance import DAY_SECONDS
from flow_defs.storage.scratch import is_running

# Between two steps in different processes nobody may beat: the next step has this many leases to start.
_LEASES_BETWEEN_STEPS = 4
_ALWAYS_KEPT = 100


class Runs(Repository):
    def __init__(self, database: Database, lease_seconds: float) -> None:
        super().__init__(database)
        self._lease_seconds = lease_seconds

    def start(
        self, pipeline: str, run_id: str, definition: str = "", runtime: Any = None, *, spans_processes: bool = False
    ) -> None:
        with self._database.transaction():
            self._delete(runs, _this(pipeline, run_id))
            self._database.execute(
                insert(runs).values(
                    pipeline=pipeline,
                    run_id=run_id,
                    started_at=time.time(),
                    definition=definition,
                    runtime=runtime,
                    **self._beat(),
                    **({} if spans_processes else _this_process()),
                )
            )

    def end(self, pipeline: str, run_id: str, status: str, result: Any) -> None:
        """The first ending stands: it has the cause, and later ones only its effects."""
        still_open = _this(pipeline, run_id) & runs.c.ended_at.is_(None)
        self._database.execute(
            update(runs).where(still_open).values(ended_at=time.time(), status=status, result=result)
        )

    def get(self, pipeline: str, run_id: str) -> RunRecord | None:
        return self._first(RunRecord, runs, _this(pipeline, run_id))

    def latest(self, pipeline: str, limit: int) -> list[RunRecord]:
        own = select_for(RunRecord, runs).where(runs.c.pipeline == pipeline, ~runs.c.run_id.startswith(UPKEEP_RUN))
        newest_first = own.order_by(runs.c.started_at.desc())
        return self._fetch(RunRecord, newest_first.limit(limit))

    def stop_others(self, pipeline: str, run_id: str) -> None:
        others = (runs.c.pipeline == pipeline) & (runs.c.run_id != run_id) & runs.c.ended_at.is_(None)
        self._database.execute(update(runs).where(others).values(stopped=True))

    def is_alive(self, pipeline: str, run_id: str) -> bool:
        """A wrong "no" costs that run its work but harms nothing, since its later writes are refused."""
        run = self.get(pipeline, run_id)
        return run is not None and not run.stopped and shows_life(run)

    def of_run(self, run_id: str) -> list[RunRecord]:
        """One Dagster run may load several pipelines."""
        return self._select(RunRecord, runs, runs.c.run_id == run_id)

    def forget_old(self, pipeline: str, before: float) -> None:
        """The latest few stay, since they tell the pipeline's state. A run that was killed never ended."""
        oldest_kept = min((run.started_at for run in self.latest(pipeline, _ALWAYS_KEPT)), default=before)
        is_over = runs.c.ended_at.is_not(None) | (runs.c.expires_at < before - DAY_SECONDS)
        self._delete(runs, runs.c.pipeline == pipeline, runs.c.started_at < min(before, oldest_kept), is_over)

    @contextmanager
    def heartbeat(self, run_id: str, *, spans_processes: bool = False) -> Iterator[None]:
        """`spans_processes`: this process is only one step of the run, and the next step may start later, elsewhere."""
        done = threading.Event()

        def beat(leases: int = 1) -> None:
            values = self._beat(leases) | ({} if spans_processes else _this_process())
            # A write costs a flush to disk, and most steps end within a moment of the last one.
            is_due = true() if spans_processes else runs.c.expires_at < time.time() + self._lease_seconds * 0.8
            with suppress(OutageError):
                self._database.execute(
                    update(runs).where(runs.c.run_id == run_id, runs.c.ended_at.is_(None), is_due).values(values)
                )

        def keep_beating() -> None:
            while not done.wait(self._lease_seconds / 4):
                beat()

        thread = threading.Thread(target=keep_beating, daemon=True, name="flow-heartbeat")
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            beat(_LEASES_BETWEEN_STEPS if spans_processes else 1)

    def _beat(self, leases: int = 1) -> dict[str, Any]:
        return {"expires_at": time.time() + leases * self._lease_seconds}


def _this_process() -> dict[str, Any]:
    return {"host": machine(), "pid": os.getpid()}


def machine() -> str:
    """Names the place in which a process id means something. Containers can share a host name."""
    with suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"  # noqa: PTH115
    return socket.gethostname()


def shows_life(run: RunRecord) -> bool:
    return run.ended_at is None and run.expires_at > time.time() and not is_killed(run)


def is_killed(run: RunRecord) -> bool:
    return run.pid is not None and run.host == machine() and not is_running(run.pid)


def _this(pipeline: str, run_id: str) -> ColumnElement[bool]:
    return (runs.c.pipeline == pipeline) & (runs.c.run_id == run_id)
