"""flow new."""

from dataclasses import asdict
from typing import Annotated

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, NameArgument, ProjectOption
from flow_defs.spec.overrides import parse_assignments
from flow_defs.spec.problems import plural


def new(
    name: NameArgument,
    sample: Annotated[str, typer.Option("--from", metavar="FILE", help="A sample, in one of the project's systems.")],
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="The new target. Default: the pipeline's name.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="SECTION.FIELD=VALUE", help="A runtime parameter, kept in the pipeline."),
    ] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Draft a schema, a target and a pipeline from a sample file."""
    from flow_defs.cli.drafting.draft import add_draft

    given = parse_assignments(assignments or ())
    draft = add_draft(console.open_project(project), name, sample, target or name, given)
    if as_json:
        console.print_json(asdict(draft))
        return
    console.say(f"Wrote {draft.file}, which reads {draft.path} in {draft.system}.")
    console.say(f"Added the target {draft.target} to flow.yaml, with {plural(len(draft.columns), 'column')}.")
    console.say("\nLeft for you to decide:\n" + "\n".join(f"  - {note}" for note in draft.undecided))
    console.say(f"\nTry it:\n\n  flow preview {name}\n  flow run {name}")
