"""Work that may outlast a sensor's tick, which Dagster ends after 60 s. A sensor requests a run for it instead."""

import time
from collections.abc import Callable

import dagster as dg

from flow_defs.ledger.records import LoadState
from flow_defs.orchestration import names
from flow_defs.orchestration.backoff import recent_runs, seconds_to_wait
from flow_defs.orchestration.old_runs import remove_old_runs
from flow_defs.orchestration.own_runs import OwnRuns, project_tags
from flow_defs.orchestration.reporting import LogProgress, safe_message
from flow_defs.problems import FlowError, OutageError, plural
from flow_defs.rejects.outbox import deliver, undelivered
from flow_defs.services import Services
from flow_defs.sources.opening import source_of
from flow_defs.spec.maintenance import DAY_SECONDS
from flow_defs.spec.project import Project
from flow_defs.transaction.locks import end_interrupted_load
from flow_defs.upkeep.routine import keep_up

UPKEEP_CHORE = "upkeep"
_LEAST_SECONDS_BETWEEN_UPKEEP = 60


def chore_job(project: Project) -> dg.JobDefinition:
    config = {
        "chore": dg.Field(dg.Enum("FlowChore", [dg.EnumValue(name) for name in _CHORES]), description="What to do."),
        "pipeline": dg.Field(str, description="The pipeline to do it for. Upkeep is for all."),
    }

    @dg.op(
        name=names.prefixed(project, "_do_chore"),
        config_schema=config,
        out=dg.Out(dg.Nothing),
        tags=project_tags(project),
    )
    def do_chore(context: dg.OpExecutionContext) -> None:
        try:
            with Services(project) as services:
                _with_heartbeat(context, services)
                return
        except Exception as error:
            message = safe_message(project, context.op_config["pipeline"], context.run_id, error)
        raise dg.Failure(message)

    # The sensor asks again after a failure, with a backoff that Dagster's run retries lack.
    @dg.job(
        name=names.prefixed(project, names.CHORE_JOB),
        executor_def=dg.in_process_executor,
        tags={"dagster/max_retries": "0"},
    )
    def job() -> None:
        """For sensors: commits an interrupted load, delivers error records, compares files or does upkeep."""
        do_chore.alias("do_chore")()

    return job


def chore_request(project: Project, chore: str, pipeline: str) -> dg.RunRequest:
    config = {"ops": {"do_chore": {"config": {"chore": chore, "pipeline": pipeline}}}}
    return dg.RunRequest(
        run_config=config, tags=_tags(project, chore, pipeline), job_name=names.prefixed(project, names.CHORE_JOB)
    )


def may_request(runs: OwnRuns, chore: str, pipeline: str) -> bool:
    """Not while a run of this chore is unfinished, nor during the backoff after a failure."""
    same = dg.RunsFilter(tags=_tags(runs.services.project, chore, pipeline))
    recent = recent_runs(runs, same)
    if any(not record.dagster_run.is_finished for record in recent):
        return False
    return seconds_to_wait(recent, lambda run: not run.is_success) == 0


def is_daily_upkeep_due(runs: OwnRuns) -> bool:
    """It is for Dagster's history, and for the pipelines that do not run."""
    ledger, project = runs.services.ledger, runs.services.project
    since = time.time() - max(project.settings.upkeep.seconds_between_sweeps, _LEAST_SECONDS_BETWEEN_UPKEEP)
    latest = recent_runs(runs, dg.RunsFilter(tags=_tags(project, UPKEEP_CHORE, "")))[:1]
    if any(record.create_timestamp.timestamp() > since for record in latest):
        return False
    firsts = (ledger.loads.first(known.pipeline) for known in ledger.pipelines.all() if known.last_committed)
    return any(first and first / 1000 < since for first in firsts) and may_request(runs, UPKEEP_CHORE, "")


def _tags(project: Project, chore: str, pipeline: str) -> dict[str, str]:
    return project_tags(project) | {names.CHORE_TAG: f"{chore} {pipeline}".strip()}


def _with_heartbeat(context: dg.OpExecutionContext, services: Services) -> None:
    """Without one, a run that was killed would never be reaped, and its chore never requested again."""
    runs = services.ledger.runs
    runs.start(names.CHORE_JOB, context.run_id)
    try:
        with runs.heartbeat(context.run_id):
            _CHORES[context.op_config["chore"]](context, services, context.op_config["pipeline"])
    finally:
        runs.end(names.CHORE_JOB, context.run_id, "skipped", None)


def _commit(context: dg.OpExecutionContext, services: Services, pipeline: str) -> None:
    load = services.ledger.loads.open_load(pipeline)
    # Another run may have finished it, and opened a load of its own.
    if load and load.state == LoadState.DECIDED and not services.ledger.runs.is_alive(pipeline, load.run_id):
        end_interrupted_load(services, load.id, LogProgress(services, context.log.info, context.log_event))


def _deliver(context: dg.OpExecutionContext, services: Services, pipeline: str) -> None:
    deliver(services, pipeline)
    waiting, reasons = undelivered(services, pipeline)
    if reasons:
        raise OutageError(f"{plural(waiting, 'error record')} of {pipeline} not delivered yet. {' '.join(reasons)}")
    if not waiting:
        passed = dg.AssetCheckEvaluation(
            names.pipeline_key(services.project, pipeline), "errors_delivered", True, {"waiting": 0}
        )
        context.instance.report_runless_asset_event(passed)


def _sync(context: dg.OpExecutionContext, services: Services, name: str) -> None:
    for note in source_of(services, services.project.pipeline(name)).refresh():
        context.log.info(note)


def _upkeep(context: dg.OpExecutionContext, services: Services, _: str) -> None:
    failures = []
    for pipeline in services.project.pipelines.values():
        try:
            keep_up(services, pipeline)
        except FlowError as error:
            failures.append(f"{pipeline.name}: {error}")
    services.ledger.runs.forget_old(names.CHORE_JOB, time.time() - services.settings.upkeep.log_days * DAY_SECONDS)
    if removed := remove_old_runs(context.instance, services.project):
        context.log.info(f"Removed {plural(removed, 'old run')} from Dagster's history.")
    if failures:
        raise FlowError(" ".join(failures))


_CHORES: dict[str, Callable[[dg.OpExecutionContext, Services, str], None]] = {
    "commit": _commit,
    "deliver": _deliver,
    "sync": _sync,
    UPKEEP_CHORE: _upkeep,
}
