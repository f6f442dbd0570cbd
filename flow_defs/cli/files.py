"""flow sync, and flow files."""

from typing import Annotated

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, NameArgument, ProjectOption
from flow_defs.problems import some
from flow_defs.spec.runtime import FILE_STATUSES


def sync(name: NameArgument, project: ProjectOption = None, as_json: JsonOption = False) -> None:
    """Refresh a pipeline's file list."""
    from flow_defs.operations import files as operations
    from flow_defs.services import Services

    with Services(console.open_project(project)) as services:
        for note in operations.sync(services, name):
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
    from flow_defs.operations import files as operations
    from flow_defs.operations.audit import local_user
    from flow_defs.services import Services

    opened = console.open_project(project)
    filters: dict[str, object] = {
        "select": paths or (),
        "status": statuses or (),
        "min_size": min_size,
        "max_size": max_size,
        "modified_after": modified_after,
        "modified_before": modified_before,
    }
    wanted = operations.file_filters(filters, "flow files")
    with Services(opened) as services:
        if dismiss:
            console.remark(
                f"Dismissed {some(operations.dismiss(services, name, dismiss, local_user(), console.remark))}."
            )
        chosen = operations.known_files(services, name, wanted)
    described = [operations.described(file, opened) for file in chosen]
    if as_json:
        console.print_json(described)
    elif not (chosen or wanted.filters):
        console.say(f"No files are known yet. Look for them with: flow sync {name}")
    else:
        console.print_table(
            ["path", "status", "bytes", "modified", "remark"],
            (
                [file.path, file.status, file.size, about["modified"], opened.secrets.redact(file.remark)]
                for file, about in zip(chosen, described, strict=True)
            ),
        )
