"""Change events in messages. A delete's key is read with it, since `before` may lack the key's columns."""

from contextlib import suppress

import polars as pl

from flow_defs.formats.changes.wrappers import with_keys


def with_keys_of_deletes(messages: pl.DataFrame) -> pl.DataFrame:
    """From `key` and `value`, as bytes of JSON."""
    rows = (messages["value"].bin.contains(b'"d"') & messages["key"].is_not_null()).arg_true()
    values, keys = (_texts(messages[name].gather(rows)) for name in ("value", "key"))
    is_text = values.is_not_null() & keys.is_not_null()
    joined = with_keys(values.filter(is_text), keys.filter(is_text)).cast(pl.Binary)
    return messages.with_columns(messages["value"].clone().scatter(rows.filter(is_text), joined))


def _texts(parts: pl.Series) -> pl.Series:
    """Null for what is not UTF-8."""
    with suppress(pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError):
        return parts.cast(pl.String)
    texts = pl.Series([part.decode(errors="replace") for part in parts], dtype=pl.String)
    return texts.set(texts.cast(pl.Binary) != parts, None)
