"""Arrow values as exact text, so that one conversion serves every format."""

import json
from collections.abc import Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_NOT_JSON_NUMBERS = ("nan", "-nan", "inf", "-inf")


def plain(array: Any) -> Any:
    """Without dictionary or extension wrappers."""
    if pa.types.is_dictionary(array.type):
        return plain(array.dictionary_decode())
    if isinstance(array.type, pa.UuidType):
        return pa.array([value and str(value) for value in array.to_pylist()], pa.string())
    return plain(array.storage) if isinstance(array.type, pa.BaseExtensionType) else array


def is_text(kind: Any) -> bool:
    return any(word in str(kind).partition("[")[0] for word in ("string", "binary")) and not pa.types.is_nested(kind)


def texts(array: Any) -> Any:
    """Raises ArrowInvalid for bytes that are not UTF-8."""
    kind = array.type
    if pa.types.is_nested(kind):
        return pa.array(json_texts(array), pa.large_string())
    if pa.types.is_timestamp(kind) and kind.tz:
        return _suffixed(array.view(pa.timestamp(kind.unit)), "Z")
    if pa.types.is_duration(kind):
        return _suffixed(array, f" {kind.unit}")
    return array.cast(pa.large_string())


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
