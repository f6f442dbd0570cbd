"""Debezium's ways of writing a value, as the text that any other source would have."""

import json
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import polars as pl

from flow_defs.formats.objects.syntax import flaw_in
from flow_defs.spec.column_types import decimal_digits, kind_of
from flow_defs.spec.fields import BASE64, NUMBER_KINDS, SchemaField
from flow_defs.spec.maintenance import DAY_SECONDS

# Gives null for a value that is not written in that way.
Decoder = Callable[[pl.Series], pl.Series]

_UNAVAILABLE = "__debezium_unavailable_value"
# As text, as bytes in base64 and in hex, and as the start of an array of texts, of a map and of an array of numbers.
_PLACEHOLDERS = (_UNAVAILABLE, b64encode(_UNAVAILABLE.encode()).decode(), _UNAVAILABLE.encode().hex())
_NUMBERS = r",\s*".join(map(str, _UNAVAILABLE.encode()))
_PLACEHOLDER = rf'^(?:[\[{{]\s*)?"(?:{"|".join(_PLACEHOLDERS)})"|^\[\s*{_NUMBERS}\s*\]'
# Of an array of numbers, base64, decimals with their scale, or arrays of those.
_ITEM = r"\[[^\]]*\]|\{[^}]*\}|[^,\s]+"
_GREATEST_SCALE = 1000
# From the year 1 to the end of 9999, in seconds. Infinity lies outside.
_SECONDS = -62_135_596_800, 253_402_300_799


def is_unavailable(tokens: pl.Expr) -> pl.Expr:
    """Of raw JSON."""
    return tokens.str.contains(_PLACEHOLDER).fill_null(False)


def _decimal_text(unscaled: pl.Expr, scale: pl.Expr) -> pl.Expr:
    """From base64 of two's complement, the greatest byte first. Null past 16 bytes, which hold 38 digits."""
    in_hex = unscaled.str.decode("base64", strict=False).bin.encode("hex")
    extended = (
        pl.when(in_hex >= "8")
        .then(in_hex.str.pad_start(32, "f"))
        .when(in_hex != "")
        .then(in_hex.str.pad_start(32, "0"))
    )
    number = extended.str.decode("hex").bin.reinterpret(dtype=pl.Int128, endianness="big")
    decimals = scale.clip(0, _GREATEST_SCALE)
    digits = number.abs().cast(pl.String).str.zfill(decimals + 1)
    whole = digits.str.len_bytes().cast(pl.Int64) - decimals
    with_point = digits.str.slice(0, whole) + "." + digits.str.slice(whole)
    with_zeros = digits.str.pad_end(whole + (-scale).clip(0, _GREATEST_SCALE), "0")
    text = (
        pl.when(scale.abs() > _GREATEST_SCALE)
        .then(None)
        .when(scale > 0)
        .then(with_point)
        .when((scale < 0) & (number == 0))
        .then(digits)
        .when(scale <= 0)
        .then(with_zeros)
    )
    return pl.when(number < 0).then("-" + text).otherwise(text)


def _decimals(scale: int, texts: pl.Series) -> pl.Series:
    parts = texts.to_frame("unscaled").lazy().with_columns(scale=pl.lit(scale, pl.Int64))
    return parts.select(_decimal_text(pl.col("unscaled"), pl.col("scale"))).collect().to_series()


def _decimals_with_their_scale(texts: pl.Series) -> pl.Series:
    scales = texts.str.extract(r'"scale"\s*:\s*(-?\d{1,9})\s*[,}]').cast(pl.Int64)
    unscaled = texts.str.extract(r'"value"\s*:\s*"([^"]*)"').str.replace_all(r"\/", "/", literal=True)
    parts = pl.LazyFrame({"unscaled": unscaled, "scale": scales})
    return parts.select(_decimal_text(pl.col("unscaled"), pl.col("scale"))).collect().to_series()


def _times(digits: int, pattern: str, bounds: tuple[int, int], texts: pl.Series) -> pl.Series:
    """From a count since 1970 of the units that a second has so many digits of."""
    count = pl.col("count")
    seconds = pl.when((count // 10**digits).is_between(*bounds)).then(count // 10**digits)
    fraction = (count % 10**digits).cast(pl.String).str.zfill(digits).str.strip_chars_end("0")
    text = pl.from_epoch(seconds, "s").dt.to_string(pattern) + ("." + fraction).str.strip_suffix(".")
    return texts.cast(pl.Int64, strict=False).to_frame("count").select(text).to_series()


def _dates(texts: pl.Series) -> pl.Series:
    days = texts.cast(pl.Int32, strict=False)
    is_known = days.is_between(_SECONDS[0] // DAY_SECONDS, _SECONDS[1] // DAY_SECONDS)
    return pl.select(pl.when(is_known).then(days).cast(pl.Date).cast(pl.String)).to_series()


def _documents(texts: pl.Series) -> pl.Series:
    """A json column comes as a string that holds its text. An array comes as it is."""

    def inside(raw: str) -> str:
        text = json.loads(raw).strip()
        return raw if flaw_in(text) else text

    rows = texts.str.starts_with('"').arg_true()
    return texts.clone().scatter(rows, list(map(inside, texts.gather(rows)))) if len(rows) else texts


def _unless_it_may_be_base64(texts: pl.Series) -> pl.Series:
    """A number with decimals that is written out has a point, so 1234 would be three bytes."""
    return texts.set(texts.str.contains(r"^(?:(?:[0-9+eE]{4})+|[A-Za-z0-9+/]+==?)$").fill_null(False), None)


_TIMESTAMP, _TIME = ("%Y-%m-%dT%H:%M:%S", _SECONDS), ("%H:%M:%S", (0, DAY_SECONDS - 1))
# By the last part of their names, in Debezium's own types and in Kafka Connect's.
_TIME_DECODERS: dict[str, Decoder] = {
    "Date": _dates,
    "Timestamp": partial(_times, 3, *_TIMESTAMP),
    "MicroTimestamp": partial(_times, 6, *_TIMESTAMP),
    "NanoTimestamp": partial(_times, 9, *_TIMESTAMP),
    "Time": partial(_times, 3, *_TIME),
    "MicroTime": partial(_times, 6, *_TIME),
    "NanoTime": partial(_times, 9, *_TIME),
}


def decoders_by_schema(column: Mapping[str, Any], field: SchemaField) -> tuple[Decoder | None, Decoder | None]:
    """For the values in quotes, and for the others. A converter may be set to write decimals as numbers."""
    kind, name = kind_of(field.type), str(column.get("name", "")).rpartition(".")[2]
    if kind == "json":
        return None, _json_decoder(column) or _documents
    if name == "Decimal":
        with suppress(KeyError, TypeError, ValueError):
            return partial(_decimals, int(column["parameters"]["scale"])), None
    if name == "VariableScaleDecimal":
        return None, _decimals_with_their_scale
    return None, None if kind in NUMBER_KINDS else _TIME_DECODERS.get(name)


def _json_decoder(column: Mapping[str, Any]) -> Decoder | None:
    """From raw JSON to raw JSON, for a decimal, a date or a time, or an array of those. None for any other type."""
    if column.get("type") == "array":
        items = column.get("items")
        decode = _json_decoder(items) if isinstance(items, Mapping) else None
        return decode and partial(_each_item, decode)
    in_quotes, bare = decoders_by_schema(column, SchemaField(type="string"))
    if in_quotes:
        return partial(_where_quoted, in_quotes)
    if bare and bare in _TIME_DECODERS.values():
        return lambda tokens: '"' + bare(tokens) + '"'
    return bare


def _where_quoted(decode: Decoder, tokens: pl.Series) -> pl.Series:
    texts = tokens.str.strip_chars('"').str.replace_all(r"\/", "/", literal=True)
    return decode(texts).zip_with(tokens.str.starts_with('"'), tokens)


def _each_item(decode: Decoder, arrays: pl.Series) -> pl.Series:
    inside = arrays.str.strip_prefix("[").str.strip_suffix("]")
    items = inside.str.extract_all(_ITEM).to_frame("item").with_row_index().explode("item").drop_nulls()
    decoded = items.with_columns(decode(items["item"]).zip_with(items["item"] != "null", items["item"]).alias("item"))
    joined = decoded.group_by("index").agg(item="[" + pl.col("item").str.join(",", ignore_nulls=False) + "]")
    texts = pl.repeat("[]", len(arrays), eager=True).scatter(joined["index"], joined["item"])
    return texts.set(~arrays.str.starts_with("["), None)


def decoders_by_format(field: SchemaField) -> tuple[Decoder | None, Decoder | None]:
    """The same for an event without its schema. The formats of dates and times are those of any source."""
    kind = kind_of(field.type)
    if kind != "decimal":
        return None, _documents if kind == "json" else None
    scale = decimal_digits(field.type)[1]
    if field.format == (BASE64,):
        return partial(_decimals, scale), _objects_decoded
    return _unless_it_may_be_base64 if scale else None, None


def _objects_decoded(texts: pl.Series) -> pl.Series:
    is_object = texts.str.starts_with("{")
    return _decimals_with_their_scale(texts).zip_with(is_object, texts) if is_object.any() else texts


@lru_cache(maxsize=256)
def columns_in(schema: str) -> dict[str, Mapping[str, Any]] | None:
    """What an event's inline schema says of each column of its row. None if it is no such schema."""
    with suppress(KeyError, TypeError, StopIteration):
        after = next(part for part in json.loads(schema)["fields"] if part["field"] == "after")
        return {str(column["field"]): column for column in after["fields"]}
    return None
