"""Python values as Arrow arrays and as JSON, unchanged."""

import datetime as dt
import json
import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

# In this order, because a bool is an int and a datetime is a date.
_KINDS: dict[str, Any] = {
    "bool": bool | np.bool_,
    "int": int | np.integer,
    "float": float | np.floating,
    "decimal": Decimal,
    "text": str,
    "timestamp": dt.datetime,
    "date": dt.date,
    "time": dt.time,
    "duration": dt.timedelta,
    "bytes": bytes,
    "uuid": UUID,
    "nested": Mapping | list | tuple | np.ndarray,
}
_NOT_SCALAR = ("uuid", "nested")
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Unconvertible(Exception):
    """The message says what was found, by type and never by value."""


def is_null(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or value is pd.NA or value is pd.NaT or (isinstance(value, Decimal) and value.is_nan())


def scalar_array(values: Iterable[Any]) -> pa.Array:
    """The values in one Arrow type that holds them exactly.

    Left to itself, Arrow would cut a timestamp that follows a date, and read True among floats as 1.
    """
    items = [None if is_null(value) else value for value in values]
    kinds = _kinds(items)
    if {"decimal"} < kinds <= {"int", "float", "decimal"}:
        items = [None if item is None else Decimal(str(item)) for item in items]
    elif len(kinds) > 1 and kinds != {"int", "float"}:
        raise Unconvertible(f"a mix of {' and '.join(sorted(kinds))} values")
    elif not kinds <= _KINDS.keys() - _NOT_SCALAR:
        raise Unconvertible(f"{kinds.pop()} values")
    if kinds == {"timestamp"}:
        _check_timestamps(items)
    try:
        return pa.array([item.item() if isinstance(item, np.generic) else item for item in items])
    except (pa.ArrowException, OverflowError, ValueError, TypeError):
        raise Unconvertible(f"{' and '.join(sorted(kinds))} values that no one type can hold exactly") from None


def _check_timestamps(items: list[dt.datetime | None]) -> None:
    if any(getattr(item, "nanosecond", 0) for item in items):
        raise Unconvertible("timestamps finer than a microsecond")
    if len({item.tzinfo is None for item in items if item is not None}) > 1:
        raise Unconvertible("a mix of timestamps with and without a time zone")


def column_array(values: list[Any]) -> pa.Array:
    """A column's values as an array. Dicts and lists become JSON text: as structs they would gain each other's keys."""
    present = [value for value in values if not is_null(value)]
    kinds = _kinds(present)
    if "nested" in kinds:
        return pa.array([None if is_null(value) else to_json(value) for value in values], pa.string())
    if kinds == {"uuid"} or (kinds == {"int"} and not all(-(2**63) <= int(value) < 2**63 for value in present)):
        return pa.array([None if is_null(value) else str(value) for value in values], pa.string())
    return scalar_array(values)


def to_json(value: Any) -> str:
    try:
        return _encode(value)
    except (TypeError, ValueError):
        pass
    try:
        return _serialize(value)
    except RecursionError:
        raise Unconvertible("a value that contains itself") from None


def _serialize(value: Any) -> str:
    """JSON for the values that the standard encoder refuses."""
    if is_null(value):
        return "null"
    if isinstance(value, str | int):
        return _encode(value)
    # JSON has no infinity. As text it is a bad record, not a lost value.
    if isinstance(value, float | np.floating):
        return str(value) if math.isfinite(value) else _encode(str(value))
    if isinstance(value, Decimal):
        return format(value, "f") if value.is_finite() else _encode(format(value, "f"))
    if isinstance(value, dt.date | dt.time):
        return _encode(value.isoformat())
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_key(key)}:{_serialize(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple | np.ndarray):
        return "[" + ",".join(map(_serialize, value)) + "]"
    if isinstance(value, np.bool_ | np.integer) and not isinstance(value, np.timedelta64):
        return _encode(value.item())
    return _serialize_rare_type(value)


def _serialize_rare_type(value: Any) -> str:
    if isinstance(value, UUID):
        return _encode(str(value))
    if isinstance(value, np.datetime64):
        return "null" if np.isnat(value) else _encode(str(value))
    raise Unconvertible(f"{type(value).__name__} values")


def _key(key: Any) -> str:
    text = _serialize(key)
    return text if text.startswith('"') else _encode(text)


def _kinds(values: list[Any]) -> set[str]:
    return {
        next((kind for kind, base in _KINDS.items() if issubclass(found, base)), found.__name__)
        for found in set(map(type, values)) - {type(None)}
    }
