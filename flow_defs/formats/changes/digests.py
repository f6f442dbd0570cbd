"""What tells a change event that comes again from another with the same values, whatever fields are declared."""

import hashlib
import json
from contextlib import suppress
from typing import Any

import polars as pl

from flow_defs.spec.fields import SchemaField

# Without `sequence` and the envelope's own times, which differ when a connector starts again.
_PLACE = ("name", "db", "schema", "table", "ts_ms", "lsn", "file", "pos", "row", "commit_lsn", "change_lsn")
_OF_SOURCE = {f"in_{name}": f"source.{name}" for name in (*_PLACE, "event_serial_no")}
_SENT = {f"sent_{unit}": f"ts_{unit}" for unit in ("ms", "us", "ns")}
DIGESTED_FIELDS = {name: SchemaField(type="json", path=path) for name, path in (_OF_SOURCE | _SENT).items()}

_decode = json.JSONDecoder(parse_float=str, parse_int=str).decode
_encode = json.JSONEncoder(sort_keys=True).encode


def event_digests(events: pl.DataFrame, keys: pl.Series) -> pl.Series:
    """`events` has `op`, `before`, `after` and the DIGESTED_FIELDS, as JSON."""
    # A snapshot's rows share one position, and a table without a key may have equal ones.
    may_have_twins = (pl.col("op") == "r") & pl.lit(keys).is_null()
    parts = [*map(pl.col, ("op", *_OF_SOURCE)), *(pl.when(may_have_twins).then(name) for name in _SENT)]
    place = pl.concat_str([part.fill_null("null") for part in parts], separator=",")
    rows = events.select(place, "before", "after", key=keys).iter_rows()
    return pl.Series([_digest(*row) for row in rows], dtype=pl.String)


def _digest(place: str, *texts: str | None) -> str:
    """Of the values, since a tool that passes an event on may write its JSON in another way."""
    before, after, key = map(_values, texts)
    row = after or before or {}
    # A file may have the event without its key, so only what the row lacks of that counts.
    beside_the_row = {name: value for name, value in key.items() if row.get(name) != value}
    return hashlib.blake2b(_encode([place, before, after, beside_the_row]).encode(), digest_size=16).hexdigest()


def _values(text: str | None) -> dict[str, Any]:
    if text is None or text == "null":
        return {}
    with suppress(ValueError, RecursionError):
        if isinstance(values := _decode(text), dict):
            return values
    return {"": text}
