"""From an expression's result to a column's type, without changing a value."""

import polars as pl

from flow_defs.records.batch import NO_FAULTS
from flow_defs.records.dtypes import polars_type
from flow_defs.spec.column_types import kind_of
from flow_defs.transform.conversion.convert import convert_text
from flow_defs.transform.expressions import Evaluator, Value, with_json

_NUMBERS = ("BIGINT", "UBIGINT", "FLOAT", "DOUBLE", "DECIMAL")
_SOURCES = {
    "int": _NUMBERS,
    "float": _NUMBERS,
    "decimal": _NUMBERS,
    "bool": ("BOOLEAN",),
    # Date arithmetic gives a TIMESTAMP. One that is not at midnight is a bad record.
    "date": ("DATE", "TIMESTAMP"),
    "timestamp": ("DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"),
}


def can_hold(column_type: str, duckdb_type: str) -> bool:
    """Whether a column of one type can take a result of the other at all. Each value is still checked."""
    suitable = _SOURCES.get(kind_of(column_type))
    return suitable is None or duckdb_type == "JSON" or duckdb_type.partition("(")[0] in suitable


def cast_exactly(evaluator: Evaluator, value: Value, name: str, column_type: str) -> tuple[pl.Series, pl.DataFrame]:
    """The column, and faults for the values that it cannot hold."""
    series = value.series.alias(name)
    wanted = polars_type(column_type)
    if series.null_count() == len(series):
        return pl.repeat(None, len(series), dtype=wanted, eager=True).alias(name), NO_FAULTS
    if series.dtype == wanted and (value.json_type == "JSON") == (column_type == "json"):
        return series, NO_FAULTS
    if series.dtype == pl.Date and column_type == "timestamp":
        return series.cast(wanted), NO_FAULTS
    if series.dtype != pl.String or value.json_type:
        if value.json_type == "JSON":
            text = "CASE WHEN ltrim(v::VARCHAR) LIKE '\"%' THEN v->>'$' ELSE nullif(v::VARCHAR, 'null') END"
        else:
            text = "to_json(v)" if series.dtype.is_nested() or column_type == "json" else "v"
        json_types = {"v": value.json_type} if value.json_type else {}
        source = with_json(evaluator.sql.register(series.to_frame("v"), "chunk"), ["v"], json_types)
        series = evaluator.sql.frame(f"SELECT ({text})::VARCHAR FROM {source}").to_series().alias(name)
    return convert_text(series, column_type)
