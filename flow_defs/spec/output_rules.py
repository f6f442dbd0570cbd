"""What an output must agree on with its target, its source and the other outputs."""

from collections.abc import Sequence

from flow_defs.problems import suggest
from flow_defs.spec.envelope import output_mistakes
from flow_defs.spec.model import Mistakes
from flow_defs.spec.pipeline import Output, Pipeline
from flow_defs.spec.settings import Settings
from flow_defs.spec.targets import Target, deletes_rows_of_others
from flow_defs.spec.write_modes import WRITE_MODES


def check_output(output: Output, pipeline: Pipeline, settings: Settings, pipelines: Sequence[Pipeline]) -> Mistakes:
    target = settings.targets.get(output.target)
    if target is None:
        yield ("target",), f"unknown target '{output.target}'. {suggest(output.target, settings.targets)}"
        return
    if target.kind == "history":
        yield ("target",), f"'{output.target}' follows '{target.of}' by itself; write to that, with `effective`"
        return
    yield from _check_mode(output, target, pipeline)
    yield from _check_scope(output, target, pipeline)
    yield from _check_effective(output, pipeline, settings, pipelines)
    yield from _check_columns(output, target)
    if target.is_shared:
        yield from _check_shared_table(output, target, pipeline)
    if output.dependents == "clear" and target.kind != "entity":
        yield ("dependents",), "only an entity has dependents"
    if pipeline.source.tombstone_key:
        yield from _check_tombstones(output, target, pipeline)
    if pipeline.source.envelope:
        yield from output_mistakes(output, target, pipeline)
    if pipeline.source.removes_rows:
        yield from _check_removed_rows(output, settings)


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
    elif mode.has_scope and (first.scope, bool(first.explode)) != (output.scope, bool(output.explode)):
        yield ("scope",), f"snapshots into '{output.target}' must agree on `scope`, and all explode or none"
    if output.delete_when and mode.name != "upsert":
        yield ("delete_when",), f"this is for an upsert, not for {mode.name}"


def _check_shared_table(output: Output, target: Target, pipeline: Pipeline) -> Mistakes:
    mode, harm = output.write_mode(target), deletes_rows_of_others(output.target)
    if mode.replaces_table or (mode.has_scope and not output.scope):
        narrower = "snapshot with a `scope`" if target.key else "overwrite_partitions"
        yield ("mode",), f"{mode.name} {harm}. Otherwise use {narrower}, for the rows that are yours"
    if pipeline.source.truncates == "apply":
        yield ("target",), f"`truncates: apply` {harm}"


def _check_scope(output: Output, target: Target, pipeline: Pipeline) -> Mistakes:
    source = pipeline.source
    if not output.has_scope:
        if output.scope:
            yield ("scope",), "`scope` goes with `mode: snapshot`"
        return
    for name in output.scope:
        if name not in target.columns:
            yield ("scope",), f"'{output.target}' has no column '{name}'. {suggest(name, target.columns)}"
        elif target.columns[name] == "json":
            yield ("scope",), f"the json column '{name}' cannot make a scope"
    if output.explode and not output.scope:
        yield (
            ("mode",),
            "with `explode`, each record is the whole truth for its `scope`: name the parent's columns there",
        )
    if output.explode or source.plugin.has_whole_splits or source.read == "full":
        return
    remedy = "Set `read: full`" if source.plugin.can_read_in_full else "Use an upsert, with `delete_when`"
    yield ("mode",), f"a run takes only the new {source.plugin.noun}, so a snapshot would delete the others. {remedy}"


def _check_effective(output: Output, pipeline: Pipeline, settings: Settings, pipelines: Sequence[Pipeline]) -> Mistakes:
    if output.effective:
        if not settings.targets[output.target].key:
            yield ("effective",), "only the records of an entity or relation take effect at a time"
        return
    others = (other for writer in pipelines for other in writer.outputs if other.target == output.target)
    if pipeline.source.envelope and settings.histories(output.target):
        return
    if histories := settings.histories(output.target):
        yield (), f"give `effective`, a date or timestamp: {histories[0]} must know when each record took effect"
    elif any(other.effective for other in others):
        yield (), f"give `effective`, as another output to '{output.target}' does: it orders all their records"
    elif output.dependents == "clear":
        dependents = [name for name, other in settings.targets.items() if output.target in other.references.values()]
        if histories := settings.histories(*dependents):
            yield ("dependents",), f"give `effective`: {histories[0]} must know when its rows were cleared"


def _check_removed_rows(output: Output, settings: Settings) -> Mistakes:
    if output.overwrites:
        yield ("mode",), "an overwrite takes only the increment, so `deletes: apply` has no meaning; set `read: full`"
    if histories := settings.histories(output.target):
        message = f"a removed row does not say when it went, which {histories[0]} must know"
        yield (), f"{message}. In place of `deletes: apply`, set `read: full` and `mode: snapshot`"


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
    if output.write_mode(target).name != "upsert":
        yield ("mode",), "`tombstones: delete` needs every output to upsert an entity or relation"
    elif output.explode or any(step.sql or step.python for step in pipeline.steps):
        yield (), "a tombstone has only a key, so `tombstones: delete` does not go with explode, sql or python"
