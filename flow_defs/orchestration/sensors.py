"""Each pipeline's sensor: it keeps the view of the source current, and launches a run when there is something new."""

import hashlib
import time
from contextlib import suppress

import dagster as dg

from flow_defs.load.plan import definition_digest
from flow_defs.orchestration.backoff import recent_runs, seconds_to_wait
from flow_defs.orchestration.chores import chore_request, may_request
from flow_defs.orchestration.config import with_parameters
from flow_defs.orchestration.names import TRIGGER_TAG, prefixed
from flow_defs.orchestration.own_runs import OwnRuns
from flow_defs.orchestration.reaping import reap_dead_runs
from flow_defs.orchestration.reporting import safe_message, source_event
from flow_defs.problems import FlowError
from flow_defs.services import Services
from flow_defs.sources.opening import source_of
from flow_defs.sources.source import Source
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project
from flow_defs.spec.runtime_rules import is_used

# Dagster ends a tick after 60 s.
_POLL_SECONDS = 15
_REFRESHING = " refreshing"


def automatic_run(project: Project, pipeline: Pipeline, trigger: str) -> dg.RunRequest:
    is_stated = "include_failed" in pipeline.runtime.files.model_fields_set
    leaves_failed = is_used(pipeline, "files", "include_failed") and not is_stated
    config = with_parameters(project, pipeline, {"files": {"include_failed": False}}) if leaves_failed else {}
    # No run key: a failed run would use it up. The ledger is what keeps anything from loading twice.
    return dg.RunRequest(run_config=config, tags={TRIGGER_TAG: trigger})


def sensor_for(
    project: Project, pipeline: Pipeline, job: dg.JobDefinition, chore_job: dg.JobDefinition
) -> dg.SensorDefinition | None:
    plugin = pipeline.source.plugin
    if not (pipeline.watches or plugin.is_always_polled):
        return None

    def tick(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            with Services(project, is_one_of_many=True) as services:
                result = _tick(OwnRuns(context, services), pipeline, context.cursor)
                services.ledger.pipelines.note_sensor(pipeline.name, None)
                return result
        except Exception as error:
            message = safe_message(project, pipeline.name, "sensor", error)
        with suppress(FlowError), Services(project) as services:
            services.ledger.pipelines.note_sensor(pipeline.name, message)
        raise dg.Failure(message)

    launches = ", and launches a run when there is something new" if pipeline.watches else ""
    return dg.SensorDefinition(
        prefixed(project, f"{pipeline.name}_{'events' if plugin.trigger == 'stream' else 'sync'}"),
        evaluation_fn=tick,
        jobs=[job, chore_job] if plugin.needs_refresh_runs else [job],
        minimum_interval_seconds=5 if pipeline.watches else 30,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Watches the pipeline's {plugin.noun}{launches}.",
    )


def _tick(runs: OwnRuns, pipeline: Pipeline, cursor: str | None) -> dg.SensorResult:
    project, source = runs.services.project, source_of(runs.services, pipeline)
    can_refresh = pipeline.source.plugin.needs_refresh_runs
    # While a run has the slow part of the look, a tick would only repeat it. The cursor spares an idle one from asking.
    last_digest, may_be_refreshing, _ = (cursor or "").partition(_REFRESHING)
    is_refreshing = bool(may_be_refreshing) and not may_request(runs, "sync", pipeline.name)
    status = source.poll(time.monotonic() + (0 if is_refreshing else _POLL_SECONDS))

    requests, said = [], status.summary
    needs_refresh = status.needs_refresh and can_refresh
    if needs_refresh and may_request(runs, "sync", pipeline.name):
        requests.append(chore_request(project, "sync", pipeline.name))
    if status.is_due and (pipeline.watches or _left_files_behind(runs, pipeline)):
        if obstacle := _obstacle(runs, source):
            said += f" {obstacle}"
        else:
            request = automatic_run(project, pipeline, "sensor")
            requests.append(request.with_replaced_attrs(job_name=prefixed(project, pipeline.name)))
    # It also spares the asset from equal observations.
    digest = hashlib.sha256(repr(status.observation).encode()).hexdigest()[:16]
    events = (
        [source_event(project, pipeline, status.observation)] if status.observation and digest != last_digest else []
    )
    cursor = digest + _REFRESHING * (needs_refresh or is_refreshing)
    return dg.SensorResult(requests, skip_reason=None if requests else said, cursor=cursor, asset_events=events)


def _left_files_behind(runs: OwnRuns, pipeline: Pipeline) -> bool:
    """Whether the last run was automatic and failed on some of its files. The others need not wait for the schedule."""
    for last in runs.services.ledger.runs.latest(pipeline.name, 1):
        if last.result and last.fault == "data" and any(file["status"] == "pending" for file in last.result["files"]):
            run = runs.instance.get_run_by_id(last.run_id)
            return run is not None and run.tags.get(TRIGGER_TAG) in ("schedule", "sensor")
    return False


def _obstacle(runs: OwnRuns, source: Source) -> str | None:
    """Why no run should start now."""
    name, ledger, project = source.name, runs.services.ledger, runs.services.project
    reap_dead_runs(runs)
    if unfinished := runs.unfinished_load(name):
        return f"Run {unfinished.run_id} has not finished."
    definition = definition_digest(project, source.pipeline)
    for last in ledger.runs.latest(name, 1):
        if last.definition == definition and last.result and last.fault == "data" and source.would_fail_again():
            return f"The last run failed on its data. Change the pipeline, or run it by hand. {last.result['error']}"

    def would_fail_again(run: dg.DagsterRun) -> bool:
        # A run may also fail before it reaches the ledger, as when its image is wrong.
        ended = ledger.runs.get(name, run.run_id)
        is_settled = ended is not None and (ended.definition != definition or ended.fault == "data")
        return run.status == dg.DagsterRunStatus.FAILURE and not is_settled

    wait = seconds_to_wait(recent_runs(runs, dg.RunsFilter(job_name=prefixed(project, name))), would_fail_again)
    return f"The last run failed; the next starts in {wait:.0f} s." if wait else None
