"""What runtime parameters and their pipeline must agree on."""

import ast
from itertools import combinations
from pathlib import Path

from flow_defs import plugins
from flow_defs.plugins import PluginError
from flow_defs.problems import some
from flow_defs.spec.builtin_sources import FilesConfig
from flow_defs.spec.destination_rules import check_destination
from flow_defs.spec.envelope import runtime_mistakes
from flow_defs.spec.model import Mistakes
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.places import DEFAULT_ARCHIVE, example_urls, is_shared, lies_in, resolved, scheme_of, store_plugin
from flow_defs.spec.runtime import After, Runtime, Serialization
from flow_defs.spec.settings import Settings
from flow_defs.spec.systems import FilesSystem
from flow_defs.spec.targets import deletes_rows_of_others
from flow_defs.spec.validation import mistakes_in

# These hold for every source. A plugin's `parameters` names the others that it honours.
_COMMON_PARAMETERS = (
    *("chunking", "errors", "metadata", "reprocess.replay", "content.trim", "content.null_values"),
    *("batch.max_records_per_second", "batch.max_runners"),
)
_COMMON_METADATA = ("ingested_at", "run_id")


def is_used(pipeline: Pipeline, section: str, name: str) -> bool:
    """Whether a parameter means anything for this pipeline's source."""
    parameter = f"{section}.{name}"
    if parameter == "files.days":
        return pipeline.partitions is not None
    return section in _COMMON_PARAMETERS or parameter in _COMMON_PARAMETERS or pipeline.source.plugin.honours(parameter)


def check(runtime: Runtime, pipeline: Pipeline, settings: Settings, root: Path) -> Mistakes:
    plugin = pipeline.source.plugin
    for section, values in runtime.model_dump(exclude_defaults=True).items():
        for name in values:
            if not is_used(pipeline, section, name):
                lacks = "without `partitions`" if name == "days" else f"for a source of {plugin.noun}"
                yield (section, name), f"this has no meaning {lacks}"
    for name in sorted(set(runtime.metadata.columns) - {*_COMMON_METADATA, *plugin.metadata_columns}):
        yield ("metadata", "columns"), f"a source of {plugin.noun} has no {name}"
    has_snapshots = any(output.takes_snapshots for output in pipeline.outputs)
    if "max_deleted_percent" in runtime.errors.model_dump(exclude_defaults=True) and not has_snapshots:
        yield ("errors", "max_deleted_percent"), "this guards only an output with `mode: snapshot` and no `explode`"
    for name in pipeline.target_names if runtime.reprocess.existing_data == "delete" else ():
        if name in settings.targets and settings.targets[name].is_shared:
            yield ("reprocess", "existing_data"), f"this {deletes_rows_of_others(name)}"
    yield from _check_format(runtime.serialization, pipeline)
    yield from runtime_mistakes(runtime) if pipeline.source.envelope else ()
    yield from _check_positions(runtime, pipeline)
    yield from _check_reader(runtime.serialization, pipeline, root)
    yield from _check_limits(runtime, pipeline)
    yield from _check_on_change(runtime, pipeline)
    yield from _check_after(runtime.after, pipeline)
    yield from _check_archive(runtime.after, pipeline, settings, root)
    yield from _check_routes(runtime, pipeline, settings)


def _check_format(serialization: Serialization, pipeline: Pipeline) -> Mistakes:
    if serialization.format is None:
        if serialization.options:
            yield ("serialization", "options"), "name the `format` that these options are for"
        return
    try:
        plugin = plugins.formats[serialization.format]
    except PluginError as error:
        yield ("serialization", "format"), str(error)
        return
    if pipeline.source.plugin.trigger == "stream" and plugin.message_parser is None:
        yield ("serialization", "format"), f"a message is json, csv or avro, not {serialization.format}"
    if plugin.config:
        for key, message in mistakes_in(plugin.config, serialization.options):
            yield ("serialization", "options", *key), message
    elif serialization.options:
        yield ("serialization", "options"), f"the format {serialization.format} takes no options"


def _check_positions(runtime: Runtime, pipeline: Pipeline) -> Mistakes:
    key, name = ("serialization", "format"), runtime.serialization.format
    spans = sorted((field.at[0], -field.at[1], name) for name, field in pipeline.source.fields.items() if field.at)
    if not (name == "fixed" and runtime.serialization.reader is None):
        if spans:
            yield key, f"{spans[0][2]} has `at`, which is for fixed-width files: set this to fixed"
        return
    if lacking := [name for name, field in pipeline.source.fields.items() if not field.at or field.path]:
        yield key, f"in a fixed-width file each field has `at` and no `path`, unlike {some(lacking)}"
    # One field may lie within another, as a year does in a date.
    for (_, end, first), (start, other_end, second) in combinations(spans, 2):
        if start <= -end < -other_end:
            yield key, f"the `at` of {first} and {second} overlap. LAST is the last character of a field itself"
    for setting in runtime.csv.model_dump(exclude_defaults=True).keys() - {"skip_rows"}:
        yield ("csv", setting), "of `csv`, a fixed-width file has only skip_rows; for a last line, see complete.trailer"


def _check_reader(serialization: Serialization, pipeline: Pipeline, root: Path) -> Mistakes:
    if serialization.reader is None:
        return
    key = ("serialization", "reader")
    if missing := missing_function(serialization.reader, root):
        yield key, missing
    if pipeline.source.complete.patterns:
        yield key, "`source.complete` does not see a reader's lines; raise BadFile there instead"
    if serialization.options:
        yield key, "a reader takes no `options`"


def _check_limits(runtime: Runtime, pipeline: Pipeline) -> Mistakes:
    reads_all = pipeline.source.read == "full"
    for name in ("max_files", "max_records"):
        if getattr(runtime.batch, name) is None:
            continue
        if pipeline.needs_all_its_input:
            yield ("batch", name), "an overwrite cannot work from part of its input"
        elif reads_all:
            yield ("batch", name), "`read: full` takes all"
    if pipeline.overwrites and reads_all:
        for name in runtime.files.filters:
            yield ("files", name), "an overwrite with `read: full` cannot work from part of its files"


def _check_on_change(runtime: Runtime, pipeline: Pipeline) -> Mistakes:
    key, on_change = ("files", "on_change"), runtime.files.on_change
    if on_change == "replace" and not pipeline.source.plugin.lists_files:
        yield key, "replace is for files"
    elif on_change == "replace" and "source_file" not in runtime.metadata.columns:
        yield key, "replace finds a file's rows by `metadata.columns: [source_file]`; add that"
    if on_change == "skip" and pipeline.overwrites and pipeline.source.read == "full":
        yield key, "an overwrite with `read: full` cannot skip any of its files"


def _check_after(after: After, pipeline: Pipeline) -> Mistakes:
    if after.archive_url and store_plugin(after.archive_url) is None:
        yield ("after", "archive_url"), f"give {example_urls()}"
    if after.action != "keep" and not after.external and pipeline.source.read == "full":
        yield ("after", "action"), f"`read: full` needs its files on every run, so it cannot {after.action} them"


def _check_archive(after: After, pipeline: Pipeline, settings: Settings, root: Path) -> Mistakes:
    source, system = pipeline.source, settings.systems.get(pipeline.source.system or "")
    if after.action != "archive" or after.external:
        return
    if not (isinstance(source, FilesConfig) and isinstance(system, FilesSystem)):
        return
    if is_shared(system.url) and after.archive_url is None:
        yield ("after", "action"), f"archiving from {scheme_of(system.url).upper()} needs `archive_url`"
        return
    store = store_plugin(after.archive_url or DEFAULT_ARCHIVE)
    if store and not store.has_roaming_login and settings.login_for(after.archive_url or "", system) is None:
        yield ("after", "archive_url"), "no system has this user, host and port; add one to flow.yaml, with its keys"
    archive, inbox = resolved(after.archive_url or DEFAULT_ARCHIVE, root), resolved(system.url, root)
    # Any other archive inside the system is left out of its listing.
    if lies_in(archive, inbox) and any(lies_in(f"{inbox}/{path}", archive) for path in source.path):
        yield ("after", "archive_url"), "the pipeline reads from there, so it would load its own archive again"


def _check_routes(runtime: Runtime, pipeline: Pipeline, settings: Settings) -> Mistakes:
    routes = runtime.errors.to
    if "origin" in routes and pipeline.source.plugin.trigger != "request":
        yield ("errors", "to"), "origin answers a request, so it needs `source: {http: true}`"
    if "discard" in routes and len(routes) > 1:
        yield ("errors", "to"), "discard keeps nothing, so it stands alone"
    for destination in runtime.errors.destinations:
        for message in check_destination(destination, settings):
            yield ("errors", "to"), message
        if destination.system == pipeline.source.system and destination.topic in pipeline.source.topic_names:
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
