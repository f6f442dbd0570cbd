"""What keeps a project going without a person: the `flow_upkeep` sensor, and the `flow_maintain` job."""

from collections.abc import Mapping

import dagster as dg

from flow_defs.ledger.records import LoadState
from flow_defs.ledger.runs import shows_life
from flow_defs.monitoring.status import PipelineStatus
from flow_defs.monitoring.watch import notify
from flow_defs.orchestration.chores import UPKEEP_CHORE, chore_request, is_daily_upkeep_due, may_request
from flow_defs.orchestration.names import prefixed
from flow_defs.orchestration.own_runs import OwnRuns
from flow_defs.orchestration.reaping import reap_dead_runs
from flow_defs.orchestration.reporting import LogProgress, table
from flow_defs.orchestration.retries import retry_requests
from flow_defs.orchestration.verdicts import new_verdicts
from flow_defs.problems import FlowError, some
from flow_defs.services import Services
from flow_defs.spec.maintenance import JOB_NAME, RETENTION_HELP
from flow_defs.spec.project import Project
from flow_defs.transaction.locks import end_interrupted_load
from flow_defs.transaction.progress import Progress
from flow_defs.upkeep.maintain import maintain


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
                requests += retry_requests(runs, retried)
                chores = [("commit", name) for name in _end_interrupted_loads(context, services)]
                chores += [("deliver", name) for name in _with_errors_waiting(services)]
                if is_daily_upkeep_due(runs):
                    requests.append(chore_request(project, UPKEEP_CHORE, ""))
                requests += [chore_request(project, *chore) for chore in chores if may_request(runs, *chore)]
                if chores:
                    said = f"Waiting to {some([f'{chore} for {name}' for chore, name in chores])}."
            except FlowError as error:
                said = project.secrets.redact(str(error))
            statuses = [PipelineStatus(services, file) for file in project.files]
            said = " ".join([*notify(services, statuses), said])
            verdicts, cursor = new_verdicts(runs, statuses, context.cursor)
        return dg.SensorResult(requests, skip_reason=None if requests else said, cursor=cursor, asset_events=verdicts)

    return dg.SensorDefinition(
        prefixed(project, "flow_upkeep"),
        evaluation_fn=tick,
        jobs=[*(jobs[name] for name in retried), chore_job],
        minimum_interval_seconds=5 if retried else 15,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Finishes killed loads, retries failed runs, delivers error records, and watches for trouble.",
    )


def _end_interrupted_loads(context: dg.SensorEvaluationContext, services: Services) -> list[str]:
    """Discards those that are undecided. Gives the pipelines whose load is decided, and needs a run to commit it."""
    decided = []
    for load in services.ledger.loads.all_open():
        run = context.instance.get_run_by_id(load.run_id)
        # Reaping has been through the runs that Dagster knows, with more patience for a slow executor.
        if (run is None or run.is_finished) and not services.ledger.runs.is_alive(load.pipeline, load.run_id):
            end_interrupted_load(services, load.id, Progress(context.log.info), may_commit=False)
            if load.state == LoadState.DECIDED:
                decided.append(load.pipeline)
    return decided


def _with_errors_waiting(services: Services) -> list[str]:
    """Not the pipelines that are running: a run delivers them itself."""
    runs = services.ledger.runs
    return [name for name in services.ledger.outbox.pipelines() if not any(map(shows_life, runs.latest(name, 1)))]


def maintain_job(project: Project) -> dg.JobDefinition:
    config = {
        "targets": dg.Field([str], default_value=[], description="The targets to maintain. Empty takes all."),
        "retention_hours": dg.Field(int, is_required=False, description=RETENTION_HELP),
    }

    @dg.op(name=prefixed(project, "_compact_and_vacuum"), config_schema=config, out=dg.Out(dg.Nothing))
    def compact_and_vacuum(context: dg.OpExecutionContext) -> None:
        with Services(project) as services:
            try:
                progress = LogProgress(services, context.log.info, context.log_event)
                done = maintain(
                    services, context.op_config["targets"], context.op_config.get("retention_hours"), progress
                )
            except FlowError as error:
                raise dg.Failure(project.secrets.redact(str(error))) from None
        if done:
            context.add_output_metadata(
                {"tables": table([{"target": name, **counts} for name, counts in done.items()])}
            )

    @dg.job(name=prefixed(project, JOB_NAME), executor_def=dg.in_process_executor)
    def job() -> None:
        """Compacts and vacuums the tables. It changes no row, and loads may run meanwhile."""
        compact_and_vacuum.alias("compact_and_vacuum")()

    return job
