"""What a Dagster code location loads."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

from flow_defs.orchestration.compiler import check_project, compile_project
from flow_defs.orchestration.executors import executor_for
from flow_defs.spec.project import find_project


def load_definitions(project: Path | str | None = None, *, sets_executor: bool = False) -> dg.Definitions:
    """A Flow Defs project's assets, jobs, sensors, schedules and checks, ready for `Definitions.merge`.

    `project` is its folder; without it, FLOW_PROJECT or the nearest flow.yaml. The project's executor always runs
    its jobs. With `sets_executor` it also runs what is launched from the asset pages, for the whole code location.
    """
    with _without_garbage_collection():
        checked, shapes = check_project(find_project(project))
        definitions = compile_project(checked, shapes)
    if sets_executor:
        return dg.Definitions.merge(definitions, dg.Definitions(executor=executor_for(checked)))
    return definitions


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Nearly all that is made here stays, and looking through it again and again takes a quarter of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dg.definitions
def defs() -> dg.Definitions:
    return load_definitions(sets_executor=True)
