"""What keeps a project going without a person: the `flow_upkeep` sensor, and the `flow_maintain` job."""

import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, cast

import dagster as dg

from flow_defs.ledger.loads import LoadId
from flow_defs.load.maintain import maintain
from flow_defs.load.turns import resolve
from flow_defs.orchestration import names
from flow_defs.orchestration.config import with_parameters
from flow_defs.orchestration.reaping import loads_pipeline, reap_dead_runs
from flow_defs.orchestration.reporting import LogProgress, table
from flow_defs.rejects.outbox import deliver, pipelines_with_mail, undelivered
from flow_defs.services import Services
from flow_defs.spec.maintenance import DEFAULT_RETENTION_HOURS, JOB_NAME, RETENTION_HELP
from flow_defs.spec.options import backoff_seconds
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.problems import FlowError
from flow_defs.spec.project import Project

# Dagster ends a tick after 60 s.
_CHORE_SECONDS = 25
_OLDEST_FAILURE_RETRIED = timedelta(days=1)

AssetEvent = dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation


def upkeep_sensor(project: Project, jobs: Mapping[str, dg.JobDefinition]) -> dg.SensorDefinition:
    retried = {
        name: pipeline for name, pipeline in project.pipelines.items() if name in jobs and pipeline.retry.attempts
    }

    def tick(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        with Services(project) as services:
            events: list[AssetEvent] = []
            requests: list[dg.RunRequest] = []
            said = "Nothing is due."
            try:
                reap_dead_runs(context.instance, services)
                requests += _retries(context.instance, services, retried)
                _chores(context, services, events)
            except FlowError as error:
                said = project.secrets.redact(str(error))
        return dg.SensorResult(requests, skip_reason=None if requests else said, asset_events=events)

    return dg.SensorDefinition(
        "flow_upkeep",
        evaluation_fn=tick,
        jobs=[jobs[name] for name in retried] or None,
        minimum_interval_seconds=5 if retried else 15,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Finishes loads whose run was killed, retries failed runs, and delivers waiting error records.",
    )


def _retries(
    instance: dg.DagsterInstance, services: Services, pipelines: Mapping[str, Pipeline]
) -> Iterator[dg.RunRequest]:
    since = datetime.now(UTC) - _OLDEST_FAILURE_RETRIED
    failures = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], updated_after=since)
    for record in instance.get_run_records(failures, limit=200) if pipelines else ():
        run = record.dagster_run
        # `flow run` waits and tries again by itself.
        if names.PROCESS_TAG in run.tags and run.parent_run_id is None:
            continue
        attempt = int(run.tags.get(names.ATTEMPT_TAG, 0)) + 1
        if time.time() < (record.end_time or 0) + backoff_seconds(attempt):
            continue
        ended = {row.pipeline: row for row in services.ledger.runs.of_run(run.run_id)}
        for name, pipeline in pipelines.items():
            row = ended.get(name)
            parameters = dict(cast(Any, run.run_config).get("ops", {}).get(name, {}).get("config", {}))
            is_replay = parameters.pop("reprocess", {}).get("replay")
            is_over = row and (
                row.stopped or row.status in ("succeeded", "skipped") or (row.result or {}).get("fault") == "call"
            )
            if not (row or loads_pipeline(run, name)) or is_over or is_replay or not pipeline.retry.allows(attempt):
                continue
            tags = {names.RETRY_OF_TAG: run.run_id, names.PIPELINE_TAG: name}
            if not instance.get_runs_count(dg.RunsFilter(tags=tags)):
                tags[names.ATTEMPT_TAG] = str(attempt)
                # A run that failed before it chose its files leaves that to its retry, which must let them settle too.
                tags |= {names.TRIGGER_TAG: run.tags[names.TRIGGER_TAG]} if names.TRIGGER_TAG in run.tags else {}
                yield dg.RunRequest(f"{name}:{run.run_id}", with_parameters(pipeline, parameters), tags, job_name=name)


def _chores(context: dg.SensorEvaluationContext, services: Services, events: list[AssetEvent]) -> None:
    ledger, deadline = services.ledger, time.monotonic() + _CHORE_SECONDS
    for state in ledger.loads.pipelines():
        load = LoadId(state.pipeline, state.open_load or 0)
        row = ledger.loads.get(load) if state.open_load else None
        run = context.instance.get_run_by_id(row.run_id) if row else None
        # Reaping has been through the runs that Dagster knows, with more patience for a slow executor.
        if row and (run is None or run.is_finished) and not ledger.runs.is_alive(load.pipeline, row.run_id):
            try:
                resolve(services, load, LogProgress(services, context.log.info, events.append))
            except FlowError as error:
                context.log.warning(services.project.secrets.redact(str(error)))
    for name in pipelines_with_mail(services):
        if time.monotonic() < deadline:
            deliver(services, name)
            if undelivered(services, name)[0] == 0:
                events.append(
                    dg.AssetCheckEvaluation(names.pipeline_key(name), "errors_delivered", True, {"waiting": 0})
                )


def maintain_job(project: Project) -> dg.JobDefinition:
    config = {
        "targets": dg.Field([str], default_value=[], description="The targets to maintain. Empty takes all."),
        "retention_hours": dg.Field(int, default_value=DEFAULT_RETENTION_HOURS, description=RETENTION_HELP),
    }

    @dg.op(name="_compact_and_vacuum", config_schema=config, out=dg.Out(dg.Nothing))
    def compact_and_vacuum(context: dg.OpExecutionContext) -> None:
        with Services(project) as services:
            try:
                progress = LogProgress(services, context.log.info, context.log_event)
                done = maintain(services, context.op_config["targets"], context.op_config["retention_hours"], progress)
            except FlowError as error:
                raise dg.Failure(project.secrets.redact(str(error))) from None
        if done:
            context.add_output_metadata(
                {"tables": table([{"target": name, **counts} for name, counts in done.items()])}
            )

    @dg.job(name=JOB_NAME, executor_def=dg.in_process_executor)
    def job() -> None:
        """Compacts and vacuums the tables. It changes no row, and loads may run meanwhile."""
        compact_and_vacuum.alias("compact_and_vacuum")()

    return job
