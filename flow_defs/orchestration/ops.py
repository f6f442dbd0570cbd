"""A pipeline as a graph of three ops: plan, stage (one for each task) and commit.

They pass nothing to each other but their order. The plan and the reports are in the ledger, the rows in staging.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import dagster as dg

from flow_defs.load.plan import Plan
from flow_defs.load.protocol import Loader
from flow_defs.orchestration import names
from flow_defs.orchestration.checks import evaluations
from flow_defs.orchestration.config import config_schema
from flow_defs.orchestration.executors import runners_under
from flow_defs.orchestration.images import image_tags, require_compatible_image
from flow_defs.orchestration.own_runs import OwnRuns, project_tags
from flow_defs.orchestration.reaping import reap_dead_runs, stop_other_runs
from flow_defs.orchestration.reporting import (
    NOTHING_NEW,
    LogProgress,
    closing_summary,
    result_metadata,
    source_event,
    target_events,
)
from flow_defs.problems import FlowError
from flow_defs.records.result import Result
from flow_defs.services import Services
from flow_defs.sources.opening import source_of
from flow_defs.sources.run import Run
from flow_defs.spec.overrides import effective_runtime
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import Reprocess

_PARAMETERS = dg.Field(dg.Permissive())
# For a runner that was lost. A step that fails in an orderly way is never run again.
_LOST_RUNNER = dg.RetryPolicy(max_retries=3)


def pipeline_graph(project: Project, pipeline: Pipeline, upstream: list[str], checks: list[str]) -> dg.GraphDefinition:
    # Ops and graphs share one set of names. No pipeline's starts with an underscore, so the ops' do.
    name = pipeline.name
    tags = project_tags(project) | image_tags(pipeline)
    shared: dict[str, Any] = {"config_schema": _PARAMETERS, "retry_policy": _LOST_RUNNER, "tags": tags}
    check_outputs = {check: dg.Out(dg.Nothing, is_required=False) for check in checks}
    inputs = {key: dg.In(dg.Nothing) for key in upstream}

    @dg.op(name=f"_{name}_plan", ins=inputs, out=dg.DynamicOut(dg.Nothing), **shared)
    def plan(context: dg.OpExecutionContext) -> Iterator[dg.DynamicOutput[None]]:
        """Takes the lease, finishes an interrupted load and claims what is new."""
        for task in range(_plan_step(context, project, pipeline)):
            yield dg.DynamicOutput(None, mapping_key=str(task))

    @dg.op(name=f"_{name}_stage", ins={"task": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing), **shared)
    def stage(context: dg.OpExecutionContext) -> None:
        """Reads, converts and transforms one task into staged files."""
        _stage_step(context, project, pipeline)

    outputs = {"result": dg.Out(dg.Nothing, is_required=False), **check_outputs}

    @dg.op(name=f"_{name}_commit", ins={"staged": dg.In(dg.Nothing)}, out=outputs, **shared)
    def commit(context: dg.OpExecutionContext) -> Iterator[Any]:
        """Checks the whole load, commits each target once and cleans up."""
        with _loading(context, project, pipeline) as loader:
            skips_plan = _skips_plan(context.run, name)
            result = loader.run_from(_plan(context, loader)) if skips_plan else loader.resume()
            yield from _report(context, loader.run, result)

    def to_ops(parameters: Mapping[str, Any]) -> dict[str, Any]:
        return {alias: {"config": parameters} for alias in ("plan", "stage", "commit")}

    @dg.graph
    def wiring() -> None:
        commit.alias("commit")(plan.alias("plan")().map(stage.alias("stage")).collect())

    return dg.GraphDefinition(
        name,
        description="Plans, stages and commits one load.",
        node_defs=wiring.node_defs,
        dependencies=wiring.dependencies,
        input_mappings=[
            dg.InputMapping(graph_input_name=key, mapped_node_name="plan", mapped_node_input_name=key) for key in inputs
        ],
        output_mappings=[
            dg.OutputMapping(graph_output_name=key, mapped_node_name="commit", mapped_node_output_name=key)
            for key in outputs
        ],
        config=dg.ConfigMapping(to_ops, config_schema(pipeline)),
    )


def _plan_step(context: dg.OpExecutionContext, project: Project, pipeline: Pipeline) -> int:
    """Gives the number of tasks."""
    with _loading(context, project, pipeline) as loader:
        planned = _plan(context, loader)
    if isinstance(planned, Plan):
        return len(planned.tasks)
    if planned.status == "failed":
        raise _failure(planned)
    return 0


def _stage_step(context: dg.OpExecutionContext, project: Project, pipeline: Pipeline) -> None:
    if _skips_plan(context.run, pipeline.name):
        context.log.info("This run has no plan step, so its commit step does the whole load.")
        return
    with _loading(context, project, pipeline) as loader:
        saved = loader.saved_plan()
        failure = saved if isinstance(saved, Result) else loader.stage(saved, int(context.get_mapping_key() or 0))
        if failure:
            raise _failure(failure)


def _skips_plan(run: dg.DagsterRun, pipeline: str) -> bool:
    """Dagster's run retries and "Re-execute from failure" leave out the plan step if it succeeded before.

    That load ended with its run, so this run needs one of its own.
    """
    steps = run.step_keys_to_execute or ()
    return f"{pipeline}.commit" in steps and f"{pipeline}.plan" not in steps


@contextmanager
def _loading(context: dg.OpExecutionContext, project: Project, pipeline: Pipeline) -> Iterator[Loader]:
    tags, parameters = context.run.tags, dict(context.op_config)
    skips_plan = _skips_plan(context.run, pipeline.name)
    # The failed run may have decided its load, and a second reset would then load the same input twice.
    if skips_plan or names.RETRY_OF_TAG in tags or "dagster/retry_number" in tags:
        parameters["reprocess"] = {"replay": parameters["reprocess"]["replay"]}
    with Services(project) as services:
        try:
            require_compatible_image(context.instance, context.run)
            runners = runners_under(context, project, pipeline)
            run = Run(
                services,
                pipeline,
                effective_runtime(project, pipeline, parameters),
                context.run_id,
                automatic=names.TRIGGER_TAG in tags,
                retry_of=tags.get(names.RETRY_OF_TAG) or context.run.parent_run_id,
                corrections=tags.get(names.CORRECTIONS_TAG),
                runners=1 if skips_plan else runners or 1,
                spans_processes=runners is not None,
            )
            yield Loader(run, LogProgress(services, context.log.info, context.log_event))
            return
        except FlowError as error:
            message = project.secrets.redact(str(error))
    raise dg.Failure(message, allow_retries=False)


def _plan(context: dg.OpExecutionContext, loader: Loader) -> Plan | Result:
    run = loader.run
    own_runs = OwnRuns(context, run.services)
    if run.runtime.reprocess.resets:
        stop_other_runs(own_runs, run.pipeline.name, run.id)
    elif Reprocess.model_validate(context.op_config.get("reprocess", {})).resets:
        context.log.warning("A retry does not repeat a reset. If the failed run did not commit it, launch it again.")
    plan = loader.begin()
    with suppress(FlowError):
        reap_dead_runs(own_runs, sparing=run.id)
    return plan


def _report(context: dg.OpExecutionContext, run: Run, result: Result) -> Iterator[Any]:
    for note in result.notes:
        context.log.info(note)
    for warning in result.warnings:
        context.log.warning(warning)
    if result.status == "succeeded":
        parameters = dg.MetadataValue.json(run.runtime.model_dump(mode="json"))
        yield dg.Output(None, "result", metadata=result_metadata(result) | {"parameters": parameters})
        yield from target_events(run.services, run.pipeline.name, result)
    elif result.status == "skipped":
        context.log.info(NOTHING_NEW)
    with suppress(FlowError):
        if observation := source_of(run.services, run.pipeline).observe(result):
            context.log_event(source_event(run.pipeline, observation))
        yield from evaluations(run, result)
    if result.load:
        # The run's page opens at its last events.
        context.log.info(closing_summary(run.pipeline.name, result))
    if result.status == "failed":
        raise _failure(result)


def _failure(result: Result) -> dg.Failure:
    return dg.Failure(result.error, metadata=result_metadata(result) if result.load else {}, allow_retries=False)
