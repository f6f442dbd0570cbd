"""Adds a drafted pipeline and its target to a project, or changes nothing."""

import io
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from flow_defs.cli.drafting.existing_table import read_table
from flow_defs.cli.drafting.path_fields import with_fields
from flow_defs.cli.drafting.placing import SourceLocation, place_of, samples_of
from flow_defs.cli.drafting.schema import DraftSchema, Settings, draft_schema
from flow_defs.cli.drafting.trial import Line
from flow_defs.problems import DefinitionError, UsageError, some
from flow_defs.spec.document import Document
from flow_defs.spec.editing import editing, section
from flow_defs.spec.path_fields import field_types
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import PIPELINES_FOLDER, SETTINGS_FILE, Project, read_project
from flow_defs.spec.runtime import Runtime
from flow_defs.spec.validation import validate
from flow_defs.spec.variables import as_literal

_ANY_FILES = {"system": "any", "path": "*", "schema": {"any": "string"}}


@dataclass(frozen=True)
class PipelineDraft:
    pipeline: str
    file: str
    target: str
    system: str
    path: str
    columns: dict[str, str]
    undecided: list[str]
    skipped_lines: list[Line]


def add_draft(
    project: Project, name: str, sample: str, target: str, given: Settings, into: str | None = None
) -> PipelineDraft:
    file = f"{PIPELINES_FOLDER}/{name}.yaml"
    runtime = _check_call(project, name, target, file, given)
    table = None if into is None else read_table(project, into)
    place = place_of(sample, project, name)
    samples = samples_of(place, runtime)
    schema = draft_schema(place.store, samples.paths, given, table.field_types if table else None)
    notes = samples.notes + schema.notes
    if place.new_url:
        notes.insert(0, f"No system held the sample, so {place.system} was added for its folder: check its `url`.")
    columns = {field: settings["type"] for field, settings in schema.fields.items()}
    path = with_fields(samples.pattern, samples.matched, columns, widens=samples.is_one_file)
    if path_fields := field_types([path]):
        notes.append(f"The files' paths give {some(list(path_fields))}. A date there also orders the files.")
    columns |= path_fields
    definition: dict[str, Any] = {"kind": "dataset", "columns": columns}
    if table:
        definition, notes_on_table = table.target(target, columns)
        notes += notes_on_table
    draft = PipelineDraft(name, file, target, place.system, path, definition["columns"], notes, schema.skipped)
    text = _pipeline_text(draft, schema, "upsert" if "key" in definition else "append")
    _write(project.root, draft, place, definition, text)
    return draft


def _check_call(project: Project, name: str, target: str, file: str, given: Settings) -> Runtime:
    bare = {"name": name, "source": _ANY_FILES, "outputs": [{"target": target}], "runtime": given}
    pipeline, problems = validate(Pipeline, bare, Document("flow new"))
    if pipeline is None:
        raise DefinitionError(problems)
    if pipeline.runtime.serialization.reader:
        raise UsageError("A pipeline with its own serialization.reader cannot be drafted; write its schema by hand.")
    taken = [other.document.file for other in project.files if other.name.casefold() == name.casefold()]
    if taken or (project.root / file).exists():
        raise UsageError(f"{(taken or [file])[0]} already exists, and nothing is overwritten. Choose another name.")
    if target.casefold() in map(str.casefold, project.settings.targets):
        raise UsageError(f"The target {target} already exists, and nothing is overwritten. Name another with --target.")
    return pipeline.runtime


def _write(root: Path, draft: PipelineDraft, place: SourceLocation, target: dict[str, Any], text: str) -> None:
    settings_file, pipeline_file = root / SETTINGS_FILE, root / draft.file
    before = settings_file.read_bytes()
    pipeline_file.parent.mkdir(exist_ok=True)
    with pipeline_file.open("x", encoding="utf-8") as output:
        output.write(text)
    try:
        with editing(settings_file) as settings:
            if place.new_url:
                section(settings, "systems")[place.system] = _inline({"type": "files", "url": place.new_url})
            columns = {_scalar(name): _scalar(kind) for name, kind in draft.columns.items()}
            one_line_each = {setting: _inline(value) for setting, value in target.items()}
            section(settings, "targets")[draft.target] = one_line_each | {"columns": columns}
        read_project(root).pipeline(draft.pipeline)
    except BaseException:
        pipeline_file.unlink()
        if settings_file.read_bytes() != before:
            settings_file.write_bytes(before)
        raise


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"\w[\w./-]*", text) and text.lower() != "null"
    return text if is_plain else DoubleQuotedScalarString(as_literal(text))


def _inline(value: Any) -> Any:
    if isinstance(value, str):
        return _scalar(value)
    if not isinstance(value, dict | list | tuple):
        return value
    inline = (
        CommentedMap((key, _inline(item)) for key, item in value.items())
        if isinstance(value, dict)
        else CommentedSeq(map(_inline, value))
    )
    inline.fa.set_flow_style()
    return inline


def _pipeline_text(draft: PipelineDraft, schema: DraftSchema, mode: str) -> str:
    fields = {
        _scalar(name): _inline(settings["type"] if len(settings) == 1 else settings)
        for name, settings in schema.fields.items()
    }
    document: dict[str, Any] = {
        "name": draft.pipeline,
        "source": {"system": draft.system, "path": _scalar(draft.path), "schema": fields},
        "outputs": [{"target": draft.target, "mode": mode}],
    }
    if schema.runtime:
        # In the model's own form, so that a number or a flag given as text is written as one.
        runtime = Runtime.model_validate(schema.runtime).model_dump(mode="json", exclude_unset=True)
        document["runtime"] = {name: _inline(values) for name, values in runtime.items()}
    yaml, output = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, output)
    printable = ["".join(c if c.isprintable() else " " for c in note) for note in draft.undecided]
    notes = [textwrap.fill(note, 110, initial_indent="# - ", subsequent_indent="#   ") for note in printable]
    return "\n".join(["# Drafted from a sample. Left for you to decide:", *notes, output.getvalue()])
