"""Splits a CSV file into text columns, a piece at a time, with one of three libraries."""

import sys

source, library = sys.argv[1:]
if library == "Polars":
    import polars as pl

    pieces = pl.scan_csv(source, infer_schema=False).collect_batches()
elif library == "Arrow":
    import pyarrow as pa
    from pyarrow import csv

    as_text = csv.ConvertOptions(column_types=dict.fromkeys(csv.open_csv(source).schema.names, pa.string()))
    pieces = csv.open_csv(source, convert_options=as_text)
else:
    import duckdb

    pieces = duckdb.read_csv(source, all_varchar=True).to_arrow_reader(200_000)
print(sum(map(len, pieces)))
