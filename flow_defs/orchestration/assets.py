"""The assets of a project: system, collection, schema, transform and target."""

import hashlib
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from flow_defs.load.plan import definition_digest
from flow_defs.monitoring.links import console_link
from flow_defs.orchestration.names import (
    broken_key,
    collection_key,
    pipeline_key,
    prefixed,
    schema_key,
    system_key,
    target_key,
)
from flow_defs.problems import plural
from flow_defs.spec.document import Document
from flow_defs.spec.options import Partitions
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import PipelineFile, Project
from flow_defs.transform.binding import Shape

_MARKDOWN = re.compile(r"([\\`*\[\]<>|#~!&]|(?<![^\W_])_|_(?![^\W_]))")
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+(\.[\w-]+)*\.[A-Za-z]{2,7}", re.ASCII)
# Where Dagster's icon has another name than the type of system.
_SYSTEM_KINDS = {"files": "file"}


def as_text(text: str) -> str:
    """Dagster renders descriptions as Markdown."""
    return _MARKDOWN.sub(r"\\\1", text)


def _as_code(text: str) -> str:
    """The lineage graph does not render Markdown, and would show the backslashes in a glob."""
    return as_text(text) if "`" in text or "\n" in text or as_text(text) == text else f"`{text}`"


def group_of(project: Project, file: PipelineFile) -> str:
    return prefixed(project, re.sub(r"[^A-Za-z0-9_]", "_", "_".join(file.folders)) or "default")


def partitions_def(partitions: Partitions | None) -> dg.DailyPartitionsDefinition | None:
    """Today is one of them, since its files come today."""
    return dg.DailyPartitionsDefinition(partitions.start.isoformat(), end_offset=1) if partitions else None


def links(project: Project, page: str) -> dict[str, Any]:
    url = console_link(project, page)
    return {"console": dg.MetadataValue.url(url)} if url else {}


def describe(project: Project, pipeline: Pipeline) -> str:
    targets = project.settings.targets
    modes = {output.target: output.write_mode(targets[output.target]).name for output in pipeline.outputs}
    writes = ", ".join(f"{name} ({mode})" for name, mode in modes.items())
    about = [text for text in (pipeline.alias, pipeline.description) if text]
    loads = f"Loads {_as_code(pipeline.source.label)}. Affected targets: {as_text(writes)}."
    return "\n\n".join([*map(as_text, about), loads])


def pipeline_spec(project: Project, file: PipelineFile, pipeline: Pipeline, shape: Shape) -> dg.AssetSpec:
    """The transform, which is the asset that runs."""
    fields = shape.transformed
    columns = {name: bound.type or "" for name, bound in (fields or {}).items()} or _written(project, pipeline)
    lineage = {name: bound.sources for name, bound in (fields or {}).items()}
    steps = ", ".join(step.kind for step in pipeline.steps) or "no steps"
    return dg.AssetSpec(
        pipeline_key(project, pipeline.name),
        deps=[schema_key(project, pipeline), *_lookup_keys(project, pipeline)],
        description=f"{plural(len(columns), 'field')} · {steps}\n\n{describe(project, pipeline)}",
        group_name=group_of(project, file),
        skippable=True,
        code_version=definition_digest(project, pipeline)[:16],
        partitions_def=partitions_def(pipeline.partitions),
        kinds={_badge(len(columns)), "python" if any(step.python for step in pipeline.steps) else "duckdb"},
        tags={re.sub(r"[^A-Za-z0-9_.-]", "_", tag)[:63]: "" for tag in pipeline.tags if tag},
        owners=list(filter(_EMAIL.fullmatch, pipeline.access.owners)),
        metadata=_metadata(project, file.document, ("outputs",), columns)
        | links(project, f"pipelines/{pipeline.name}")
        | _lineage(schema_key(project, pipeline), lineage),
    )


def _lookup_keys(project: Project, pipeline: Pipeline) -> list[dg.AssetKey]:
    """A lookup that the pipeline's own rows reach gets no edge, since Dagster refuses a cycle."""
    fed = (
        pipeline.reaches(project.pipelines.values(), project.settings, through_lookups=True)
        if pipeline.lookup_names
        else set()
    )
    return [target_key(project, name) for name in pipeline.lookup_names if name not in fed]


def upstream_specs(project: Project, file: PipelineFile, pipeline: Pipeline, shape: Shape) -> list[dg.AssetSpec]:
    source, count = pipeline.source, plural(len(shape.schema), "field")
    origin = [system_key(project, source.system)] if source.system else []
    origin += [target_key(project, source.upstream_target)] if source.upstream_target else []
    required = sum(field.required for field in source.fields.values())
    return [
        dg.AssetSpec(
            collection_key(project, pipeline),
            deps=origin,
            description=f"{count} · {_as_code(source.describe(pipeline.name))}",
            group_name=group_of(project, file),
            kinds={_badge(len(shape.schema))},
            # No list of columns here: it would push the file table off the page.
            metadata=_metadata(project, file.document, ("source",), {})
            | {"field_count": len(shape.schema)}
            | links(project, f"pipelines/{pipeline.name}{'/files' * source.plugin.lists_files}"),
            code_version=_version(source),
        ),
        dg.AssetSpec(
            schema_key(project, pipeline),
            deps=[collection_key(project, pipeline)],
            description=f"{count} · {required} required",
            group_name=group_of(project, file),
            kinds={_badge(len(shape.schema))},
            metadata=_metadata(project, file.document, ("source", "schema"), shape.schema)
            | links(project, f"pipelines/{pipeline.name}/errors"),
            code_version=_version(*source.fields.items()),
        ),
    ]


def shared_specs(project: Project, shapes: Mapping[str, Shape]) -> Iterator[dg.AssetSpec]:
    """Systems and targets, which belong to no one pipeline."""
    pipelines = project.pipelines.values()
    groups = {file.name: group_of(project, file) for file in project.files}
    for name in project.settings.systems:
        if readers := [pipeline for pipeline in pipelines if pipeline.source.system == name]:
            yield _system_spec(project, name, readers)
    for name in project.settings.targets:
        writers = [pipeline for pipeline in pipelines if name in project.settings.with_histories(pipeline.target_names)]
        yield _target_spec(
            project, name, writers, shapes, groups[writers[0].name] if writers else prefixed(project, "default")
        )


def _system_spec(project: Project, name: str, readers: Sequence[Pipeline]) -> dg.AssetSpec:
    system_type = project.settings.systems[name].type
    count = sum(len(pipeline.source.fields) for pipeline in readers)
    return dg.AssetSpec(
        system_key(project, name),
        description=f"{plural(count, 'field')} · {plural(len(readers), 'collection')}",
        group_name=prefixed(project, "systems"),
        kinds={_badge(count), _SYSTEM_KINDS.get(system_type, system_type)},
        metadata=_metadata(project, project.document, ("systems", name), {})
        | {"field_count": count}
        | links(project, ""),
    )


def _target_spec(
    project: Project, name: str, writers: Sequence[Pipeline], shapes: Mapping[str, Shape], group: str
) -> dg.AssetSpec:
    target = project.settings.targets[name]
    columns = target.columns | {c: kind for p in writers for c, kind in p.runtime.added_columns.items()}
    keyed = f", key {', '.join(target.key)}" if target.key else ""
    how = f"To load it, materialize {' or '.join(p.name for p in writers)}." if writers else "No pipeline writes it."
    about = [f"{plural(len(columns), 'field')} · {target.kind}{keyed}", target.description, how]
    return dg.AssetSpec(
        target_key(project, name),
        deps=[pipeline_key(project, pipeline.name) for pipeline in writers],
        description=as_text("\n\n".join(filter(None, about))),
        group_name=group,
        kinds={_badge(len(columns)), project.settings.target_plugin(name).asset_kind},
        metadata=_metadata(project, project.document, ("targets", name), columns)
        | {"dagster/column_lineage": _column_lineage(project, name, writers, shapes)}
        | links(project, f"tables/{name}"),
        code_version=_version(target, *(definition_digest(project, writer) for writer in writers)),
        partitions_def=partitions_def(project.partitions_of(name)),
    )


def _column_lineage(
    project: Project, target: str, writers: Sequence[Pipeline], shapes: Mapping[str, Shape]
) -> dg.TableColumnLineage:
    lineage: dict[str, list[dg.TableColumnDep]] = {}
    for pipeline in writers:
        for output, columns in zip(pipeline.outputs, shapes[pipeline.name].outputs, strict=True):
            if output.target != target or columns is None:
                continue
            for column, value in columns.items():
                sources = [dg.TableColumnDep(schema_key(project, pipeline), field) for field in sorted(value.sources)]
                lineage[column] = list(dict.fromkeys([*lineage.get(column, ()), *sources]))
    return dg.TableColumnLineage(lineage)


def broken_spec(project: Project, file: PipelineFile) -> dg.AssetSpec:
    problems = "\n".join(f"- {as_text(str(problem))}" for problem in file.problems)
    return dg.AssetSpec(
        broken_key(project, file),
        description=f"Cannot run: {plural(len(file.problems), 'problem')}\n\n{problems}",
        group_name=prefixed(project, "broken_pipelines"),
        metadata=_metadata(project, file.document, (), {}) | links(project, ""),
    )


def _version(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _badge(fields: int) -> str:
    """Of all that an asset carries, the lineage graph shows only its kinds."""
    return f"{fields}-field" + "s" * (fields != 1)


def _written(project: Project, pipeline: Pipeline) -> dict[str, str]:
    return {c: kind for name in pipeline.target_names for c, kind in project.settings.targets[name].columns.items()}


def _metadata(project: Project, document: Document, key: tuple[str, ...], columns: Mapping[str, str]) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        link = dg.LocalFileCodeReference(
            file_path=str(project.root / document.file_of(*key)), line_number=document.line(*key) or 1
        )
        metadata: dict[str, Any] = {"dagster/code_references": dg.CodeReferencesMetadataValue(code_references=[link])}
    if columns:
        schema = dg.TableSchema([dg.TableColumn(name, kind) for name, kind in columns.items()])
        metadata |= {"field_count": len(columns), "dagster/column_schema": schema}
    return metadata


def _lineage(upstream: dg.AssetKey, sources: Mapping[str, frozenset[str]]) -> dict[str, Any]:
    deps = {name: [dg.TableColumnDep(upstream, field) for field in sorted(fields)] for name, fields in sources.items()}
    return {"dagster/column_lineage": dg.TableColumnLineage(deps)}
