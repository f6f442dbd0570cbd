"""The base of every definition, and the constrained strings that they share."""

import re
from collections.abc import Iterator
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

Key = tuple[str | int, ...]
# What a rule finds wrong: each mistake's key in the file, and its message.
Mistakes = Iterator[tuple[Key, str]]


class NullText(str):
    """A bare `null`, `~` or nothing in YAML: no value for a setting, but text inside a list or a map of names."""


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _prepare(cls, data: Any) -> Any:
        data = cls.expand_shorthand(data)
        if not isinstance(data, dict):
            return data
        known = cls.yaml_keys()
        return {key: value for key, value in data.items() if not (isinstance(value, NullText) and key in known)}

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        return data

    @classmethod
    def yaml_keys(cls) -> list[str]:
        """As they are written in YAML."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def explain_unknown_key(cls, key: str) -> str | None:
        """For a key that is no misspelling, but belongs elsewhere."""
        return None


def _identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_]{0,62}", name):
        raise ValueError("a name has 1 to 63 letters, digits and underscores, and does not start with an underscore")
    return name


def _field_name(name: str) -> str:
    if not name.strip() or name.startswith("__") or not name.isprintable() or len(name) > 255:
        raise ValueError("a name has 1 to 255 printable characters, and does not start with two underscores")
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        raise ValueError("this name reads as a pattern; choose another, and put this one in `aliases`")
    return name


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"'{name}' is not a time zone; use a name such as Europe/Lisbon or UTC") from None
    return name


def _function(reference: str) -> str:
    file, _, function = reference.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier():
        raise ValueError("write it as file.py:function")
    return reference


def _expression(text: str) -> str:
    if not text.strip():
        raise ValueError("the expression is empty")
    return text


Identifier = Annotated[str, AfterValidator(_identifier)]
FieldName = Annotated[str, AfterValidator(_field_name)]
Timezone = Annotated[str, AfterValidator(_timezone)]
FunctionReference = Annotated[str, AfterValidator(_function)]
Expression = Annotated[str, AfterValidator(_expression)]


def repeated(names: "list[str] | tuple[str, ...]") -> list[str]:
    """Names that appear again, whatever their letter case: SQL would not tell them apart."""
    seen: set[str] = set()
    again = []
    for name in names:
        if name.casefold() in seen:
            again.append(name)
        seen.add(name.casefold())
    return again
