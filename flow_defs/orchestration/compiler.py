"""From a project to Dagster definitions."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import dagster as dg
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition
from dagster._utils.schedules import is_valid_cron_string

from flow_defs.orchestration.assets import broken_spec, describe, pipeline_spec, shared_specs, upstream_specs
from flow_defs.orchestration.broken import broken_asset, broken_job
from flow_defs.orchestration.checks import check_specs
from flow_defs.orchestration.chores import chore_job
from flow_defs.orchestration.executors import executor_for
from flow_defs.orchestration.images import image_tags
from flow_defs.orchestration.names import PIPELINE_TAG, prefixed
from flow_defs.orchestration.ops import pipeline_graph
from flow_defs.orchestration.schedules import schedule_for
from flow_defs.orchestration.sensors import sensor_for
from flow_defs.orchestration.upkeep import maintain_job, upkeep_sensor
from flow_defs.problems import UsageError
from flow_defs.spec.overrides import Overrides, effective_runtime
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.places import scheme_of
from flow_defs.spec.project import PipelineFile, Project, read_project
from flow_defs.spec.systems import FilesSystem
from flow_defs.transform.binding import Shape, bind_project

_RUNS_PAGE = f"/runs?q[]=tag:{PIPELINE_TAG}%3D"
Customize = Callable[[dg.AssetSpec], dg.AssetSpec]


def check_project(
    root: Path, only: str | None = None, overrides: Overrides | None = None
) -> tuple[Project, dict[str, Shape]]:
    """The project with every problem that can be found without running it."""
    project = read_project(root)
    # A run's parameters can add fields, such as _source_file.
    is_overridden = only and overrides and not project.file(only).problems
    runtime = effective_runtime(project, project.pipeline(only or ""), overrides or {}) if is_overridden else None
    project, shapes = bind_project(project, only, runtime)
    return replace(project, files=tuple(map(_with_cron_checked, project.files))), shapes


def _with_cron_checked(file: PipelineFile) -> PipelineFile:
    cron = file.pipeline and file.pipeline.schedule and file.pipeline.schedule.cron
    if not isinstance(cron, str) or is_valid_cron_string(cron):
        return file
    message = 'give five cron fields (minute, hour, day, month, weekday), such as "30 2 * * 1-5"'
    return file.with_problems([file.document.problem(("schedule", "cron"), message)])


def pipeline_asset(
    project: Project, pipeline: Pipeline, shape: Shape, customize: Customize | None = None
) -> dg.AssetsDefinition:
    spec = _customized(pipeline_spec(project, project.file(pipeline.name), pipeline, shape), customize)
    checks = check_specs(project, pipeline)
    upstream = {f"upstream_{index}": dep.asset_key for index, dep in enumerate(spec.deps)}
    return dg.AssetsDefinition(
        node_def=pipeline_graph(project, pipeline, list(upstream), [check.name for check in checks]),
        specs=[spec],
        keys_by_input_name=upstream,
        keys_by_output_name={"result": spec.key},
        check_specs_by_output_name={check.name: check for check in checks},
    )


class _PipelineJob(UnresolvedAssetJobDefinition):
    def resolve(self, *arguments: Any, **options: Any) -> dg.JobDefinition:
        job = super().resolve(*arguments, **options)
        # A job's graph takes the job's name, which the pipeline's graph has too, and a code location refuses that.
        job.graph._name = f"_{job.name}_job"
        return job


def pipeline_job(
    project: Project, pipeline: Pipeline, asset: dg.AssetsDefinition, executor: dg.ExecutorDefinition
) -> Any:
    name = prefixed(project, pipeline.name)
    return _PipelineJob(
        name,
        selection=dg.AssetSelection.assets(asset.key),
        description=f"{describe(project, pipeline)}\n\n"
        f"[All its runs]({_RUNS_PAGE}{name}), also those from an asset's page.",
        tags={PIPELINE_TAG: name} | image_tags(pipeline),
        executor_def=executor,
    )


def compile_project(project: Project, shapes: dict[str, Shape], customize: Customize | None = None) -> dg.Definitions:
    executor, chores = executor_for(project), chore_job(project)
    specs, assets = list(shared_specs(project, shapes)), []
    jobs, broken_jobs, sensors, schedules = {}, [], [], []
    for file in project.files:
        pipeline = file.pipeline
        if pipeline is None or file.problems:
            assets.append(broken_asset(project, file, _customized(broken_spec(project, file), customize)))
            broken_jobs.append(broken_job(project, file))
            continue
        assets.append(asset := pipeline_asset(project, pipeline, shapes[file.name], customize))
        specs += upstream_specs(project, file, pipeline, shapes[file.name])
        job = jobs[file.name] = pipeline_job(project, pipeline, asset, executor)
        sensors.append(sensor_for(project, pipeline, job, chores))
        schedules.append(schedule_for(project, pipeline, job))
    return dg.Definitions(
        # Bare specs would become one definition, which Dagster then goes through again for every job.
        assets=[*assets, *(dg.AssetsDefinition(specs=[_customized(spec, customize)]) for spec in specs)],
        jobs=[*jobs.values(), *broken_jobs, maintain_job(project), chores],
        sensors=[*filter(None, sensors), upkeep_sensor(project, jobs, chores)],
        schedules=list(filter(None, schedules)),
        resources=_resources(project),
    )


def _customized(spec: dg.AssetSpec, customize: Customize | None) -> dg.AssetSpec:
    changed = customize(spec) if customize else spec
    if not isinstance(changed, dg.AssetSpec) or (changed.key, changed.partitions_def) != (
        spec.key,
        spec.partitions_def,
    ):
        raise UsageError(
            f"Customizing {spec.key.to_user_string()} must give an AssetSpec with the same key and partitions, since "
            "runs report to those. Use key_prefix, or the pipeline's `partitions`."
        )
    return changed


def _resources(project: Project) -> dict[str, Any]:
    systems = project.settings.systems.items()
    buckets = [name for name, system in systems if isinstance(system, FilesSystem) and scheme_of(system.url) == "s3"]
    if not buckets:
        return {}
    from flow_defs.orchestration.resources import resource_of

    return {prefixed(project, f"flow_{name}"): resource_of(project, name) for name in buckets}
