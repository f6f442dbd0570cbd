"""dlt's scd2 into DuckDB, on its Arrow path. That needs each row's hash, from dlt's helper or from DuckDB."""

import sys

import dlt
import duckdb
from dlt.sources.helpers.transform import add_row_hash_to_table

file, out, hashed_by = sys.argv[1:]


@dlt.resource(write_disposition={"disposition": "merge", "strategy": "scd2", "row_version_column_name": "row_hash"})
def member():
    columns = "*, hash(t)::VARCHAR AS row_hash" if hashed_by == "DuckDB" else "*"
    yield from duckdb.execute(f"SELECT {columns} FROM read_csv(?) t", [file]).to_arrow_reader(500_000)


rows = member() if hashed_by == "DuckDB" else member().add_map(add_row_hash_to_table("row_hash"))
destination = dlt.destinations.duckdb(f"{out}/members.duckdb")
dlt.pipeline("bench", f"{out}/state", destination=destination, dataset_name="data").run(rows)
with duckdb.connect(f"{out}/members.duckdb") as database:
    print(database.sql("SELECT count(*) FROM data.member").fetchall()[0][0])
