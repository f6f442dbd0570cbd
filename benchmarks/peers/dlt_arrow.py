"""dlt's quickest path into Delta. It has no way to set a record aside, so it gets a clean file."""

import sys
from pathlib import Path

import dlt
from dlt.sources.filesystem import filesystem, read_csv_duckdb

source, out, disposition = sys.argv[1:]
rows = filesystem(str(Path(source).parent), file_glob=Path(source).name) | read_csv_duckdb(
    use_pyarrow=True, chunk_size=500_000
)
pipeline = dlt.pipeline("bench", f"{out}/state", destination=dlt.destinations.filesystem(out), dataset_name="data")
merge = {"write_disposition": {"disposition": "merge", "strategy": "upsert"}, "primary_key": "id"}
pipeline.run(rows.with_name("patient"), table_format="delta", **(merge if disposition == "merge" else {}))
