"""flow dev, and flow api."""

import os
from typing import Annotated

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, ProjectOption
from flow_defs.spec.problems import UsageError
from flow_defs.spec.project import find_project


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


def api(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="Beyond loopback, put a proxy with TLS in front.")] = "127.0.0.1",
    max_megabytes: Annotated[float, typer.Option(min=0.001, help="The largest body.")] = 10,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take records for request pipelines at POST /pipelines/NAME. The bearer token is FLOW_API_TOKEN."""
    import uvicorn

    from flow_defs.orchestration.compiler import check_project
    from flow_defs.orchestration.instance import open_instance
    from flow_defs.server.api.app import create_app
    from flow_defs.server.dev import require_free_port

    # Not an option: a command line is visible to everyone on the machine.
    token = os.environ.get("FLOW_API_TOKEN", "").strip()
    if not token:
        raise UsageError(
            "flow api needs a token. Set FLOW_API_TOKEN, for example to the output of: openssl rand -hex 32"
        )
    checked = console.remember_secrets(check_project(find_project(project))[0])
    for problem in checked.problems:
        console.remark(str(problem))
    if not any(pipeline.source.http for pipeline in checked.pipelines.values()):
        raise UsageError("The project has no request pipeline. Give one `source: {http: true, schema: ...}`.")
    require_free_port(host, port)
    url = f"http://{host}:{port}"
    with open_instance(checked) as instance:
        app = create_app(checked, instance, token, int(max_megabytes * (1 << 20)))
        console.print_json({"url": url}) if as_json else console.say(f"Taking requests; see {url}/docs")
        uvicorn.run(app, host=host, port=port, log_level="warning", access_log=False)
