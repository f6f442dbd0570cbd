"""Waiting for the lease and for target locks. Whoever finds a dead holder ends its load, one way or the other."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from flow_defs.ledger.loads import FencedError
from flow_defs.ledger.records import UPKEEP_RUN, LoadId, LoadState
from flow_defs.problems import FlowError
from flow_defs.records.result import Result
from flow_defs.services import Services
from flow_defs.targets.table import CannotCommitError
from flow_defs.transaction.commit import carry_out
from flow_defs.transaction.journal import open_decision
from flow_defs.transaction.progress import Progress

_LONGEST_PAUSE_SECONDS = 0.5


def take_lease(services: Services, pipeline: str, run_id: str, progress: Progress, spare_numbers: int = 0) -> LoadId:
    waiter = _Waiter(services, progress, run_id)
    while True:
        run = services.ledger.runs.get(pipeline, run_id)
        if run is None or run.stopped or run.ended_at is not None:
            raise FencedError
        load, is_mine = services.ledger.loads.take_lease(pipeline, run_id, spare_numbers)
        if is_mine:
            return load
        waiter.wait_for(load)


def lock_targets(services: Services, load: LoadId, targets: Sequence[str], progress: Progress) -> None:
    waiter = _Waiter(services, progress, None)
    while holder := services.ledger.loads.lock(load, targets):
        waiter.wait_for(holder)


@contextmanager
def exclusive(
    services: Services, pipeline: str, targets: list[str], progress: Progress, *, is_upkeep: bool = False
) -> Iterator[LoadId]:
    """Holds a lease and the targets' locks for work that is not a load."""
    runs, run_id = services.ledger.runs, f"{UPKEEP_RUN if is_upkeep else 'command-'}{uuid.uuid4()}"
    runs.start(pipeline, run_id)
    load = None
    try:
        with runs.heartbeat(run_id):
            load = take_lease(services, pipeline, run_id, progress)
            lock_targets(services, load, targets, progress)
            yield load
    finally:
        if load:
            services.ledger.loads.discard(load)
        runs.end(pipeline, run_id, "skipped", None)


class _Waiter:
    def __init__(self, services: Services, progress: Progress, own_run: str | None) -> None:
        self._services = services
        self._progress = progress
        self._own_run = own_run
        self._pause = 0.02
        self._announced: LoadId | None = None

    def wait_for(self, holder: LoadId) -> None:
        ledger = self._services.ledger
        record = ledger.loads.get(holder)
        if record is None:
            return
        # A step that Dagster runs again finds its own earlier attempt.
        if record.run_id == self._own_run or not ledger.runs.is_alive(holder.pipeline, record.run_id):
            end_interrupted_load(self._services, holder, self._progress, self._own_run)
            return
        if holder != self._announced:
            self._progress.note(f"Waiting for run {record.run_id} of {holder.pipeline}.")
            self._announced = holder
        time.sleep(self._pause)
        self._pause = min(self._pause * 1.5, _LONGEST_PAUSE_SECONDS)


def end_interrupted_load(
    services: Services, load: LoadId, progress: Progress, own_run: str | None = None, *, may_commit: bool = True
) -> None:
    """Before its decision a load is discarded; after it, it only goes forward, which may take long."""
    ledger = services.ledger
    record = ledger.loads.get(load)
    if record is None or record.state not in (LoadState.STAGING, LoadState.DECIDED):
        return
    ledger.loads.discard(load)
    # It may have been decided in the meantime.
    if ledger.loads.state(load) in (None, LoadState.DISCARDED):
        progress.note(f"Discarded the interrupted load of run {record.run_id}.")
        ended = Result(run_id=record.run_id, status="failed", fault="outage", error="The run was interrupted.")
    elif may_commit and (decision := open_decision(ledger, load)):
        try:
            ended = carry_out(services, decision)
        except CannotCommitError as error:
            raise FlowError(f"An earlier load of {load.pipeline} is still open. {error}") from None
        progress.note(f"Finished the interrupted load of run {record.run_id}, with {ended.records_read:,} records.")
        progress.recovered(load.pipeline, ended)
    else:
        return
    if record.run_id != own_run:
        ledger.runs.end(load.pipeline, record.run_id, "interrupted", ended.model_dump(mode="json", exclude={"files"}))
