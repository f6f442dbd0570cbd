"""Ends this project's Dagster runs whose process is gone, which would otherwise stay STARTED for ever."""

import time

import dagster as dg

from flow_defs.ledger.runs import is_killed, machine
from flow_defs.orchestration.names import CHORE_JOB, PROCESS_TAG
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
    run, now = record.dagster_run, time.time()
    host, _, pid = run.tags.get(PROCESS_TAG, "").rpartition(" ")
    # A run that was launched again from the UI inherits the tag of one from the command line.
    if host == machine() and run.parent_run_id is None and not is_running(int(pid)):
        return True
    rows = services.ledger.runs.of_run(run.run_id)
    if any(is_killed(row) or row.status == "interrupted" for row in rows):
        return True
    if silent := [row for row in rows if row.ended_at is None]:
        return all(now > row.expires_at + (0 if row.pid else _SILENCE_SECONDS) for row in silent)
    if run.job_name == CHORE_JOB:
        last_sign = rows[0].ended_at if rows else record.update_timestamp.timestamp()
        return bool(now > last_sign + _SILENCE_SECONDS)
    last_sign = max((row.ended_at for row in rows), default=record.start_time)
    # Another job may have long steps of its own, before and after ours.
    is_pipeline_job = run.job_name in services.project.pipelines
    return bool(is_pipeline_job and last_sign and now > last_sign + _SILENCE_SECONDS * (1 if rows else 24))


def stop_other_runs(runs: OwnRuns, pipeline: str, run_id: str) -> None:
    """For a reset. A run that has begun finds out from the ledger, and stops at its next write."""
    for record in list(runs.unfinished()):
        run = record.dagster_run
        if run.run_id != run_id and loads_pipeline(run, pipeline) and run.status != _Status.STARTED:
            runs.instance.report_run_canceled(run, f"Stopped by the reset in run {run_id}.")
