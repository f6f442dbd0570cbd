"""Text to typed values, by the schema alone. A value is read exactly or not at all."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from flow_defs.records.batch import FAULT_SCHEMA, TextBatch, faults_where
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.runtime import Content
from flow_defs.transform.conversion.columns import Column, Tidying, read_columns, spelling_of
from flow_defs.transform.conversion.constraints import violations
from flow_defs.transform.conversion.outcome import Spelling


@dataclass(frozen=True)
class Converted:
    # A bad value is null.
    values: pl.DataFrame
    # FAULT_SCHEMA: one row for each bad value, by row and then in the schema's order.
    faults: pl.DataFrame


def convert(batch: TextBatch, fields: Mapping[str, SchemaField], content: Content) -> Converted:
    tidying = Tidying(content.trim, content.null_values)
    given = batch.values.to_dict()
    nothing = pl.Series(dtype=pl.String).clear(0 if given.keys() >= fields.keys() else batch.places.height)
    columns = [
        Column(given.get(name, nothing).alias(name), spelling_of(field, batch.semicolons), batch.native.get(name))
        for name, field in fields.items()
    ]
    typed, found = [], []
    for column, (values, faults) in zip(columns, read_columns(columns, tidying), strict=True):
        name, field = column.text.name, fields[column.text.name]
        if batch.unreadable.height:
            faults = [batch.unreadable.filter(pl.col("field") == name), *faults]
        # An optional column that is not there has no value to require.
        if field.required and values.has_nulls() and (name in given or not field.optional):
            lacking = values.is_null() & ~batch.absent[name] if name in batch.absent else values.is_null()
            faults.append(faults_where(lacking, name, "required", "a value is `required`, but there is none."))
        faults += violations(values, column.text, field, tidying)
        if faults := [frame for frame in faults if frame.height]:
            first = faults[0] if len(faults) == 1 else pl.concat(faults).unique("row", keep="first")
            if values.gather(first["row"]).count():
                values = values.clone().scatter(first["row"].sort(), None)
            found.append(first)
        typed.append(values)
    return Converted(pl.DataFrame(typed), _in_order(found))


def convert_text(text: pl.Series, column_type: str) -> tuple[pl.Series, pl.DataFrame]:
    """Values and faults for what a program wrote: nothing is trimmed or taken for null, and the mark is a dot."""
    column = Column(text.cast(pl.String), Spelling(column_type, decimal_mark="."))
    [(values, faults)] = read_columns([column], Tidying(trim=False, null_values=(), by_hand=False))
    return values, _in_order(faults)


def _in_order(faults: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(faults).sort("row", maintain_order=True) if faults else FAULT_SCHEMA.to_frame()
