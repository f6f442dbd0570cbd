"""Change events in messages. A delete's key is read with it, since `before` may lack the key's columns."""

import polars as pl

from flow_defs.formats.changes.wrappers import with_keys
from flow_defs.formats.messages import as_utf8


def may_delete(values: pl.Series) -> pl.Series:
    return values.bin.contains(b'"d"').fill_null(False)


def with_keys_of_deletes(messages: pl.DataFrame) -> pl.DataFrame:
    """From `key` and `value`, as bytes of JSON."""
    rows = (may_delete(messages["value"]) & messages["key"].is_not_null()).arg_true()
    values, keys = (as_utf8(messages[name].gather(rows)) for name in ("value", "key"))
    is_text = values.is_not_null() & keys.is_not_null()
    joined = with_keys(values.filter(is_text), keys.filter(is_text)).cast(pl.Binary)
    return messages.with_columns(messages["value"].clone().scatter(rows.filter(is_text), joined))
