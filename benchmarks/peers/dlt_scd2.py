"""dlt's scd2 into DuckDB, which prints the number of versions. Its quick `arrow` path needs a hash of each row."""

import sys
from pathlib import Path

import dlt
import duckdb
from dlt.sources.filesystem import filesystem, read_csv, read_csv_duckdb
from dlt.sources.helpers.transform import add_row_hash_to_table

source, out, path = sys.argv[1:]
files = filesystem(str(Path(source).parent), file_glob=Path(source).name)
scd2 = {"disposition": "merge", "strategy": "scd2"}
if path == "arrow":
    rows = (files | read_csv_duckdb(use_pyarrow=True, chunk_size=500_000)).with_name("member")
    rows.add_map(add_row_hash_to_table("row_hash"))
    scd2["row_version_column_name"] = "row_hash"
else:
    rows = (files | read_csv(dtype={"zip": str})).with_name("member")
destination = dlt.destinations.duckdb(f"{out}/members.duckdb")
pipeline = dlt.pipeline("bench", f"{out}/state", destination=destination, dataset_name="data")
pipeline.run(rows, write_disposition=scd2)
with duckdb.connect(f"{out}/members.duckdb") as database:
    print(database.sql("SELECT count(*) FROM data.member").fetchall()[0][0])
