"""Keeps the pipelines of one run in order.

Dagster sees no dependency between their steps, since a target lies between them. With one it would also skip a
pipeline whose upstream has nothing new, however far behind that pipeline is.
"""

import dagster as dg

from flow_defs.orchestration.names import prefixed
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project

_SECONDS_BETWEEN_LOOKS = 5
_MOST_LOOKS = 100_000


def wait_for_upstream(context: dg.OpExecutionContext, project: Project, pipeline: Pipeline) -> None:
    """In one process the steps' priorities are enough. Elsewhere this step gives up its runner, and comes again."""
    rank, steps = project.rank(pipeline), set(context.run.step_keys_to_execute or ())
    for name in sorted(project.upstream_of(pipeline)):
        node, upstream = prefixed(project, name), project.pipelines.get(name)
        is_in_this_run = f"{node}.commit" in steps if steps else context.job_def.has_node_named(node)
        if upstream and is_in_this_run and project.rank(upstream) < rank and not _has_ended(context, node):
            context.log.info(f"Waiting for {name}, which writes what this pipeline reads.")
            raise dg.RetryRequested(_MOST_LOOKS, _SECONDS_BETWEEN_LOOKS)


def _has_ended(context: dg.OpExecutionContext, node: str) -> bool:
    endings = {dg.DagsterEventType.STEP_SUCCESS, dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.STEP_SKIPPED}
    events = (entry.get_dagster_event() for entry in context.instance.all_logs(context.run_id, endings))
    own = (event for event in events if (event.step_key or "").startswith(f"{node}."))
    return any(event.step_key == f"{node}.commit" or not event.is_step_success for event in own)
