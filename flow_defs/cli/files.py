"""flow sync, and flow files."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, NameArgument, ProjectOption
from flow_defs.problems import DefinitionError, UsageError, some
from flow_defs.spec.document import Document
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import FILE_STATUSES, Files
from flow_defs.spec.validation import validate

if TYPE_CHECKING:
    from flow_defs.ledger.file_state import FileRecord
    from flow_defs.services import Services


def _file_pipeline(project: Project, name: str) -> Pipeline:
    pipeline = project.pipeline(name)
    if not pipeline.source.plugin.lists_files:
        raise UsageError(f"{name} does not read files; its source is {pipeline.source.label}.")
    return pipeline


def sync(name: NameArgument, project: ProjectOption = None, as_json: JsonOption = False) -> None:
    """Refresh a pipeline's file list."""
    from flow_defs.services import Services
    from flow_defs.sources.opening import source_of

    opened = console.open_project(project)
    pipeline = _file_pipeline(opened, name)
    with Services(opened) as services:
        for note in source_of(services, pipeline).refresh():
            console.remark(note)
        counts = services.ledger.files.counts(name)
    if as_json:
        console.print_json(counts)
    else:
        console.say(", ".join(f"{count:,} {status}" for status, count in counts.items()) + ".")


def files(
    name: NameArgument,
    paths: Annotated[list[str] | None, typer.Option("--path", metavar="GLOB", help="Relative to the system.")] = None,
    statuses: Annotated[list[str] | None, typer.Option("--status", help=f"One of {', '.join(FILE_STATUSES)}.")] = None,
    min_size: Annotated[int | None, typer.Option(metavar="BYTES")] = None,
    max_size: Annotated[int | None, typer.Option(metavar="BYTES")] = None,
    modified_after: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 2026-01-31; UTC by default.")
    ] = None,
    modified_before: Annotated[str | None, typer.Option(metavar="TIME")] = None,
    dismiss: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Give up this failed file, until its bytes change.")
    ] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """List a pipeline's files, as of the last sync or run, or give up a failed one."""
    from flow_defs.services import Services
    from flow_defs.sources.files.filters import narrowed

    opened = console.open_project(project)
    pipeline = _file_pipeline(opened, name)
    filters: dict[str, object] = {
        "select": paths or (),
        "status": statuses or (),
        "min_size": min_size,
        "max_size": max_size,
        "modified_after": modified_after,
        "modified_before": modified_before,
    }
    wanted, problems = validate(Files, filters, Document("flow files"))
    if wanted is None:
        raise DefinitionError(problems)
    with Services(opened) as services:
        if dismiss:
            _dismiss(services, pipeline, dismiss)
        known = services.ledger.files.all(name) if services.has_ledger else []
    chosen = narrowed(known, wanted)
    if as_json:
        console.print_json([_described(file, opened) for file in chosen])
    elif not known:
        console.say(f"No files are known yet. Look for them with: flow sync {name}")
    else:
        console.print_table(
            ["path", "status", "bytes", "modified", "remark"],
            (
                [file.path, file.status, file.size, _modified(file), opened.secrets.redact(file.remark)]
                for file in chosen
            ),
        )


def _dismiss(services: "Services", pipeline: Pipeline, paths: list[str]) -> None:
    from flow_defs.transaction.progress import Progress
    from flow_defs.upkeep.dismiss import dismiss_files

    dismissed = dismiss_files(services, pipeline, paths, Progress(console.remark))
    console.remark(f"Dismissed {some(dismissed)}.")


def _modified(file: "FileRecord") -> str:
    return datetime.fromtimestamp(file.modified, UTC).isoformat(timespec="seconds")


def _described(file: "FileRecord", project: Project) -> dict[str, object]:
    return {
        "path": file.path,
        "size": file.size,
        "modified": _modified(file),
        "status": file.status,
        "error": file.error and project.secrets.redact(file.error),
        "archived_to": file.archived_to,
        "note": file.note,
    }
