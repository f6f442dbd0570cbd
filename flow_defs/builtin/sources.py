"""The built-in sources."""

from flow_defs.plugins import SourcePlugin
from flow_defs.spec.builtin_sources import FilesConfig, HttpConfig, TableConfig, TopicsConfig

_RESETS = ("reprocess.reset", "reprocess.existing_data", "files.on_change")
_FILE_PARSING = ("csv", "serialization", "content")
_MESSAGE_PARSING = (
    *(f"csv.{name}" for name in ("delimiter", "quote", "escape", "escape_codes", "quoted_nulls", "ragged")),
    *("csv.header", "csv.header_override", "serialization.format", "serialization.options"),
    *("content.encoding", "content.extra_columns"),
)

FILES = SourcePlugin(
    implementation="flow_defs.sources.files.source:FileSource",
    config=FilesConfig,
    noun="files",
    system_type="files",
    is_always_polled=True,
    needs_refresh_runs=True,
    lists_files=True,
    has_whole_splits=True,
    can_read_in_full=True,
    parallelism="chunks",
    metadata_columns=("source_file", "source_line", "source_size", "source_modified"),
    parameters=(*_RESETS, *_FILE_PARSING, "files", "after", "batch.max_files", "batch.max_records"),
)
TABLE = SourcePlugin(
    implementation="flow_defs.sources.tables.source:TableSource",
    config=TableConfig,
    noun="table rows",
    can_read_in_full=True,
    has_typed_values=True,
    reports_extra_columns=False,
    parameters=_RESETS,
)
TOPICS = SourcePlugin(
    implementation="flow_defs.sources.topics.source:TopicSource",
    config=TopicsConfig,
    noun="topics",
    system_type="kafka",
    trigger="stream",
    is_always_polled=True,
    parallelism="splits",
    metadata_columns=("topic", "partition", "offset"),
    parameters=(*_RESETS, *_MESSAGE_PARSING, "batch.max_records", "batch.idle_seconds"),
)
HTTP = SourcePlugin(
    implementation="flow_defs.sources.requests:RequestSource",
    config=HttpConfig,
    noun="requests",
    trigger="request",
    has_whole_splits=True,
    metadata_columns=("source_line",),
    parameters=_FILE_PARSING,
)
