"""flow dev."""

from typing import Annotated

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, ProjectOption


def dev(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 3000,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start the Dagster UI and daemon on loopback. History is kept in .flow/."""
    from flow_defs.server.dev import run_dev

    opened = console.open_project(project)
    for problem in opened.problems:
        console.remark(str(problem))
    url = f"http://127.0.0.1:{port}"
    run_dev(opened, port, lambda: console.print_json({"url": url}) if as_json else console.say(f"The UI is at {url}"))
