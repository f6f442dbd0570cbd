"""The product's types, as Polars and DuckDB spell them."""

import polars as pl

from flow_defs.spec.column_types import decimal_digits, kind_of

_POLARS: dict[str, pl.DataType] = {
    "string": pl.String(),
    "int": pl.Int64(),
    "float": pl.Float64(),
    "bool": pl.Boolean(),
    "date": pl.Date(),
    "timestamp": pl.Datetime("us", "UTC"),
    "json": pl.String(),
}
_DUCKDB = {
    "string": "VARCHAR",
    "int": "BIGINT",
    "float": "DOUBLE",
    "bool": "BOOLEAN",
    "date": "DATE",
    "timestamp": "TIMESTAMP WITH TIME ZONE",
    "json": "JSON",
}


def polars_type(column_type: str) -> pl.DataType:
    if kind_of(column_type) == "decimal":
        return pl.Decimal(*decimal_digits(column_type))
    return _POLARS[column_type]


def duckdb_type(column_type: str) -> str:
    return _DUCKDB.get(column_type, column_type.upper())


def stored_type(column_type: str) -> str:
    """The DuckDB type of the column in Parquet, where JSON is text."""
    return duckdb_type("string" if column_type == "json" else column_type)
