"""flow status."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, ProjectOption
from flow_defs.problems import UsageError
from flow_defs.spec.project import find_project

if TYPE_CHECKING:
    from flow_defs.monitoring.status import PipelineStatus

_MOST_SHOWN = 10


def status(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="One pipeline. Default: all.")] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Judge deadlines as at this time; UTC by default.")
    ] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say what is late, failed or broken, and exit with 1 if anything is."""
    from flow_defs.monitoring.sending import unsent
    from flow_defs.monitoring.status import PipelineStatus
    from flow_defs.orchestration.compiler import check_project
    from flow_defs.services import Services

    now = None if at is None else _time(at)
    checked = console.remember_secrets(check_project(find_project(project), name)[0])
    files = checked.files if name is None else [checked.file(name)]
    with Services(checked, leaves_no_trace=True) as services:
        statuses = [PipelineStatus(services, file, now) for file in files]
        if as_json:
            console.print_json([one.as_json() for one in statuses])
        else:
            _print(statuses)
        if waiting := unsent(services):
            console.remark(waiting)
        if any(one.state != "ok" for one in statuses):
            raise typer.Exit(1)


def _time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        time = datetime.min
    if not 1970 < time.year < 9000:
        raise UsageError("--at takes a time such as 2026-01-31T08:00, or 2026-01-31T08:00+01:00.")
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _print(statuses: list["PipelineStatus"]) -> None:
    console.print_table(
        ["pipeline", "state", "late", "failed files", "open errors"],
        ([one.name, one.state, len(one.late), len(one.failed_files), one.open_errors] for one in statuses),
    )
    for one in statuses:
        lines = [*map(str, one.file.problems), *filter(None, [one.failure])]
        lines += _last([f"Failed: {path}. See why with: flow files {one.name}" for path in one.failed_files])
        lines += _last([f"Late: {late}." for late in one.late])
        if lines:
            console.say("\n  ".join([f"\n{one.name}", *lines]))


def _last(lines: list[str]) -> list[str]:
    return [f"({len(lines) - _MOST_SHOWN:,} more, and then:)"] * (len(lines) > _MOST_SHOWN) + lines[-_MOST_SHOWN:]
