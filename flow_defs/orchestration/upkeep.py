"""What keeps a project going without a person: the `flow_upkeep` sensor, and the `flow_maintain` job."""

import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, cast

import dagster as dg

from flow_defs.ledger.loads import LoadId
from flow_defs.ledger.runs import shows_life
from flow_defs.load.maintain import maintain
from flow_defs.load.progress import Progress
from flow_defs.load.turns import resolve
from flow_defs.orchestration import names
from flow_defs.orchestration.chores import chore_request, may_request
from flow_defs.orchestration.config import with_parameters
from flow_defs.orchestration.own_runs import OwnRuns, loads_pipeline
from flow_defs.orchestration.reaping import reap_dead_runs
from flow_defs.orchestration.reporting import LogProgress, table
from flow_defs.problems import FlowError, some
from flow_defs.rejects.outbox import pipelines_with_mail
from flow_defs.services import Services
from flow_defs.spec.maintenance import DEFAULT_RETENTION_HOURS, JOB_NAME, RETENTION_HELP
from flow_defs.spec.options import backoff_seconds
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project

_OLDEST_FAILURE_RETRIED = timedelta(days=1)
_MOST_FAILURES = 200


def upkeep_sensor(
    project: Project, jobs: Mapping[str, dg.JobDefinition], chore_job: dg.JobDefinition
) -> dg.SensorDefinition:
    retried = {
        name: pipeline for name, pipeline in project.pipelines.items() if name in jobs and pipeline.retry.attempts
    }

    def tick(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        with Services(project) as services:
            runs = OwnRuns(context, services)
            requests: list[dg.RunRequest] = []
            said = "Nothing is due."
            try:
                reap_dead_runs(runs)
                requests += _retries(runs, retried)
                chores = [("commit", name) for name in _end_interrupted_loads(context, services)]
                chores += [("deliver", name) for name in _with_errors_waiting(services)]
                requests += [chore_request(project, *chore) for chore in chores if may_request(runs, *chore)]
                if chores:
                    said = f"Waiting to {some([f'{chore} for {name}' for chore, name in chores])}."
            except FlowError as error:
                said = project.secrets.redact(str(error))
        return dg.SensorResult(requests, skip_reason=None if requests else said)

    return dg.SensorDefinition(
        "flow_upkeep",
        evaluation_fn=tick,
        jobs=[*(jobs[name] for name in retried), chore_job],
        minimum_interval_seconds=5 if retried else 15,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Finishes loads whose run was killed, retries failed runs, and delivers waiting error records.",
    )


def _retries(runs: OwnRuns, pipelines: Mapping[str, Pipeline]) -> Iterator[dg.RunRequest]:
    instance, services = runs.instance, runs.services
    since = datetime.now(UTC) - _OLDEST_FAILURE_RETRIED
    failures = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], updated_after=since)
    loads = (record for record in runs.matching(failures) if record.dagster_run.job_name != names.CHORE_JOB)
    for record in islice(loads, _MOST_FAILURES) if pipelines else ():
        run = record.dagster_run
        # `flow run` waits and tries again by itself.
        if names.PROCESS_TAG in run.tags and run.parent_run_id is None:
            continue
        # Dagster's own run retries go first.
        if run.tags.get("dagster/will_retry") == "true":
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


def _end_interrupted_loads(context: dg.SensorEvaluationContext, services: Services) -> list[str]:
    """Discards those that are undecided. Gives the pipelines whose load is decided, and needs a run to commit it."""
    ledger, decided = services.ledger, []
    for state in ledger.loads.pipelines():
        load = LoadId(state.pipeline, state.open_load or 0)
        row = ledger.loads.get(load) if state.open_load else None
        run = context.instance.get_run_by_id(row.run_id) if row else None
        # Reaping has been through the runs that Dagster knows, with more patience for a slow executor.
        if row and (run is None or run.is_finished) and not ledger.runs.is_alive(load.pipeline, row.run_id):
            resolve(services, load, Progress(context.log.info), may_commit=False)
            if row.state == "decided":
                decided.append(load.pipeline)
    return decided


def _with_errors_waiting(services: Services) -> list[str]:
    """Not the pipelines that are running: a run delivers them itself."""
    runs = services.ledger.runs
    return [name for name in pipelines_with_mail(services) if not any(map(shows_life, runs.latest(name, 1)))]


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
