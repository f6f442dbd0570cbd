"""Applies `min`, `max`, `pattern` and `values`."""

from functools import lru_cache

import polars as pl

from flow_defs.problems import UsageError, some
from flow_defs.records.batch import faults_where
from flow_defs.spec.fields import SchemaField
from flow_defs.transform.conversion.columns import Cleanup, Column, iso, read_columns, value_format_of
from flow_defs.transform.conversion.outcome import TEXT


@lru_cache(maxsize=1024)
def typed_setting(texts: tuple[str, ...], field: SchemaField) -> pl.Series:
    """A setting's values in the field's type. They are written the ISO way, or else as the field's own are."""
    value_format = value_format_of(field)
    text = pl.Series(texts, dtype=pl.String)
    columns = [Column(text, iso(value_format)), Column(text, value_format)]
    if field.decimal_mark == ",":
        # Or 1,250 would be a thousand and more.
        columns[0] = Column(text.set(text.str.contains(",", literal=True), None), iso(value_format))
    by_iso, by_field = read_columns(columns, Cleanup(trim=False, null_values=(), by_hand=False))
    values = by_iso.values.fill_null(by_field.values)
    if values.has_nulls():
        raise UsageError(f"'{texts[values.is_null().arg_true()[0]]}' is not a value of the type {field.type}")
    return values


def whole_match(pattern: str) -> str:
    return f"^(?:{pattern})$"


def violations(values: pl.Series, text: pl.Series, field: SchemaField, cleanup: Cleanup) -> list[pl.DataFrame]:
    broken = []
    if field.min is not None:
        below = values < typed_setting((field.min,), field)
        below = below | values.is_nan() if field.type == "float" else below
        broken.append((below, "below_min", f"the value is less than the field's `min`, {field.min}."))
    if field.max is not None:
        above = values > typed_setting((field.max,), field)
        broken.append((above, "above_max", f"the value is greater than the field's `max`, {field.max}."))
    if field.pattern is not None:
        fits = text.to_frame("text").select(cleanup.apply(TEXT).str.contains(whole_match(field.pattern))).to_series()
        broken.append(
            (~fits & values.is_not_null(), "pattern_mismatch", "the value does not match the field's `pattern`.")
        )
    if field.values is not None:
        listed = values.is_in(typed_setting(field.values, field).implode())
        broken.append(
            (~listed, "not_allowed", f"the value is not among the field's `values`: {some(field.values, 10)}.")
        )
    return [faults_where(bad, values.name, code, message) for bad, code, message in broken if bad.any()]
