"""What a pipeline and flow.yaml must agree on."""

from collections.abc import Sequence
from pathlib import Path

from flow_defs.problems import suggest
from flow_defs.spec import runtime_rules
from flow_defs.spec.model import Mistakes
from flow_defs.spec.pipeline import Output, Pipeline
from flow_defs.spec.settings import Settings
from flow_defs.spec.targets import Target
from flow_defs.spec.write_modes import WRITE_MODES


def check(pipeline: Pipeline, settings: Settings, root: Path, pipelines: Sequence[Pipeline]) -> Mistakes:
    for key, message in _check_source(pipeline, settings, root, pipelines):
        yield ("source", *key), message
    yield from _check_automation(pipeline)
    for index, step in enumerate(pipeline.steps):
        for name in step.lookups:
            if name not in settings.targets:
                yield ("steps", index, "lookups"), f"unknown target '{name}'. {suggest(name, settings.targets)}"
            elif step.sql and name.lower() == "input":
                yield ("steps", index, "lookups"), "a target named input would hide the step's own input"
        if step.python and (missing := runtime_rules.missing_function(step.python, root)):
            yield ("steps", index, "python"), missing
    for index, output in enumerate(pipeline.outputs):
        for key, message in _check_output(output, pipeline, settings):
            yield ("outputs", index, *key), message
    if "reprocess" in pipeline.runtime.model_fields_set:
        yield (
            ("runtime", "reprocess"),
            "this would repeat on every run; give it to one run, with --set or the Launchpad",
        )
    for key, message in runtime_rules.check(pipeline.runtime, pipeline, settings, root):
        yield ("runtime", *key), message


def _check_source(pipeline: Pipeline, settings: Settings, root: Path, pipelines: Sequence[Pipeline]) -> Mistakes:
    source, system_type = pipeline.source, pipeline.source.plugin.system_type
    suitable = [name for name, system in settings.systems.items() if system.type == system_type]
    if source.system is not None and source.system not in suitable:
        yield ("system",), f"'{source.system}' is not a {system_type} system. {suggest(source.system, suitable)}"
    else:
        yield from source.project_mistakes(settings, root)
    if source.upstream_target in pipeline.reaches(pipelines, through_lookups=False):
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


def _check_output(output: Output, pipeline: Pipeline, settings: Settings) -> Mistakes:
    target = settings.targets.get(output.target)
    if target is None:
        yield ("target",), f"unknown target '{output.target}'. {suggest(output.target, settings.targets)}"
        return
    yield from _check_mode(output, target, pipeline)
    yield from _check_columns(output, target)
    if output.dependents == "clear" and target.kind != "entity":
        yield ("dependents",), "only an entity has dependents"
    if pipeline.source.tombstone_key:
        yield from _check_tombstones(output, target, pipeline)


def _check_mode(output: Output, target: Target, pipeline: Pipeline) -> Mistakes:
    mode = output.write_mode(target)
    if target.kind not in mode.target_kinds:
        suitable = ", ".join(name for name, traits in WRITE_MODES.items() if target.kind in traits.target_kinds)
        yield ("mode",), f"'{output.mode}' does not suit the {target.kind} '{output.target}'; choose from {suitable}"
    elif mode.needs_partition_columns and not output.partition_columns:
        yield ("mode",), f"{mode.name} needs `partition_columns` on this output"
    first = next(other for other in pipeline.outputs if other.target == output.target)
    if (first.write_mode(target), first.partition_columns) != (mode, output.partition_columns):
        yield ("mode",), f"outputs to '{output.target}' must agree on `mode` and `partition_columns`"


def _check_columns(output: Output, target: Target) -> Mistakes:
    def unknown(name: str) -> str:
        return f"'{output.target}' has no column '{name}'. {suggest(name, target.columns)}"

    if output.partition_columns and target.kind != "dataset":
        yield ("partition_columns",), f"only a dataset has partitions, not the {target.kind} '{output.target}'"
    for name in output.partition_columns:
        if name not in target.columns:
            yield ("partition_columns",), unknown(name)
        elif target.columns[name] == "json":
            yield ("partition_columns",), f"the json column '{name}' cannot make partitions"
    for name in output.map or ():
        if name not in target.columns:
            yield ("map", name), unknown(name)


def _check_tombstones(output: Output, target: Target, pipeline: Pipeline) -> Mistakes:
    if not output.write_mode(target).merges:
        yield ("mode",), "`tombstones: delete` needs every output to upsert an entity or relation"
    elif output.explode or any(step.sql or step.python for step in pipeline.steps):
        yield (), "a tombstone has only a key, so `tombstones: delete` does not go with explode, sql or python"
