"""Runs a pipeline's job from this process, for `flow run` and `flow replay`."""

import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from time import sleep
from typing import Any

import dagster as dg

from flow_defs.ledger.runs import machine
from flow_defs.orchestration import names
from flow_defs.orchestration.compiler import check_project, pipeline_asset, pipeline_job
from flow_defs.orchestration.config import run_config
from flow_defs.orchestration.executors import executor_for
from flow_defs.orchestration.instance import LOCATION_NAME, open_instance
from flow_defs.orchestration.quick_history import quick_history
from flow_defs.orchestration.reporting import NOTHING_NEW, SUMMARY
from flow_defs.problems import FlowError
from flow_defs.records.result import Result
from flow_defs.services import Services
from flow_defs.spec.options import backoff_seconds
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project, find_project
from flow_defs.spec.runtime import Reprocess, Runtime
from flow_defs.transform.binding import Shape

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def job_of(project: Project, pipeline: Pipeline, shape: Shape) -> dg.JobDefinition:
    """The same job as in the UI, without compiling the other pipelines."""
    asset = pipeline_asset(project, pipeline, shape)
    job = pipeline_job(project, pipeline, asset, executor_for(project))
    return dg.Definitions(assets=[asset], jobs=[job]).resolve_job_def(pipeline.name)


def job_for_runner(name: str) -> dg.JobDefinition:
    """What a step in another process calls. A remote runner finds its own copy of the project by FLOW_PROJECT."""
    project, shapes = check_project(find_project(), only=name)
    return job_of(project, project.pipeline(name), shapes[name])


def run_pipeline(
    project: Project,
    pipeline: Pipeline,
    shape: Shape,
    runtime: Runtime,
    tell: Callable[[str], None],
    corrections: str | None = None,
) -> Result:
    """With the pipeline's retries. `tell` gets what the run logs on its way."""
    tags = {names.PROCESS_TAG: f"{machine()} {os.getpid()}", ".dagster/repository": f"__repository__@{LOCATION_NAME}"}
    tags |= {names.CORRECTIONS_TAG: corrections} if corrections else {}
    attempt = 0
    with quick_history(), open_instance(project) as instance:
        while True:
            result, is_stopped = _run_once(project, pipeline, shape, runtime, instance, tags, tell)
            attempt += 1
            is_final = result.status != "failed" or result.fault == "call" or runtime.reprocess.replay or is_stopped
            if is_final or not pipeline.retry.allows(attempt):
                return result
            tell(f"{result.error}\nRetry {attempt} starts in {backoff_seconds(attempt)} s.")
            sleep(backoff_seconds(attempt))
            runtime = runtime.model_copy(update={"reprocess": Reprocess()})
            tags = tags | {names.RETRY_OF_TAG: result.run_id, names.ATTEMPT_TAG: str(attempt)}


def _run_once(
    project: Project,
    pipeline: Pipeline,
    shape: Shape,
    runtime: Runtime,
    instance: dg.DagsterInstance,
    tags: dict[str, str],
    tell: Callable[[str], None],
) -> tuple[Result, bool]:
    """The result, and whether someone stopped the run."""
    config = run_config(project, pipeline, runtime) | _QUIET
    outcome: Any
    if project.settings.execution.executor == "in_process":
        run_id = str(uuid.uuid4())
        instance.add_event_listener(run_id, lambda entry: tell(entry.user_message) if _is_news(entry) else None)
        job = job_of(project, pipeline, shape)
        outcome = job.execute_in_process(config, instance=instance, raise_on_error=False, run_id=run_id, tags=tags)
    else:
        os.environ["FLOW_PROJECT"] = str(project.root)
        recipe = dg.build_reconstructable_job(
            __name__, job_for_runner.__name__, (pipeline.name,), reconstructor_working_directory="/"
        )
        outcome = dg.execute_job(recipe, instance, config, tags=tags)
    with suppress(FlowError), Services(project) as services:
        if (ended := services.ledger.runs.get(pipeline.name, outcome.run_id)) and ended.result:
            return Result.model_validate(ended.result), ended.stopped
    errors = [event.event_specific_data.error for event in outcome.all_events if event.is_step_failure]
    message = (
        errors[0].message.strip().split(": ", 1)[-1]
        if errors and errors[0]
        else "The run failed; see it in the Dagster UI."
    )
    if outcome.success:
        return Result(
            run_id=outcome.run_id, status="succeeded", warnings=["The ledger could not be reached for the counts."]
        ), False
    return Result(run_id=outcome.run_id, status="failed", fault="other", error=project.secrets.redact(message)), False


def _is_news(entry: dg.EventLogEntry) -> bool:
    """Dagster's own remarks on steps and their outputs mean nothing at a terminal."""
    return not entry.is_dagster_event and not entry.user_message.startswith(
        ("op '", "Skipping step", "Emitting implicit", "Dependencies for step", NOTHING_NEW, SUMMARY)
    )
