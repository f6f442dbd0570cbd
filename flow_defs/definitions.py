"""What a Dagster code location loads."""

from pathlib import Path

import dagster as dg

from flow_defs.garbage import without_garbage_collection
from flow_defs.orchestration.compiler import check_project, compile_project
from flow_defs.orchestration.executors import executor_for
from flow_defs.spec.project import find_project


def load_definitions(project: Path | str | None = None, *, sets_executor: bool = False) -> dg.Definitions:
    """A Flow Defs project's assets, jobs, sensors, schedules and checks, ready for `Definitions.merge`.

    `project` is its folder; without it, FLOW_PROJECT or the nearest flow.yaml. The project's executor always runs
    its jobs. With `sets_executor` it also runs what is launched from the asset pages, for the whole code location.
    """
    with without_garbage_collection():
        checked, shapes = check_project(find_project(project))
        definitions = compile_project(checked, shapes)
    if sets_executor:
        return dg.Definitions.merge(definitions, dg.Definitions(executor=executor_for(checked)))
    return definitions


@dg.definitions
def defs() -> dg.Definitions:
    return load_definitions(sets_executor=True)
