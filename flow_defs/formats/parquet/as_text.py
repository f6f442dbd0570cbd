"""Arrow values as exact text, so that one conversion serves every format."""

import json
from collections.abc import Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_NOT_JSON_NUMBERS = ("nan", "-nan", "inf", "-inf")
_IN_A_SECOND = {"s": 1, "ms": 1_000, "us": 1_000_000}
# The years 1 to 9999, in days since 1970.
_FIRST_DAY, _END_DAY = -719_162, 2_932_897


def plain(array: Any) -> Any:
    """The array without dictionary or extension wrappers."""
    if pa.types.is_dictionary(array.type):
        return plain(array.dictionary_decode())
    if isinstance(array.type, pa.UuidType):
        return pa.array([value and str(value) for value in array.to_pylist()], pa.string())
    return plain(array.storage) if isinstance(array.type, pa.BaseExtensionType) else array


def is_text(kind: Any) -> bool:
    return any(word in str(kind).partition("[")[0] for word in ("string", "binary")) and not pa.types.is_nested(kind)


def texts(array: Any) -> Any:
    """The array's values as text. Raises ArrowInvalid for bytes that are not UTF-8."""
    kind = array.type
    if pa.types.is_nested(kind):
        return pa.array(json_texts(array), pa.large_string())
    if pa.types.is_duration(kind):
        return _suffixed(array, f" {kind.unit}")
    is_zoned = pa.types.is_timestamp(kind) and kind.tz
    text = _suffixed(array.view(pa.timestamp(kind.unit)), "Z") if is_zoned else array.cast(pa.large_string())
    if (far := out_of_range(array)) is not None and pc.any(far).as_py():
        # In place of Arrow's own remark, such as PostgreSQL's `infinity` gets.
        unit = getattr(kind, "unit", "days" if kind.bit_width == 32 else "ms")
        text = pc.if_else(far, _suffixed(_ticks(array), f" {unit} since 1970"), text.cast(pa.string()))
    return text


def out_of_range(array: Any) -> Any | None:
    """True for dates and timestamps outside the years 1 to 9999. None for other types."""
    kind = array.type
    if not (pa.types.is_date(kind) or pa.types.is_timestamp(kind)) or getattr(kind, "unit", "") == "ns":
        return None
    in_a_day = 1 if kind.bit_width == 32 else 86_400 * _IN_A_SECOND[getattr(kind, "unit", "ms")]
    ticks = _ticks(array)
    return pc.or_(pc.less(ticks, _FIRST_DAY * in_a_day), pc.greater_equal(ticks, _END_DAY * in_a_day)).fill_null(False)


def _ticks(array: Any) -> Any:
    return array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())


def _suffixed(array: Any, suffix: str) -> Any:
    return pc.binary_join_element_wise(array.cast(pa.string()), suffix, "")


def json_texts(array: Any) -> list[str | None]:
    array = plain(array)
    kind = array.type
    if pa.types.is_nested(kind):
        containers = _containers(array)
        return [text if valid else None for text, valid in zip(containers, array.is_valid().to_pylist(), strict=True)]
    if is_text(kind):
        values = [
            value.decode("utf-8", "backslashreplace") if isinstance(value, bytes) else value
            for value in array.to_pylist()
        ]
        return [value if value is None else json.dumps(value, ensure_ascii=False) for value in values]
    quoted = pa.types.is_temporal(kind)
    return [
        f'"{text}"' if text and (quoted or text in _NOT_JSON_NUMBERS) else text for text in texts(array).to_pylist()
    ]


def json_objects(names: Sequence[str], arrays: Sequence[Any]) -> list[str]:
    keys = [json.dumps(name, ensure_ascii=False) for name in names]
    return [
        "{" + ",".join(f"{key}:{value or 'null'}" for key, value in zip(keys, row, strict=True)) + "}"
        for row in zip(*map(json_texts, arrays), strict=True)
    ]


def _containers(array: Any) -> list[str]:
    if pa.types.is_struct(array.type):
        return json_objects([field.name for field in array.type], array.flatten())
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
        keys, values = map(json_texts, array.flatten().flatten())
        names = [key if key and key[0] == '"' else json.dumps(key) for key in keys]
        brackets, items = "{}", iter([f"{name}:{value or 'null'}" for name, value in zip(names, values, strict=True)])
    else:
        brackets, items = "[]", iter([item or "null" for item in json_texts(array.flatten())])
    lengths = pc.list_value_length(array).fill_null(0).to_pylist()
    return [brackets[0] + ",".join(islice(items, length)) + brackets[1] for length in lengths]
