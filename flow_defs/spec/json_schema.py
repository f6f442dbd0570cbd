"""JSON Schemas for editors. The loader takes every scalar as text, so they allow more than the models' types say."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from flow_defs.spec.model import Model
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.pluggable import Pluggable
from flow_defs.spec.runtime import OneOrMany
from flow_defs.spec.settings import Settings

Schema = dict[str, Any]

_VARIABLE = {"type": "string", "pattern": r"\$\{\w+"}
_QUOTED_NUMBER = {"type": "string", "pattern": r"^-?\d+(\.\d+)?$"}
_BOOLEAN_WORDS = {"type": "string", "pattern": "^(true|false|yes|no|on|off)$"}


class _AsYaml(GenerateJsonSchema):
    def scalar(self, *choices: Schema) -> Schema:
        return {"anyOf": [*choices, _VARIABLE]}

    def str_schema(self, schema: Any) -> Schema:
        return {**super().str_schema(schema), "type": ["string", "number", "boolean", "null"]}

    def int_schema(self, schema: Any) -> Schema:
        return self.scalar(super().int_schema(schema), _QUOTED_NUMBER)

    def float_schema(self, schema: Any) -> Schema:
        return self.scalar(super().float_schema(schema), _QUOTED_NUMBER)

    def bool_schema(self, schema: Any) -> Schema:
        return self.scalar(super().bool_schema(schema), _BOOLEAN_WORDS)

    def date_schema(self, schema: Any) -> Schema:
        return {"type": "string"}

    def datetime_schema(self, schema: Any) -> Schema:
        return {"type": "string"}

    def literal_schema(self, schema: Any) -> Schema:
        words = schema["expected"]
        choices = {"enum": [*words, *(int(word) for word in words if word.isdecimal())]}
        # A single word is the `type` that tells one kind of system or source from another.
        return self.scalar(choices) if len(words) > 1 else choices

    def function_before_schema(self, schema: Any) -> Schema:
        inner = super().function_before_schema(schema)
        if schema["function"]["function"] is OneOrMany.func:
            return {"anyOf": [inner, inner["items"]]}
        return inner

    def function_plain_schema(self, schema: Any) -> Schema:
        pluggable: Pluggable = schema["function"]["function"].__self__
        choices = [self.generate_inner(_core_schema(model)) for model in pluggable.all_models()]
        # Against a single model, an editor can name the key that is wrong.
        return choices[0] if len(choices) == 1 else {"anyOf": choices}

    def model_schema(self, schema: Any) -> Schema:
        model: type[Model] = schema["cls"]
        described = super().model_schema(schema)
        properties = described["properties"]
        expanded = model.expand_shorthand("")
        shorthand = [dict(properties[key]) for key in expanded] if isinstance(expanded, dict) else []
        for key in properties.keys() - set(described.get("required", ())):
            # A key with nothing after it counts as unset.
            about = {name: properties[key].pop(name) for name in ("description", "default") if name in properties[key]}
            properties[key] = {**about, "anyOf": [*properties[key].get("anyOf", [properties[key]]), {"type": "null"}]}
        return {"anyOf": [described, *shorthand]} if shorthand else described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _core_schema(model: type[BaseModel]) -> Any:
    model.model_rebuild()
    return model.__pydantic_core_schema__


def json_schemas() -> dict[str, Schema]:
    """By the kind of file: `flow` and `pipeline`."""
    kinds: dict[str, type[Model]] = {"flow": Settings, "pipeline": Pipeline}
    schemas = {
        kind: {"$schema": _AsYaml.schema_dialect, **model.model_json_schema(schema_generator=_AsYaml)}
        for kind, model in kinds.items()
    }
    # An editor cannot see the template that completes a file.
    pipeline = schemas["pipeline"]
    whole = {key: pipeline.pop(key) for key in ("properties", "required")}
    pipeline["properties"] = {
        key: {"description": about.get("description", "")} for key, about in whole["properties"].items()
    }
    pipeline |= {"if": {"required": ["extends"]}, "else": whole}
    return schemas
