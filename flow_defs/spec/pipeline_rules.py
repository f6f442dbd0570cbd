"""What a pipeline and flow.yaml must agree on."""

from collections.abc import Sequence
from pathlib import Path

from flow_defs.problems import suggest
from flow_defs.spec import runtime_rules
from flow_defs.spec.pipeline import Output, Pipeline
from flow_defs.spec.places import OWN_PLACES, resolved
from flow_defs.spec.settings import Settings
from flow_defs.spec.settings_rules import Findings
from flow_defs.spec.systems import FilesSystem, KafkaSystem

_MODES = {
    "dataset": ("append", "overwrite", "overwrite_partitions"),
    "entity": ("upsert", "insert", "overwrite"),
    "relation": ("upsert", "insert", "overwrite"),
}


def check(pipeline: Pipeline, settings: Settings, root: Path, pipelines: Sequence[Pipeline]) -> Findings:
    yield from _check_source(pipeline, settings, root, pipelines)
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


def _check_source(pipeline: Pipeline, settings: Settings, root: Path, pipelines: Sequence[Pipeline]) -> Findings:
    source = pipeline.source
    if source.system is not None:
        wanted, label = (FilesSystem, "files") if source.kind == "files" else (KafkaSystem, "kafka")
        suitable = [name for name, system in settings.systems.items() if isinstance(system, wanted)]
        system = settings.systems.get(source.system)
        if source.system not in suitable:
            yield ("source", "system"), f"'{source.system}' is not a {label} system. {suggest(source.system, suitable)}"
        elif isinstance(system, FilesSystem) and system.url.startswith("gs://"):
            yield ("source", "system"), "files are read from a folder or S3; gs:// only receives error records"
        elif isinstance(system, FilesSystem):
            for name in OWN_PLACES:
                if resolved(getattr(settings, name), root) == resolved(system.url, root):
                    yield ("source", "system"), f"this is also the project's {name}; give that a folder of its own"
    if source.table is not None:
        table = settings.targets.get(source.table)
        if table is None:
            yield ("source", "table"), f"unknown target '{source.table}'. {suggest(source.table, settings.targets)}"
        elif source.table in pipeline.reaches(pipelines, through_lookups=False):
            how = "writes the target" if source.table in pipeline.target_names else "feeds, through others, the target"
            yield ("source", "table"), f"this pipeline {how} that it reads, so rows would go round; use a lookup"
        for name in (name for name, field in source.fields.items() if field.path):
            yield ("source", "schema", name, "path"), "a table's field is a whole column; take it apart in a `map` step"
    if pipeline.overwrites and source.kind in ("files", "table") and "read" not in source.model_fields_set:
        yield (
            ("source",),
            "with an overwriting output, state `read`: full rebuilds the table from everything, "
            "incremental from what is new alone",
        )


def _check_automation(pipeline: Pipeline) -> Findings:
    kind = pipeline.source.kind
    if pipeline.schedule and kind in ("topics", "http"):
        yield ("schedule",), f"a {'topic' if kind == 'topics' else 'request'} pipeline has no schedule"
    if pipeline.options.timeout_seconds and kind in ("topics", "http"):
        yield ("options", "timeout_seconds"), "a timeout is for file and table pipelines"
    if kind == "http" and pipeline.watch:
        yield ("watch",), "a request pipeline runs when a request comes"
    if kind == "http" and pipeline.retry.attempts:
        yield ("retry",), "a request is tried again by its sender, with the same Idempotency-Key"


def _check_output(output: Output, pipeline: Pipeline, settings: Settings) -> Findings:
    target = settings.targets.get(output.target)
    if target is None:
        yield ("target",), f"unknown target '{output.target}'. {suggest(output.target, settings.targets)}"
        return
    mode = output.write_mode(target)
    if mode not in _MODES[target.kind]:
        modes = ", ".join(_MODES[target.kind])
        yield ("mode",), f"'{output.mode}' does not suit the {target.kind} '{output.target}'; choose from {modes}"
    elif mode == "overwrite_partitions" and not output.partition_columns:
        yield ("mode",), "overwrite_partitions needs `partition_columns` on this output"
    if output.partition_columns and target.kind != "dataset":
        yield ("partition_columns",), f"only a dataset has partitions, not the {target.kind} '{output.target}'"
    for setting, names in (("partition_columns", output.partition_columns), ("map", output.map or {})):
        for name in names:
            if name not in target.columns:
                key = (setting, name) if setting == "map" else (setting,)
                yield key, f"'{output.target}' has no column '{name}'. {suggest(name, target.columns)}"
            elif setting == "partition_columns" and target.columns[name] == "json":
                yield (setting,), f"the json column '{name}' cannot make partitions"
    if output.dependents == "clear" and target.kind != "entity":
        yield ("dependents",), "only an entity has dependents"
    first = next(other for other in pipeline.outputs if other.target == output.target)
    if (first.write_mode(target), first.partition_columns) != (mode, output.partition_columns):
        yield ("mode",), f"outputs to '{output.target}' must agree on `mode` and `partition_columns`"
    if pipeline.source.tombstones == "delete" and mode != "upsert":
        yield ("mode",), "`tombstones: delete` needs every output to upsert an entity or relation"
    elif pipeline.source.tombstones == "delete" and (output.explode or any(s.sql or s.python for s in pipeline.steps)):
        yield (), "a tombstone has only a key, so `tombstones: delete` does not go with explode, sql or python"
