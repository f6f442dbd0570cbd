"""Text to typed values."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from flow_defs.records.batch import FAULT_SCHEMA, TextBatch
from flow_defs.records.dtypes import polars_type
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.runtime import Content


@dataclass(frozen=True)
class Converted:
    values: pl.DataFrame
    faults: pl.DataFrame


def convert(batch: TextBatch, fields: Mapping[str, SchemaField], content: Content) -> Converted:
    columns, faults = [], [FAULT_SCHEMA.to_frame()]
    for name, field in fields.items():
        text = batch.values.get_column(name, default=pl.Series(name, [None] * batch.places.height, pl.String))
        text = text.str.strip_chars().replace(list(content.null_values), None)
        values, found = convert_text(text, field.type)
        columns.append(values)
        faults.append(found)
        if field.required:
            faults.append(_faults(text.is_null(), name, "required", "a value is required."))
    return Converted(pl.DataFrame(columns), pl.concat(faults).sort("row", maintain_order=True))


def convert_text(text: pl.Series, column_type: str) -> tuple[pl.Series, pl.DataFrame]:
    if column_type == "bool":
        values = text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
    elif column_type == "timestamp":
        values = text.str.to_datetime("%+", time_unit="us", time_zone="UTC", strict=False)
    elif column_type == "date":
        values = text.str.to_date("%Y-%m-%d", strict=False)
    else:
        values = text.cast(polars_type(column_type), strict=False)
    return values, _faults(values.is_null() & text.is_not_null(), text.name, "invalid", f"not a {column_type}.")


def _faults(bad: pl.Series, name: str, code: str, message: str) -> pl.DataFrame:
    rows = bad.arg_true().to_frame("row")
    return rows.with_columns(field=pl.lit(name), code=pl.lit(code), message=pl.lit(message))
