"""What a Dagster code location loads."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import dagster as dg

from flow_defs.garbage import without_garbage_collection
from flow_defs.orchestration.compiler import Customize, check_project, compile_project
from flow_defs.orchestration.executors import executor_for
from flow_defs.orchestration.names import key_prefix_of
from flow_defs.spec.project import find_project


def load_definitions(
    project: Path | str | None = None,
    *,
    key_prefix: str | Sequence[str] = (),
    customize: Customize | None = None,
    sets_executor: bool = False,
) -> dg.Definitions:
    """A Flow Defs project's assets, jobs, sensors, schedules and checks, ready for `Definitions.merge`.

    `project` is its folder; without it, FLOW_PROJECT or the nearest flow.yaml. The project's executor always runs
    its jobs. With `sets_executor` it also runs what is launched from the asset pages, for the whole code location.

    `key_prefix` goes in front of its asset keys and names, so that a code location can hold several projects.
    `customize` is given each asset's spec, and returns the one to use.
    """
    with without_garbage_collection():
        checked, shapes = check_project(find_project(project))
        definitions = compile_project(replace(checked, key_prefix=key_prefix_of(key_prefix)), shapes, customize)
    if sets_executor:
        return dg.Definitions.merge(definitions, dg.Definitions(executor=executor_for(checked)))
    return definitions


@dg.definitions
def defs() -> dg.Definitions:
    return load_definitions(sets_executor=True)
