"""Change events in messages. A delete's key is read with it, since `before` may lack the key's columns."""

import polars as pl

from flow_defs.formats.changes.wrappers import with_key


def with_keys_of_deletes(messages: pl.DataFrame) -> pl.DataFrame:
    """From `key` and `value`, as bytes of JSON."""
    rows = (messages["value"].bin.contains(b'"d"') & messages["key"].is_not_null()).arg_true()
    joined = [with_key(value, key) for key, value in messages[rows].select("key", "value").iter_rows()]
    return messages.with_columns(messages["value"].clone().scatter(rows, pl.Series(joined, dtype=pl.Binary)))
