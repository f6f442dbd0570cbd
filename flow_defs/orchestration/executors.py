"""Dagster's executors: the one that a project asks for, and what a run may assume of the one it is under."""

import os
from collections.abc import Iterator
from functools import partial
from pkgutil import resolve_name
from typing import Any

import dagster as dg

from flow_defs.problems import UsageError, not_installed
from flow_defs.services import Services
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.places import is_shared, shared_example_urls
from flow_defs.spec.project import Project
from flow_defs.spec.settings_rules import changes_to_share
from flow_defs.spec.systems import FilesSystem

_MOST_REMOTE_RUNNERS = 64
_EXECUTORS = {
    "multiprocess": "dagster:multiprocess_executor",
    "celery": "dagster_celery:celery_executor",
    "k8s": "dagster_k8s:k8s_job_executor",
    "docker": "flow_defs.orchestration.launchers.docker:docker_executor",
}
_DEFAULTS = {"multiprocess": {"start_method": {"forkserver": {"preload_modules": ["flow_defs.definitions"]}}}}


def executor_for(project: Project) -> dg.ExecutorDefinition:
    execution = project.settings.execution
    if execution.executor == "in_process":
        return dg.in_process_executor
    try:
        base: dg.ExecutorDefinition = resolve_name(_EXECUTORS[execution.executor])
    except ImportError:
        raise UsageError(not_installed(f"dagster-{execution.executor}", execution.executor)) from None

    def create(context: dg.InitExecutorContext) -> dg.Executor:
        assert base.executor_creation_fn is not None
        executor = base.executor_creation_fn(context)
        execute: Any = executor.execute
        if execution.executor == "celery":
            from flow_defs.orchestration.celery_tasks import execute_on_celery

            execute = partial(execute_on_celery, project.settings.lease_seconds)

        # The run's own process keeps the lease while its steps wait in a queue.
        def execute_with_heartbeat(plan_context: Any, plan: Any) -> Iterator[dg.DagsterEvent]:
            with Services(project) as services, services.ledger.runs.heartbeat(plan_context.run_id):
                yield from execute(plan_context, plan)

        executor.execute = execute_with_heartbeat  # type: ignore[method-assign,assignment]
        return executor

    definition = dg.ExecutorDefinition(base.name, base.config_schema.as_field(), base.get_requirements, create)
    # Configured here, a broker's password stays out of run config.
    return definition.configured(_DEFAULTS.get(execution.executor, {}) | _typed(execution.config), name=base.name)


def _typed(value: Any) -> Any:
    """flow.yaml keeps every scalar as text, but Dagster wants numbers and booleans as such."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    return int(value) if value.isdecimal() else {"true": True, "false": False}.get(value, str(value))


def runners_under(context: dg.OpExecutionContext, project: Project, pipeline: Pipeline) -> int | None:
    """How many steps can run at once; None if all are in this process. Refuses a set-up that would drop work."""
    name = context.job_def.executor_def.name
    run_config: Any = context.run.run_config
    chosen = run_config.get("execution", {}).get("config", {})
    if name in ("in_process", "execute_in_process_executor") or (
        name == "multi_or_in_process_executor" and "in_process" in chosen
    ):
        return None
    if name in ("multiprocess", "multi_or_in_process_executor"):
        return os.cpu_count() or 1
    if "dask" in name:
        raise UsageError(
            "dagster-dask skips dynamic steps and reports success, so nothing would be loaded. Use another executor."
        )
    missing = changes_to_share(project.settings)
    system = project.settings.systems.get(pipeline.source.system or "")
    if isinstance(system, FilesSystem) and not is_shared(system.url):
        missing.append(f"the `url` of system {pipeline.source.system} to {shared_example_urls()}")
    if missing:
        raise UsageError(f"Runners under the {name} executor share no folder. In flow.yaml, set {'; '.join(missing)}.")
    return _MOST_REMOTE_RUNNERS
