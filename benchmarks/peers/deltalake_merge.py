"""deltalake's own merge of a CSV file, by `id`."""

import sys

import pyarrow as pa
from deltalake import DeltaTable
from pyarrow import csv

table = DeltaTable(sys.argv[2])
rows = csv.read_csv(sys.argv[1], convert_options=csv.ConvertOptions(column_types=pa.schema(table.schema().to_arrow())))
table.merge(rows, "s.id = t.id", "s", "t").when_matched_update_all().when_not_matched_insert_all().execute()
