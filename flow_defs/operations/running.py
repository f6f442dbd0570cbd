"""Runs a pipeline's Dagster job in this process."""

from collections.abc import Callable
from pathlib import Path

from flow_defs.monitoring.status import PipelineStatus
from flow_defs.monitoring.watch import notify
from flow_defs.operations.audit import local_user
from flow_defs.operations.errors import stage_edits
from flow_defs.orchestration.launch import run_pipeline
from flow_defs.records.result import Result
from flow_defs.rejects.export import read_export
from flow_defs.services import Services
from flow_defs.sources.corrections import AcceptedChanges
from flow_defs.spec.overrides import Overrides, effective_runtime
from flow_defs.spec.project import Project
from flow_defs.transform.binding import Shape


def run(
    project: Project,
    shapes: dict[str, Shape],
    name: str,
    overrides: Overrides,
    tell: Callable[[str], None],
    export: Path | None = None,
    changes: AcceptedChanges | None = None,
) -> Result:
    """`project` and `shapes` are from `check_project`. `export` has the corrections for a replay."""
    if project.file(name).problems:
        _notify(project, name, tell)
    pipeline, corrections = project.pipeline(name), None
    runtime = effective_runtime(project, pipeline, overrides)
    if export:
        with Services(project) as services:
            corrections = stage_edits(services, pipeline, read_export(export), str(export), changes, local_user())
    result = run_pipeline(project, pipeline, shapes[name], runtime, tell, corrections)
    result.warnings += _notify(project, name, tell)
    return result


def _notify(project: Project, name: str, tell: Callable[[str], None]) -> list[str]:
    """There may be no daemon to do it."""
    if not project.settings.notify:
        return []
    with Services(project) as services:
        warnings = notify(services, [PipelineStatus(services, project.file(name))])
    for warning in warnings:
        tell(warning)
    return warnings
