"""Change events in messages. A delete's key is read with it, since `before` may lack the key's columns."""

import polars as pl

from flow_defs.formats.changes.wrappers import with_keys
from flow_defs.formats.messages import as_utf8


def needs_key(values: pl.Series) -> pl.Series:
    """What may be a delete; and the first that may be an update, whose key shows which columns the source's has."""
    may_update = values.bin.contains(b'"u"').fill_null(False)
    return values.bin.contains(b'"d"').fill_null(False) | (may_update & may_update.is_first_distinct())


def with_keys_of_deletes(messages: pl.DataFrame) -> pl.DataFrame:
    """From `key` and `value`, as bytes of JSON."""
    rows = (needs_key(messages["value"]) & messages["key"].is_not_null()).arg_true()
    values, keys = (as_utf8(messages[name].gather(rows)) for name in ("value", "key"))
    is_text = values.is_not_null() & keys.is_not_null()
    joined = with_keys(values.filter(is_text), keys.filter(is_text)).cast(pl.Binary)
    return messages.with_columns(messages["value"].clone().scatter(rows.filter(is_text), joined))
