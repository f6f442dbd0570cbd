"""What a change event may be wrapped in: its inline schema, and in a file the key of its message."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import polars as pl

from flow_defs.formats.objects.routes import Route
from flow_defs.formats.objects.syntax import WHITESPACE, flaw_in, members

_KEY, _VALUE = '{"key":', '"value":'
_BARE = r'^\s*\{\s*"(?:before|after|source|op)"'
# Each costs a pass over the messages that are left, and a batch has as many as its tables have had definitions.
_MOST_PREFIXES = 16


class Unwrapped(NamedTuple):
    # Null for a tombstone. What is not understood is left as it is, for the parser to refuse.
    payloads: pl.Series
    keys: pl.Series
    # Each inline schema, with the rows that have it.
    schemas: list[tuple[str, pl.Series]]


def unwrapped(texts: pl.Series) -> Unwrapped:
    payloads, keys = _values_and_keys(texts)
    rest = payloads.to_frame("text").with_row_index("row").filter(~pl.col("text").str.contains(_BARE))
    schemas: list[tuple[str, pl.Series]] = []
    for _ in range(_MOST_PREFIXES):
        if rest.is_empty() or not (found := _schema_prefix(rest["text"][0])):
            break
        prefix, schema = found
        fits = rest["text"].str.starts_with(prefix) & rest["text"].str.ends_with("}")
        taken, rest = rest.filter(fits), rest.filter(~fits)
        inside = taken["text"].str.strip_prefix(prefix).str.strip_suffix("}")
        payloads = inside if len(inside) == len(texts) else payloads.clone().scatter(taken["row"], inside)
        schemas.append((schema, taken["row"]))
    if rest.height:
        rows_by_schema: dict[str, list[int]] = {}
        found_payloads, found_keys = [], []
        for row, text in rest.iter_rows():
            key, payload, inline = _taken_apart(text)
            found_payloads.append(payload)
            found_keys.append(key or keys[row])
            if inline:
                rows_by_schema.setdefault(inline, []).append(row)
        payloads = payloads.clone().scatter(rest["row"], pl.Series(found_payloads, dtype=pl.String))
        keys = keys.scatter(rest["row"], pl.Series(found_keys, dtype=pl.String))
        schemas += [(schema, pl.Series(rows, dtype=pl.UInt32)) for schema, rows in rows_by_schema.items()]
    return Unwrapped(payloads, keys, schemas)


def _values_and_keys(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Takes apart the messages that have just a key and then a value. The others stay whole, without a key."""
    keys = texts.clear(len(texts))
    rows = texts.str.starts_with(_KEY).arg_true()
    if rows.is_empty():
        return texts, keys
    parts = texts.gather(rows).str.strip_prefix(_KEY).str.strip_suffix("}").str.splitn(_VALUE, 2).struct.unnest()
    key = parts.to_series(0).str.strip_chars().str.strip_suffix(",")
    value = parts.to_series(1).str.strip_chars()
    fits = _is_object(key) & _is_object(value)
    rows = rows.filter(fits)
    return texts.clone().scatter(rows, value.filter(fits)), keys.scatter(rows, unwrapped(key.filter(fits)).payloads)


def _is_object(texts: pl.Series) -> pl.Series:
    """A path leads nowhere in what is not JSON."""
    return (texts.str.starts_with("{") & ("[0," + texts + "]").str.json_path_match("$[0]").is_not_null()).fill_null(
        False
    )


def with_keys(values: pl.Series, keys: pl.Series) -> pl.Series:
    """Messages as a file has them. A key that is no JSON object has no fields to give."""
    return (_KEY + keys + f",{_VALUE}" + values + "}").zip_with(_is_object(keys), values)


def routes_in_events(row: Route) -> Route:
    """From an event as it was read to the fields of its row."""
    event = Route(children={"before": row, "after": row})
    value = Route(children={**event.children, "payload": event})
    key = Route(children={"payload": row, **row.children})
    return Route(children={**value.children, "key": key, "value": value})


def _members_of(text: str) -> Mapping[str, str]:
    """None unless it is a valid object."""
    text = text.strip(WHITESPACE)
    return dict(members(text)) if text.startswith("{") and not flaw_in(text, allows_nan=True) else {}


def _schema_prefix(text: str) -> tuple[str, str] | None:
    """All that comes before the payload, and the schema in it."""
    parts = _members_of(text)
    if list(parts) != ["schema", "payload"] or not text.endswith(parts["payload"] + "}") or parts["payload"][0] != "{":
        return None
    return text[: -len(parts["payload"]) - 1], parts["schema"]


def _taken_apart(text: str) -> tuple[str | None, str | None, str | None]:
    """Its key's payload, its own, and its schema."""
    key, parts = None, _members_of(text)
    if "value" in parts and "op" not in parts:
        key, text = _without_schema(_unquoted(parts.get("key", "null")))[0], _unquoted(parts["value"])
        parts = dict(members(text)) if text == parts["value"] and text.startswith("{") else _members_of(text)
    return key, *_without_schema(text, parts)


def _without_schema(text: str, parts: Mapping[str, str] | None = None) -> tuple[str | None, str | None]:
    parts = _members_of(text) if parts is None else parts
    payload, schema = (parts["payload"], parts["schema"]) if parts.keys() == {"schema", "payload"} else (text, None)
    return None if payload.strip() == "null" else payload, schema


def _unquoted(raw: str) -> str:
    """Tools that dump a topic write each part as a string."""
    with suppress(ValueError):
        if raw.startswith('"'):
            return str(json.loads(raw))
    return raw
