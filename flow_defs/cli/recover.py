"""flow recover, and flow maintain."""

from typing import Annotated, Literal

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, NameArgument, ProjectOption
from flow_defs.spec.maintenance import RETENTION_HELP


def recover(
    name: NameArgument,
    abandon: Annotated[bool, typer.Option("--abandon", help="Give up a decided load that cannot commit.")] = False,
    accept_gap: Annotated[
        bool, typer.Option("--accept-gap", help="Go on without input that is gone, or can no longer be read.")
    ] = False,
    replaced: Annotated[
        Literal["same", "other", "earlier"] | None,
        typer.Option(
            help="Whether a table or Kafka cluster that has changed, or taken another's place, holds the same records "
            "or none of them; or, for a table, just those of its earlier markers."
        ),
    ] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make the ledger agree with the tables again, after either was lost or restored."""
    from flow_defs.recovery.recover import recover as recover_pipeline
    from flow_defs.services import Services
    from flow_defs.sources.source import RecoveryOptions
    from flow_defs.transaction.progress import Progress

    opened = console.open_project(project)
    with Services(opened) as services:
        options = RecoveryOptions(accept_gap, replaced)
        done = recover_pipeline(services, opened.pipeline(name), Progress(console.remark), options, abandon=abandon)
    if as_json:
        console.print_json({"status": "succeeded", "done": done})
    else:
        console.say("\n".join([*done, f"The ledger and the tables of {name} agree."]))


def maintain(
    targets: Annotated[list[str] | None, typer.Argument(metavar="[TARGET]...", help="Default: all.")] = None,
    retention_hours: Annotated[int | None, typer.Option(min=0, help=RETENTION_HELP)] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compact and vacuum the tables. It changes no row, and loads may run meanwhile."""
    from flow_defs.services import Services
    from flow_defs.transaction.progress import Progress
    from flow_defs.upkeep.maintain import maintain as maintain_tables

    with Services(console.open_project(project)) as services:
        done = maintain_tables(services, targets or (), retention_hours, Progress(console.remark))
    if as_json:
        console.print_json(done)
    else:
        console.print_table(
            ["target", "files compacted", "files removed"], ([name, *counts.values()] for name, counts in done.items())
        )
