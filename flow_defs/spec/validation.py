"""Turns pydantic's errors into problems with a file and a line."""

import types
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from flow_defs.problems import Problem, suggest
from flow_defs.spec.document import Document
from flow_defs.spec.model import Key, Mistakes, Model
from flow_defs.spec.pluggable import BadKey, Pluggable

M = TypeVar("M", bound=BaseModel)

_PLAIN_WORDS = {
    "missing": "this key is missing",
    "model_type": "give keys and values here",
    "dict_type": "give keys and values here",
    "model_attributes_type": "give keys and values here",
    "tuple_type": "give a list here",
    "string_type": "give text here, in quotes if it starts with [ or {",
    "int_parsing": "give a whole number",
    "float_parsing": "give a number",
    "bool_parsing": "give true or false",
    "date_from_datetime_parsing": "give a day, such as 2026-12-25",
    "date_from_datetime_inexact": "give a day without a time, such as 2026-12-25",
    "too_short": "give at least one",
}


def validate(model: type[M], data: Any, document: Document) -> tuple[M | None, list[Problem]]:
    try:
        return model.model_validate(data), []
    except ValidationError as error:
        return None, [document.problem(key, message) for key, message in _explain_all(model, data, error)]


def mistakes_in(model: type[BaseModel], data: Any) -> Mistakes:
    try:
        model.model_validate(data)
    except ValidationError as error:
        yield from _explain_all(model, data, error)


def _explain_all(model: type[BaseModel], data: Any, error: ValidationError) -> Mistakes:
    found = [_explain(model, data, details) for details in error.errors(include_url=False)]
    for key, text in found:
        # A list whose only item is wrong is not also too short.
        if not (text == _PLAIN_WORDS["too_short"] and _has_child(key, found)):
            yield from ((key, line) for line in text.splitlines())


def _has_child(key: Key, found: list[tuple[Key, str]]) -> bool:
    return any(len(other) > len(key) and other[: len(key)] == key for other, _ in found)


def _explain(model: type[BaseModel], data: Any, details: ErrorDetails) -> tuple[Key, str]:
    key, owner = _follow(model, data, details["loc"])
    context = details.get("ctx", {})
    if details["type"] == "extra_forbidden":
        return key, _unknown_key(owner, str(key[-1]), details["input"])
    if details["type"] == "value_error":
        error = context["error"]
        return (*key, error.key) if isinstance(error, BadKey) else key, str(error)
    if details["type"] == "literal_error":
        return key, f"choose from {context['expected']}"
    return key, _PLAIN_WORDS.get(details["type"], details["msg"].replace("Input should", "this should"))


def _unknown_key(owner: type[BaseModel], key: str, value: Any) -> str:
    if issubclass(owner, Model) and (explanation := owner.explain_unknown_key(key)):
        return explanation
    hint = suggest(key, [field.alias or name for name, field in owner.model_fields.items()])
    if value == "" and not hint.startswith("Did"):
        hint = "Inside {...}, put quotes around a value that holds a comma."
    return f"unknown key '{key}'. {hint}"


def _follow(model: type[BaseModel], data: Any, location: Key) -> tuple[Key, type[BaseModel]]:
    """The location without the labels of union members, and the last model on the way to it."""
    key: list[str | int] = []
    owner = model
    choices: list[Any] = [model]
    for part in location:
        if part == "[key]":
            continue
        if choices and isinstance(choices[0], Pluggable):
            choices = [choices[0].model_for(data)]
        models = [choice for choice in choices if isinstance(choice, type) and issubclass(choice, BaseModel)]
        if models and len(choices) > 1:
            choices = models[:1]
            continue
        key.append(part)
        data = data.get(part) if isinstance(data, dict) else None
        owner = models[0] if models else owner
        choices = _types_at(choices[0], part) if choices else []
    return tuple(key), owner


def _types_at(container: Any, part: str | int) -> list[Any]:
    """What a model has under this key, or what a dict or tuple holds."""
    if isinstance(container, type) and issubclass(container, BaseModel):
        fields: dict[str | int, Any] = {field.alias or name: field for name, field in container.model_fields.items()}
        return list(_members(fields[part].rebuild_annotation())) if part in fields else []
    arguments = get_args(container)
    if not arguments:
        return []
    return list(_members(arguments[1] if get_origin(container) is dict else arguments[0]))


def _members(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        inner, *metadata = get_args(annotation)
        yield from [item for item in metadata if isinstance(item, Pluggable)] or _members(inner)
    elif get_origin(annotation) in (Union, types.UnionType):
        for member in get_args(annotation):
            yield from _members(member)
    elif annotation not in (None, types.NoneType):
        yield annotation
