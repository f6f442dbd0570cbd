"""The built-in formats. Their settings are `csv`, `serialization.sheet` and `serialization.record_path`."""

from flow_defs.plugins import FormatPlugin

_READERS = "flow_defs.formats.readers"
_MESSAGES = "flow_defs.formats.messages"

# Delimited text goes by many names (.tsv, .txt, .dat), so it also takes every extension that no other format claims.
CSV = FormatPlugin(
    implementation=f"{_READERS}:read_csv",
    extensions=("csv",),
    checks_control_lines=True,
    message_parser=f"{_MESSAGES}:parse_csv_messages",
)
JSON_LINES = FormatPlugin(
    implementation=f"{_READERS}:read_jsonl",
    extensions=("jsonl", "ndjson"),
    checks_control_lines=True,
    message_parser=f"{_MESSAGES}:parse_json_messages",
)
JSON = FormatPlugin(
    implementation=f"{_READERS}:read_json_document",
    extensions=("json",),
    message_parser=f"{_MESSAGES}:parse_json_messages",
)
# A message comes in a schema registry's frame, and is JSON by the time that it is parsed.
AVRO = FormatPlugin(
    implementation=f"{_READERS}:read_avro",
    extensions=("avro",),
    message_parser=f"{_MESSAGES}:parse_json_messages",
)
PARQUET = FormatPlugin(implementation=f"{_READERS}:read_parquet_file", extensions=("parquet", "pq"))
XLSX = FormatPlugin(implementation=f"{_READERS}:read_excel", extensions=("xlsx", "xlsm"), checks_control_lines=True)
XLS = FormatPlugin(implementation=f"{_READERS}:read_excel", extensions=("xls",), checks_control_lines=True)
FIXED = FormatPlugin(implementation="flow_defs.formats.fixed:READER", checks_control_lines=True)
