"""Ends this project's Dagster runs whose process is gone, which would otherwise stay STARTED for ever."""

import time
from collections.abc import Sequence

import dagster as dg

from flow_defs.ledger.runs import is_killed, machine
from flow_defs.orchestration.names import CHORE_JOB, PROCESS_TAG, prefixed
from flow_defs.orchestration.own_runs import OwnRuns, loads_pipeline
from flow_defs.services import Services
from flow_defs.storage.scratch import is_running

_Status = dg.DagsterRunStatus
# Under another project's executor, or before its first step, a run has no process that beats for it.
_SILENCE_SECONDS = 900


def reap_dead_runs(runs: OwnRuns, sparing: str | None = None) -> None:
    for record in list(runs.unfinished()):
        run = record.dagster_run
        if run.run_id != sparing and run.status != _Status.QUEUED and _is_dead(record, runs.services):
            runs.instance.report_run_failed(
                run, "This run's process was killed or went silent. Its load is finished or discarded by the next run."
            )


def _is_dead(record: dg.RunRecord, services: Services) -> bool:
    run = record.dagster_run
    loads = services.ledger.runs.of_run(run.run_id)
    if _has_lost_its_process(run) or any(is_killed(load) or load.status == "interrupted" for load in loads):
        return True
    if unended := [load for load in loads if load.ended_at is None]:
        return all(time.time() > load.expires_at + (0 if load.pid else _SILENCE_SECONDS) for load in unended)
    return _is_silent_for_too_long(record, [load.ended_at for load in loads if load.ended_at], services)


def _has_lost_its_process(run: dg.DagsterRun) -> bool:
    """Known only of a `flow run` on this machine."""
    host, _, pid = run.tags.get(PROCESS_TAG, "").rpartition(" ")
    # A run that was launched again from the UI inherits the tag of one from the command line.
    return host == machine() and run.parent_run_id is None and not is_running(int(pid))


def _is_silent_for_too_long(record: dg.RunRecord, ends: Sequence[float], services: Services) -> bool:
    """For a run with no open load. `ends` are the times at which its loads ended."""
    job_name = record.dagster_run.job_name
    if job_name == prefixed(services.project, CHORE_JOB):
        return time.time() > max(ends, default=record.update_timestamp.timestamp()) + _SILENCE_SECONDS
    last_sign = max(ends, default=record.start_time)
    # Another job may have long steps of its own, before and after ours.
    is_ours = any(job_name == prefixed(services.project, name) for name in services.project.pipelines)
    if not is_ours or last_sign is None:
        return False
    return time.time() > last_sign + _SILENCE_SECONDS * (1 if ends else 24)


def stop_other_runs(runs: OwnRuns, pipeline: str, run_id: str) -> None:
    """For a reset. A run that has begun finds out from the ledger, and stops at its next write."""
    for record in list(runs.unfinished()):
        run = record.dagster_run
        if (
            run.run_id != run_id
            and loads_pipeline(runs.services.project, run, pipeline)
            and run.status != _Status.STARTED
        ):
            runs.instance.report_run_canceled(run, f"Stopped by the reset in run {run_id}.")
