"""What runtime parameters and their pipeline must agree on."""

import ast
from pathlib import Path

from flow_defs.spec.destination_rules import check_destination
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.places import DEFAULT_ARCHIVE, lies_in, resolved
from flow_defs.spec.runtime import Runtime
from flow_defs.spec.settings import Settings
from flow_defs.spec.settings_rules import Findings
from flow_defs.spec.systems import FilesSystem

_FILE_METADATA = {"source_file", "source_line", "source_size", "source_modified"}
_TOPIC_METADATA = {"topic", "partition", "offset"}
_FOREIGN_METADATA = {
    "files": _TOPIC_METADATA,
    "topics": _FILE_METADATA,
    "table": _FILE_METADATA | _TOPIC_METADATA,
    "http": (_FILE_METADATA - {"source_line"}) | _TOPIC_METADATA,
}


def _in(section: str, names: str) -> list[str]:
    return [f"{section}.{name}" for name in names.split()]


_FOR_FILES_ONLY = [
    "after",
    "batch.max_files",
    *_in("files", "select status min_size max_size modified_after modified_before"),
    *_in("files", "sync include_failed settle_seconds skip_identical"),
]
_UNUSED = {
    "files": ["batch.idle_seconds"],
    "table": [
        *_FOR_FILES_ONLY,
        "csv",
        "serialization",
        *_in("content", "encoding compression extra_columns"),
        *_in("batch", "idle_seconds max_records"),
    ],
    "topics": [
        *_FOR_FILES_ONLY,
        *_in("csv", "skip_rows skip_after_header skip_footer multiline totals_row"),
        *_in("serialization", "sheet reader record_path"),
        "content.compression",
    ],
    "http": [
        *_FOR_FILES_ONLY,
        "files",
        *_in("reprocess", "reset existing_data"),
        *_in("batch", "idle_seconds max_records"),
    ],
}
_SOURCE_WORDS = {"files": "files", "table": "table rows", "topics": "topics", "http": "requests"}


def unused_parameters(pipeline: Pipeline) -> list[str]:
    """Sections and `section.field`s that mean nothing for this kind of source."""
    return _UNUSED[pipeline.source.kind]


def check(runtime: Runtime, pipeline: Pipeline, settings: Settings, root: Path) -> Findings:
    kind = pipeline.source.kind
    unused = unused_parameters(pipeline)
    for section, values in runtime.model_dump(exclude_defaults=True).items():
        for name in values:
            if section in unused or f"{section}.{name}" in unused:
                yield (section, name), f"this has no meaning for a source of {_SOURCE_WORDS[kind]}"
    for name in sorted(set(runtime.metadata.columns) & _FOREIGN_METADATA[kind]):
        yield ("metadata", "columns"), f"a source of {_SOURCE_WORDS[kind]} has no {name}"
    if kind == "topics" and runtime.serialization.format not in (None, "json", "jsonl", "csv"):
        yield ("serialization", "format"), "a message is json or csv"
    if runtime.serialization.reader and (missing := missing_function(runtime.serialization.reader, root)):
        yield ("serialization", "reader"), missing
    if pipeline.source.complete.patterns and runtime.serialization.reader:
        yield (
            ("serialization", "reader"),
            "`source.complete` does not see a reader's lines; raise BadFile there instead",
        )
    yield from _check_selection(runtime, pipeline)
    yield from _check_after(runtime, pipeline, settings, root)
    yield from _check_routes(runtime, pipeline, settings)


def _check_selection(runtime: Runtime, pipeline: Pipeline) -> Findings:
    if pipeline.overwrites or pipeline.source.read == "full":
        for name in ("max_files", "max_records"):
            if getattr(runtime.batch, name) is not None:
                reason = (
                    "an overwrite cannot work from part of its input"
                    if pipeline.overwrites
                    else "`read: full` takes all"
                )
                yield ("batch", name), reason
    if pipeline.overwrites and pipeline.source.read == "full":
        for name in runtime.files.filters:
            yield ("files", name), "an overwrite with `read: full` cannot work from part of its files"
    if runtime.files.on_change == "replace":
        if pipeline.source.kind != "files":
            yield ("files", "on_change"), "replace is for files"
        elif "source_file" not in runtime.metadata.columns:
            yield ("files", "on_change"), "replace finds a file's rows by `metadata.columns: [source_file]`; add that"
    if runtime.files.on_change == "skip" and pipeline.overwrites and pipeline.source.read == "full":
        yield ("files", "on_change"), "an overwrite with `read: full` cannot skip any of its files"


def _check_after(runtime: Runtime, pipeline: Pipeline, settings: Settings, root: Path) -> Findings:
    after = runtime.after
    system = settings.systems.get(pipeline.source.system or "")
    if after.archive_url and "://" in after.archive_url and not after.archive_url.startswith(("s3://", "file://")):
        yield ("after", "archive_url"), "give a folder or s3://bucket/prefix"
    if after.action != "keep" and not after.external and pipeline.source.read == "full":
        yield ("after", "action"), f"`read: full` needs its files on every run, so it cannot {after.action} them"
    is_on_s3 = isinstance(system, FilesSystem) and system.url.startswith("s3://")
    if is_on_s3 and after.action == "archive" and not after.external and after.archive_url is None:
        yield ("after", "action"), "archiving from S3 needs `archive_url`"
    elif isinstance(system, FilesSystem) and after.action == "archive" and not after.external:
        archive, source = resolved(after.archive_url or DEFAULT_ARCHIVE, root), resolved(system.url, root)
        # Any other archive inside the system is left out of its listing.
        if lies_in(archive, source) and lies_in(f"{source}/{(pipeline.source.path or '').removeprefix('./')}", archive):
            yield ("after", "archive_url"), "the pipeline reads from there, so it would load its own archive again"


def _check_routes(runtime: Runtime, pipeline: Pipeline, settings: Settings) -> Findings:
    routes = runtime.errors.to
    if "origin" in routes and pipeline.source.kind != "http":
        yield ("errors", "to"), "origin answers a request, so it needs `source: {http: true}`"
    if "discard" in routes and len(routes) > 1:
        yield ("errors", "to"), "discard keeps nothing, so it stands alone"
    for destination in runtime.errors.destinations:
        for message in check_destination(destination, settings):
            yield ("errors", "to"), message
        if destination.system == pipeline.source.system and destination.topic in pipeline.source.topics:
            yield ("errors", "to"), "the pipeline would read its own error records; choose another topic"


def missing_function(reference: str, root: Path) -> str | None:
    """Looks without importing: the file's imports may exist only in the pipeline's own environment."""
    file, _, function = reference.rpartition(":")
    try:
        tree = ast.parse((root / file).read_bytes())
    except OSError:
        return f"the project has no file {file}"
    except (SyntaxError, ValueError) as error:
        return f"{file} line {getattr(error, 'lineno', 1)} is not valid Python"
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == function:
            return None
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == function:
            return None
        if isinstance(node, ast.alias) and (node.asname or node.name) in (function, "*"):
            return None
    return f"{file} has no function {function}"
