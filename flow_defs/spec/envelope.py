"""`source.envelope`: the fields that a change event adds, and what a pipeline of such events cannot do."""

from typing import TYPE_CHECKING

from flow_defs.spec.fields import BASE64, SchemaField
from flow_defs.spec.model import Mistakes

if TYPE_CHECKING:
    from flow_defs.spec.pipeline import Output, Pipeline
    from flow_defs.spec.runtime import Runtime
    from flow_defs.spec.source import SourceConfig
    from flow_defs.spec.targets import Target

OPERATION_FIELD, COMMITTED_FIELD = "_op", "_committed_at"
ENVELOPE_FIELDS = {
    OPERATION_FIELD: SchemaField(type="string"),
    COMMITTED_FIELD: SchemaField(type="timestamp", format=("epoch_micros",)),
}


def source_mistakes(source: "SourceConfig") -> list[str]:
    if source.envelope is None:
        in_base64 = [name for name, field in source.fields.items() if field.format == (BASE64,)]
        mistakes = [f"`format: base64` of {name} goes with `envelope: debezium`" for name in in_base64]
        return mistakes + ["`truncates` goes with `envelope: debezium`"] * (source.truncates != "fail")
    mistakes = []
    if not (source.plugin.lists_files or source.topic_names):
        mistakes.append("`envelope` is for topics and files")
    if getattr(source, "key_field", None):
        mistakes.append("a change event has its own key and deletes, so leave out `key_field` and `tombstones`")
    if source.truncates == "apply" and len(source.topic_names) > 1:
        mistakes.append("a truncate empties the whole target, so `truncates: apply` is for one topic")
    return mistakes


def output_mistakes(output: "Output", target: "Target", pipeline: "Pipeline") -> Mistakes:
    mode = output.write_mode(target).name
    if mode not in ("upsert", "append"):
        yield ("mode",), "change events are upserted into an entity or relation, or appended to a dataset"
    elif mode == "upsert" and (output.explode or any(step.sql or step.python for step in pipeline.steps)):
        yield (), "a delete may have only a key, so an upsert of change events does not go with explode, sql or python"
    elif mode == "append" and pipeline.source.version_fields:
        yield (), "a dataset does not take change events back, so `source.delivery` cannot name versions of a file"
    if target.order_by:
        yield (), f"the log position orders change events, so take `order_by` off '{output.target}'"


def runtime_mistakes(runtime: "Runtime") -> Mistakes:
    if runtime.errors.record != "original":
        yield ("errors", "record"), "a change event is kept as it was read, since that has its place in the log"
    if runtime.serialization.format not in (None, "json", "jsonl", "avro"):
        yield ("serialization", "format"), "change events are JSON or Avro"
