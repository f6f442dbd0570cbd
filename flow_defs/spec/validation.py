"""Turns pydantic's errors into problems with a file and a line."""

import types
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from flow_defs.problems import Problem, suggest
from flow_defs.spec.document import Document, Key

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
    "too_short": "give at least one",
    "union_tag_not_found": "`type` is missing",
}


def validate(model: type[M], data: Any, document: Document) -> tuple[M | None, list[Problem]]:
    try:
        return model.model_validate(data), []
    except ValidationError as error:
        found = [_explain(model, details) for details in error.errors(include_url=False)]
    # A list whose only item is wrong is not also too short.
    found = [(key, text) for key, text in found if not (text == _PLAIN_WORDS["too_short"] and _has_child(key, found))]
    return None, [document.problem(key, line) for key, text in found for line in text.splitlines()]


def _has_child(key: Key, found: list[tuple[Key, str]]) -> bool:
    return any(len(other) > len(key) and other[: len(key)] == key for other, _ in found)


def _explain(model: type[BaseModel], details: ErrorDetails) -> tuple[Key, str]:
    key, owner = _follow(model, details["loc"])
    context = details.get("ctx", {})
    if details["type"] == "extra_forbidden":
        valid = [field.alias or name for name, field in owner.model_fields.items()]
        hint = suggest(str(key[-1]), valid)
        if details["input"] == "" and not hint.startswith("Did"):
            hint = "Inside {...}, put quotes around a value that holds a comma."
        return key, f"unknown key '{key[-1]}'. {hint}"
    if details["type"] == "value_error":
        return key, str(context["error"])
    if details["type"] == "union_tag_invalid":
        return (*key, "type"), f"choose from {context['expected_tags']}"
    if details["type"] == "literal_error":
        return key, f"choose from {context['expected']}"
    return key, _PLAIN_WORDS.get(details["type"], details["msg"].replace("Input should", "this should"))


def _follow(model: type[BaseModel], location: Key) -> tuple[Key, type[BaseModel]]:
    """The location without the labels of union members, and the last model on the way to it."""
    key: list[str | int] = []
    owner = model
    choices: list[Any] = [model]
    for part in location:
        models = [choice for choice in choices if isinstance(choice, type) and issubclass(choice, BaseModel)]
        if part == "[key]":
            continue
        if models and len(choices) > 1:
            tagged = [
                m for m in models if "type" in m.model_fields and part in get_args(m.model_fields["type"].annotation)
            ]
            choices = tagged or models[:1]
            continue
        key.append(part)
        if models:
            owner = models[0]
            fields = {field.alias or name: field.annotation for name, field in owner.model_fields.items()}
            choices = list(_members(fields.get(str(part))))
        elif choices and (arguments := get_args(choices[0])):
            choices = list(_members(arguments[1] if get_origin(choices[0]) is dict else arguments[0]))
    return tuple(key), owner


def _members(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _members(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, types.UnionType):
        for member in get_args(annotation):
            yield from _members(member)
    elif annotation not in (None, types.NoneType):
        yield annotation
