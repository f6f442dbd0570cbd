"""DuckDB to Parquet, with `store_rejects` for a reject file."""

import sys

import duckdb

source, out = sys.argv[1:]
types = {
    "id": "BIGINT",
    "zip": "VARCHAR",
    "birth_date": "DATE",
    "balance": "DECIMAL(12,2)",
    "active": "BOOLEAN",
    "updated_at": "TIMESTAMPTZ",
}
duckdb.sql(f"COPY (FROM read_csv('{source}', types = {types}, store_rejects = true)) TO '{out}/patient.parquet'")
duckdb.sql(f"COPY reject_errors TO '{out}/rejects.parquet'")
