"""Guarded conversion to Parquet, with no ledger, hash or error records: the floor."""

import sys

import polars as pl

source, out = sys.argv[1:]
born = pl.col("birth_date")
pl.scan_csv(source, infer_schema=False).with_columns(
    pl.col("id").cast(pl.Int64, strict=False),
    pl.when(born.str.len_bytes() == 10).then(born.str.to_date("%Y-%m-%d", strict=False)),
    pl.when(pl.col("balance").str.contains(r"^-?\d+(\.\d\d?)?$")).then(
        pl.col("balance").cast(pl.Decimal(12, 2), strict=False)
    ),
    pl.col("active") == "true",
    pl.col("updated_at").str.to_datetime("%Y-%m-%dT%H:%M:%SZ", time_zone="UTC", strict=False),
).drop_nulls().sink_parquet(f"{out}/patient.parquet", compression="snappy")
