"""Text to typed values, by the schema alone. A value is read exactly or not at all."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from flow_defs.records.batch import FAULT_SCHEMA, TextBatch, faults_where
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.runtime import Content
from flow_defs.transform.conversion.columns import Cleanup, Column, read_columns, scaled, stripped, value_format_of
from flow_defs.transform.conversion.constraints import violations
from flow_defs.transform.conversion.outcome import ValueFormat


@dataclass(frozen=True)
class Converted:
    # A bad value is null.
    values: pl.DataFrame
    # FAULT_SCHEMA: one row for each bad value, by row and then in the schema's order.
    faults: pl.DataFrame
    # By field and convention: true where a written value shows it.
    conventions: dict[tuple[str, str], pl.Series]


def columns_of(batch: TextBatch, fields: Mapping[str, SchemaField], content: Content) -> tuple[list[Column], Cleanup]:
    cleanup = Cleanup(content.trim, tuple(word for word in content.null_values if word not in batch.settled_nulls))
    given = batch.values.to_dict()
    columns = []
    for name, field in fields.items():
        text = given[name] if name in given else pl.Series(name, dtype=pl.String).clear(batch.places.height)
        column = Column(text, value_format_of(field, batch.semicolons), batch.native.get(name), batch.is_of_one_split)
        columns.append(scaled(stripped(column, field.strip, cleanup), field.scale, cleanup))
    return columns, cleanup


def convert(batch: TextBatch, fields: Mapping[str, SchemaField], content: Content) -> Converted:
    columns, cleanup = columns_of(batch, fields, content)
    given = set(batch.values.columns)
    typed, found, conventions = [], [], {}
    for column, reading in zip(columns, read_columns(columns, cleanup), strict=True):
        name, field = column.text.name, fields[column.text.name]
        values, faults = reading.values, reading.faults
        for convention, shown in reading.conventions.items():
            conventions[name, convention] = shown if column.native is None else shown & ~column.native
        if batch.unreadable.height:
            faults = [batch.unreadable.filter(pl.col("field") == name), *faults]
        # An optional column that is not there has no value to require.
        if field.required and values.has_nulls() and (name in given or not field.optional):
            faults.append(_required_faults(values, name, batch))
        faults += violations(values, column.text, field, cleanup)
        first = _first_of_each_row(faults)
        if first is not None:
            if values.gather(first["row"]).count():
                values = values.clone().scatter(first["row"].sort(), None)
            found.append(first)
        typed.append(values)
    return Converted(pl.DataFrame(typed), _in_order(found), conventions)


def _required_faults(values: pl.Series, name: str, batch: TextBatch) -> pl.DataFrame:
    lacking = values.is_null()
    if name in batch.absent:
        lacking = lacking & ~batch.absent[name]
    return faults_where(lacking, name, "required", "a value is `required`, but there is none.")


def _first_of_each_row(faults: list[pl.DataFrame]) -> pl.DataFrame | None:
    """One fault for each row that has any; None if no row has."""
    faults = [frame for frame in faults if frame.height]
    if not faults:
        return None
    return faults[0] if len(faults) == 1 else pl.concat(faults).unique("row", keep="first")


def convert_text(text: pl.Series, column_type: str) -> tuple[pl.Series, pl.DataFrame]:
    """Values and faults for what a program wrote: nothing is trimmed or taken for null, and the mark is a dot."""
    column = Column(text.cast(pl.String), ValueFormat(column_type, decimal_mark="."))
    [reading] = read_columns([column], Cleanup(trim=False, null_values=(), by_hand=False))
    return reading.values, _in_order(reading.faults)


def _in_order(faults: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(faults).sort("row", maintain_order=True) if faults else FAULT_SCHEMA.to_frame()
