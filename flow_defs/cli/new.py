"""flow new."""

from dataclasses import asdict
from typing import Annotated

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, NameArgument, ProjectOption
from flow_defs.problems import UsageError, plural
from flow_defs.spec.overrides import parse_assignments

_MOST_LINES_SHOWN = 30


def new(
    context: typer.Context,
    name: NameArgument,
    sample: Annotated[
        str, typer.Option("--from", metavar="PATH", help="A sample file, a folder of them, or a glob in quotes.")
    ],
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="The new target. Default: the pipeline's name.")
    ] = None,
    into: Annotated[
        str | None, typer.Option(metavar="SYSTEM.TABLE", help="A PostgreSQL table to draft the target from.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="SECTION.FIELD=VALUE", help="A runtime parameter, kept in the pipeline."),
    ] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Draft a schema, a target and a pipeline from sample files."""
    from flow_defs.cli.drafting.draft import add_draft

    if context.args:
        raise UsageError("--from takes one path. Put quotes around a glob, so that the shell leaves it alone.")
    given = parse_assignments(assignments or ())
    draft = add_draft(console.open_project(project), name, sample, target or name, given, into)
    if as_json:
        console.print_json(asdict(draft))
        return
    console.say(f"Wrote {draft.file}, which reads {draft.path} in {draft.system}.")
    console.say(f"Added the target {draft.target} to flow.yaml, with {plural(len(draft.columns), 'column')}.")
    if draft.skipped_lines:
        console.say(f"\nIt skips {plural(len(draft.skipped_lines), 'line')}:")
        shown = draft.skipped_lines[:_MOST_LINES_SHOWN]
        console.print_table(["file", "line", "text"], ([line.file, line.line, line.text[:100]] for line in shown))
    console.say("\nLeft for you to decide:\n" + "\n".join(f"  - {note}" for note in draft.undecided))
    console.say(f"\nTry it:\n\n  flow preview {name}\n  flow run {name}")
