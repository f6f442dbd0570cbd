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
from flow_defs.orchestration.chains import wait_for_upstream
from flow_defs.orchestration.config import config_schema, without_unset
from flow_defs.orchestration.executors import runners_under
from flow_defs.orchestration.images import image_tags, require_compatible_image
from flow_defs.orchestration.outcomes import early_failure, report
from flow_defs.orchestration.own_runs import OwnRuns, project_tags
from flow_defs.orchestration.partitions import days_of_run
from flow_defs.orchestration.reaping import reap_dead_runs, stop_other_runs
from flow_defs.orchestration.reporting import LogProgress
from flow_defs.problems import FlowError, UsageError
from flow_defs.records.result import Result
from flow_defs.services import Services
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
    name = names.prefixed(project, pipeline.name)
    tags = project_tags(project) | image_tags(pipeline) | {names.PRIORITY_TAG: str(-project.rank(pipeline))}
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
            yield from report(context, loader.run, result)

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
    wait_for_upstream(context, project, pipeline)
    _label_run(context, project, pipeline)
    with _loading(context, project, pipeline) as loader:
        planned = _plan(context, loader)
        if isinstance(planned, Result) and planned.status == "failed":
            raise early_failure(context, loader.run.services, pipeline, planned)
    return len(planned.tasks) if isinstance(planned, Plan) else 0


def _label_run(context: dg.OpExecutionContext, project: Project, pipeline: Pipeline) -> None:
    """A run from an asset's page is of Dagster's own job, and has none of the tags of the pipeline's."""
    run = context.instance.get_run_by_id(context.run_id) or context.run
    tagged = set(filter(None, run.tags.get(names.PIPELINE_TAG, "").split(",")))
    if (name := names.prefixed(project, pipeline.name)) not in tagged:
        context.instance.add_run_tags(run.run_id, {names.PIPELINE_TAG: ",".join(sorted({*tagged, name}))})


def _stage_step(context: dg.OpExecutionContext, project: Project, pipeline: Pipeline) -> None:
    if _skips_plan(context.run, names.prefixed(project, pipeline.name)):
        context.log.info("This run has no plan step, so its commit step does the whole load.")
        return
    with _loading(context, project, pipeline) as loader:
        saved = loader.saved_plan()
        failure = saved if isinstance(saved, Result) else loader.stage(saved, int(context.get_mapping_key() or 0))
        if failure:
            raise early_failure(context, loader.run.services, pipeline, failure)


def _skips_plan(run: dg.DagsterRun, pipeline: str) -> bool:
    """Dagster's run retries and "Re-execute from failure" leave out the plan step if it succeeded before.

    That load ended with its run, so this run needs one of its own.
    """
    steps = run.step_keys_to_execute or ()
    return f"{pipeline}.commit" in steps and f"{pipeline}.plan" not in steps


@contextmanager
def _loading(context: dg.OpExecutionContext, project: Project, pipeline: Pipeline) -> Iterator[Loader]:
    tags = context.run.tags
    parameters = {section: without_unset(fields) for section, fields in context.op_config.items()}
    if pipeline.partitions and (days := days_of_run(tags)):
        parameters["files"]["days"] = days
    skips_plan = _skips_plan(context.run, names.prefixed(project, pipeline.name))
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
            refusal = Result(run_id=context.run_id, status="failed", error=project.secrets.redact(str(error)))
            refusal.fault = "call" if isinstance(error, UsageError) else "other"
        # A wrong parameter is wrong again in a retry, which only the ledger can tell the sensor.
        with suppress(FlowError):
            if refusal.fault == "call" and services.ledger.runs.get(pipeline.name, context.run_id) is None:
                services.ledger.runs.start(pipeline.name, context.run_id)
                services.ledger.runs.end(pipeline.name, context.run_id, "failed", refusal.model_dump(mode="json"))
        raise early_failure(context, services, pipeline, refusal)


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
