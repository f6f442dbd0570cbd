"""What a pipeline and flow.yaml must agree on."""

from collections.abc import Sequence
from pathlib import Path

from flow_defs.problems import suggest
from flow_defs.spec import runtime_rules
from flow_defs.spec.model import Mistakes
from flow_defs.spec.output_rules import check_output
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.settings import Settings


def check(pipeline: Pipeline, settings: Settings, root: Path, pipelines: Sequence[Pipeline]) -> Mistakes:
    for key, message in _check_source(pipeline, settings, root, pipelines):
        yield ("source", *key), message
    yield from _check_automation(pipeline)
    for key, message in pipeline.expect.mistakes(pipeline.source.path_fields) if pipeline.expect else ():
        yield ("expect", *key), message
    yield from _check_partitions(pipeline, pipelines)
    for index, step in enumerate(pipeline.steps):
        for name in step.lookups:
            if name not in settings.targets:
                yield ("steps", index, "lookups"), f"unknown target '{name}'. {suggest(name, settings.targets)}"
            elif step.sql and name.lower() == "input":
                yield ("steps", index, "lookups"), "a target named input would hide the step's own input"
        if step.python and (missing := runtime_rules.missing_function(step.python, root)):
            yield ("steps", index, "python"), missing
    for index, output in enumerate(pipeline.outputs):
        for key, message in check_output(output, pipeline, settings, pipelines):
            yield ("outputs", index, *key), message
    if "reprocess" in pipeline.runtime.model_fields_set:
        yield (
            ("runtime", "reprocess"),
            "this would repeat on every run; give it to one run, with --set or the Launchpad",
        )
    for key, message in runtime_rules.check(pipeline.runtime, pipeline, settings, root):
        yield ("runtime", *key), message


def _check_partitions(pipeline: Pipeline, pipelines: Sequence[Pipeline]) -> Mistakes:
    if pipeline.runtime.files.days:
        yield ("runtime", "files", "days"), "give it to one run, with --set, the Launchpad or a backfill"
    if pipeline.partitions is None:
        return
    source, field = pipeline.source, pipeline.partitions.daily
    dates = [name for name, kind in source.path_fields.items() if kind in ("date", "timestamp")]
    if field not in dates:
        yield ("partitions", "daily"), f"source.path has no date '{field}'. {suggest(field, dates)}"
    elif source.date_precision(field) != "day":
        yield ("partitions", "daily"), f"'{field}' has no day in source.path"
    for other in pipelines:
        shared = set(other.target_names) & set(pipeline.target_names)
        if shared and other.partitions and other.partitions.start != pipeline.partitions.start:
            yield ("partitions", "start"), f"{other.name} also writes {min(shared)}, and has another start"


def _check_source(pipeline: Pipeline, settings: Settings, root: Path, pipelines: Sequence[Pipeline]) -> Mistakes:
    source, system_type = pipeline.source, pipeline.source.plugin.system_type
    suitable = [name for name, system in settings.systems.items() if system.type == system_type]
    if source.system is not None and source.system not in suitable:
        yield ("system",), f"'{source.system}' is not a {system_type} system. {suggest(source.system, suitable)}"
    else:
        yield from source.project_mistakes(settings, root)
    if source.upstream_target in pipeline.reaches(pipelines, settings, through_lookups=False):
        is_direct = source.upstream_target in pipeline.target_names
        how = "writes the target" if is_direct else "feeds, through others, the target"
        yield ("table",), f"this pipeline {how} that it reads, so rows would go round; use a lookup"
    if pipeline.overwrites and source.plugin.can_read_in_full and "read" not in source.model_fields_set:
        yield (
            (),
            "with an overwriting output, state `read`: full rebuilds the table from everything, "
            "incremental from what is new alone",
        )


def _check_automation(pipeline: Pipeline) -> Mistakes:
    plugin = pipeline.source.plugin
    if pipeline.schedule and plugin.trigger != "batch":
        yield ("schedule",), f"a pipeline that reads {plugin.noun} has no schedule"
    if pipeline.options.timeout_seconds and plugin.trigger != "batch":
        yield ("options", "timeout_seconds"), f"a timeout is for file and table pipelines, not for {plugin.noun}"
    if plugin.trigger == "request" and pipeline.watch:
        yield ("watch",), "a request pipeline runs when a request comes"
    if plugin.trigger == "request" and pipeline.retry.attempts:
        yield ("retry",), "a request is tried again by its sender, with the same Idempotency-Key"
