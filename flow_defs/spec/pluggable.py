"""A part of a definition whose model comes from a plugin."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import CoreSchema, core_schema


class BadKey(ValueError):
    """A mistake in one key of the mapping that is being validated."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


@dataclass(frozen=True)
class Pluggable:
    """Goes in `Annotated`. Validation imports only the plugin that the data names."""

    # Raises ValueError if the data names no model.
    model_for: Callable[[dict[str, Any]], type[BaseModel]]
    # For editors and the reference.
    all_models: Callable[[], Iterable[type[BaseModel]]]

    def validate(self, data: Any) -> BaseModel:
        if isinstance(data, BaseModel):
            return data
        if not isinstance(data, dict):
            raise ValueError("give keys and values here")
        return self.model_for(data).model_validate(data)

    def __get_pydantic_core_schema__(self, annotation: Any, handler: Any) -> CoreSchema:
        as_it_is = core_schema.simple_ser_schema("any")
        return core_schema.no_info_plain_validator_function(self.validate, serialization=as_it_is)
