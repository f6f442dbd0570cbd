"""A target may have another key than its source. An event is then bad if it does not show which row it is about."""

from dataclasses import replace

import polars as pl

from flow_defs.formats.objects.parsing import ROW, extract
from flow_defs.formats.options import ReadOptions
from flow_defs.records.changes import DELETE

# In place of the columns that PostgreSQL leaves out of a delete, Debezium writes these.
_FILLERS = ('""', "0", "0.0", "false")


def unplaced_events(
    events: pl.DataFrame, tokens: pl.DataFrame, keys: pl.Series, options: ReadOptions
) -> dict[int, tuple[str, str]]:
    """By row. `events` has `op` and `before`, `tokens` the fields of each row, and `keys` some messages' keys."""
    fields = {name: field for name, field in options.fields.items() if name in options.key_fields}
    known_keys = keys.filter(keys.str.starts_with("{")).head(1)
    if len(known_keys) and fields:
        in_key = extract(known_keys, replace(options, fields=fields)).seen
        fields = {name: field for name, field in fields.items() if name not in in_key}
    if not fields:
        return {}
    is_update, is_delete = (events["op"].eq_missing(op) for op in ("u", DELETE))
    has_before = is_update & events["before"].str.starts_with("{").fill_null(False)
    rows = has_before.arg_true()
    before = extract(events["before"].gather(rows), replace(options, fields=fields)).tokens()
    rows = rows.gather(before[ROW])
    refused: dict[int, tuple[str, str]] = {}
    for name in fields:
        changed = rows.filter(before[name] != tokens[name].gather(rows))
        unknown = is_delete & tokens[name].is_in(_FILLERS if len(known_keys) else _FILLERS[:1])
        if len(known_keys):
            unknown |= is_update & ~has_before
        refused |= dict.fromkeys(changed, _fault(name, "this update changes it"))
        refused |= dict.fromkeys(unknown.arg_true(), _fault(name, "this event does not have its earlier value"))
    return refused


def _fault(field: str, reason: str) -> tuple[str, str]:
    return "other_key", (
        f"{field} is in the target's key but not in the source's, and {reason}. Give the target the source's key, "
        "or name this column in the connector's message.key.columns."
    )
