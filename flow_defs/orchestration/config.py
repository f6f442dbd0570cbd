"""The runtime parameters as Dagster run config.

A pipeline's defaults go in the schema itself, because the asset page launches without the job's config.
"""

import json
import types
from collections.abc import Mapping
from datetime import date, datetime
from functools import cache
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import dagster as dg
from pydantic import BaseModel

from flow_defs.orchestration.names import prefixed
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import Destination, Runtime
from flow_defs.spec.runtime_rules import is_used

# The Launchpad leaves out a parameter whose default is null.
UNSET = "unset"
_SCALARS: dict[Any, Any] = {str: str, int: int, float: float, bool: bool, datetime: str, date: str}


def config_schema(pipeline: Pipeline) -> dict[str, dg.Field]:
    return {name: _section(name, json.dumps(values)) for name, values in _sections(pipeline, pipeline.runtime).items()}


def run_config(project: Project, pipeline: Pipeline, runtime: Runtime) -> dict[str, Any]:
    return with_parameters(project, pipeline, _sections(pipeline, runtime))


def with_parameters(project: Project, pipeline: Pipeline, parameters: dict[str, Any]) -> dict[str, Any]:
    return {"ops": {prefixed(project, pipeline.name): {"config": parameters}}}


def without_unset(fields: Mapping[str, Any]) -> dict[str, Any]:
    """One section of a run's config, as the model takes it."""
    return {name: None if value == UNSET else value for name, value in fields.items()}


def _sections(pipeline: Pipeline, runtime: Runtime) -> dict[str, Any]:
    values = runtime.model_dump(mode="json")
    values["errors"]["to"] = runtime.errors.model_dump(mode="json", exclude_none=True)["to"]
    if pipeline.partitions is None:
        del values["files"]["days"]
    return {
        section: fields
        for section, fields in values.items()
        if any(is_used(pipeline, section, name) for name in fields)
    }


@cache
def _section(name: str, defaults: str) -> dg.Field:
    model: type[BaseModel] = type(getattr(Runtime(), name))
    values = json.loads(defaults)
    fields = {
        key: dg.Field(
            _config_type(f"{name}_{key}", field.annotation),
            default_value=UNSET if values[key] is None else values[key],
            description=field.description,
        )
        for key, field in model.model_fields.items()
        if key in values
    }
    return dg.Field(dg.Shape(fields), description=model.__doc__)


def _config_type(name: str, annotation: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _config_type(name, arguments[0])
    if origin is Literal:
        return _enum(name, arguments)
    if origin is tuple:
        return dg.Array(_config_type(name, arguments[0]))
    if origin is dict:
        return dg.Permissive()
    if origin in (Union, types.UnionType):
        if types.NoneType in arguments:
            return dg.Noneable(_or_unset(name, arguments[0]))
        destination = {
            key: dg.Field(str, is_required=field.is_required(), description=field.description)
            for key, field in Destination.model_fields.items()
        }
        return dg.ScalarUnion(str, dg.Shape(destination))
    return _SCALARS[annotation]


def _or_unset(name: str, annotation: Any) -> Any:
    if get_origin(annotation) is Literal:
        return _enum(name, (UNSET, *get_args(annotation)))
    return str if _config_type(name, annotation) is str else dg.Any


@cache
def _enum(name: str, values: tuple[str, ...]) -> dg.Enum:
    # Enum names are global in a code location.
    return dg.Enum(f"Flow{name.title().replace('_', '')}", [dg.EnumValue(value) for value in values])
