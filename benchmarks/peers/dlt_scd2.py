"""dlt's scd2 into DuckDB, on its Arrow path, which needs a hash of each row. It prints the number of versions."""

import sys
from pathlib import Path

import dlt
import duckdb
from dlt.sources.filesystem import filesystem, read_csv_duckdb
from dlt.sources.helpers.transform import add_row_hash_to_table

source, out = sys.argv[1:]
rows = filesystem(str(Path(source).parent), file_glob=Path(source).name) | read_csv_duckdb(
    use_pyarrow=True, chunk_size=500_000
)
destination = dlt.destinations.duckdb(f"{out}/members.duckdb")
pipeline = dlt.pipeline("bench", f"{out}/state", destination=destination, dataset_name="data")
scd2 = {"disposition": "merge", "strategy": "scd2", "row_version_column_name": "row_hash"}
pipeline.run(rows.with_name("member").add_map(add_row_hash_to_table("row_hash")), write_disposition=scd2)
with duckdb.connect(f"{out}/members.duckdb") as database:
    print(database.sql("SELECT count(*) FROM data.member").fetchall()[0][0])
