"""What tells a change event that comes again from another with the same values, whatever fields are declared."""

import hashlib

import polars as pl

from flow_defs.spec.fields import SchemaField

# Without `sequence` and the envelope's own times, which differ when a connector starts again.
_PLACE = ("name", "db", "schema", "table", "ts_ms", "lsn", "file", "pos", "row", "commit_lsn", "change_lsn")
_OF_SOURCE = {f"in_{name}": f"source.{name}" for name in (*_PLACE, "event_serial_no")}
_SENT = {f"sent_{unit}": f"ts_{unit}" for unit in ("ms", "us", "ns")}
DIGESTED_FIELDS = {name: SchemaField(type="json", path=path) for name, path in (_OF_SOURCE | _SENT).items()}
_STRING_OR_SPACE = r'("(?:[^"\\]|\\.)*")|\s+'


def event_digests(events: pl.DataFrame, keys: pl.Series) -> pl.Series:
    """`events` has `op`, `before`, `after` and the DIGESTED_FIELDS, as JSON."""
    key = pl.lit(keys)
    # A snapshot's rows share one position, and a table without a key may have equal ones.
    may_have_twins = (pl.col("op") == "r") & key.is_null()
    parts = [
        *map(pl.col, ("op", "before", "after", *_OF_SOURCE)),
        *(pl.when(may_have_twins).then(name).alias(name) for name in _SENT),
        pl.when(pl.col("row") == "{}").then(key),
    ]
    texts = events.select(pl.concat_str([part.fill_null("null") for part in parts], separator=",")).to_series()
    # An export of error records writes the same JSON with other spaces.
    spaced = texts.str.contains(r'":\s|\n').arg_true()
    texts = texts.scatter(spaced, texts.gather(spaced).str.replace_all(_STRING_OR_SPACE, "$1"))
    return pl.Series(
        [hashlib.blake2b(text, digest_size=16).hexdigest() for text in texts.cast(pl.Binary)], dtype=pl.String
    )
