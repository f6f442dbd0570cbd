"""flow dev, flow serve and flow api. Their secrets are not options: everyone on a machine can see a command line."""

import json
import os
import sys
from collections.abc import Callable
from ipaddress import ip_network
from typing import Annotated

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, ProjectOption
from flow_defs.problems import UsageError
from flow_defs.spec.project import Project, find_project

_LOOPBACK = "127.0.0.1"
_SHORTEST_SECRET = 16
_MAKING_ONE = "for example to the output of: openssl rand -hex 32"


def dev(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 3000,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start the Dagster UI, the console and the daemon on loopback. History is kept in .flow/."""
    from flow_defs.server.serve import run_serve

    opened = _with_problems_named(console.open_project(project))
    run_serve(
        opened,
        _LOOPBACK,
        port,
        None,
        True,
        _announcer("The UI is at {0}, and the console at {0}/flow/", _LOOPBACK, port, as_json),
    )


def serve(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port that the proxy forwards to.")] = 3000,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = _LOOPBACK,
    trust: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS", help="The proxy's address or network; may be repeated. Default: loopback."),
    ] = None,
    user_header: Annotated[str, typer.Option(metavar="NAME", help="Holds the user.")] = "X-Forwarded-Email",
    groups_header: Annotated[
        str, typer.Option(metavar="NAME", help="Holds the user's groups, separated by commas.")
    ] = "X-Forwarded-Groups",
    daemon: Annotated[bool, typer.Option(help="Also run sensors, schedules and queued runs.")] = True,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start the Dagster UI, the console and the daemon with roles enforced, behind an authenticating proxy.

    Only requests that carry FLOW_PROXY_SECRET count as the proxy's.
    """
    from flow_defs.server.access.proxy import SECRET_HEADER, Proxy
    from flow_defs.server.serve import run_serve

    opened = _with_problems_named(console.open_project(project))
    try:
        networks = tuple(ip_network(address) for address in trust or (_LOOPBACK, "::1"))
    except ValueError as error:
        raise UsageError(f"--trust: {error}. Give an address or a network, such as 10.0.0.7 or 10.0.0.0/24.") from None
    secret = _take_secret("FLOW_PROXY_SECRET")
    if len(secret) < _SHORTEST_SECRET:
        raise UsageError(
            f"flow serve knows the proxy by a secret of {_SHORTEST_SECRET} characters or more, which it sends in "
            f"{SECRET_HEADER} or as the Basic password. Set FLOW_PROXY_SECRET, {_MAKING_ONE}"
        )
    if not opened.settings.admins:
        console.remark("flow.yaml names no `admins`, so a pipeline without `access` is open to nobody.")
    proxy = Proxy(networks, user_header, groups_header, secret)
    run_serve(opened, host, port, proxy, daemon, _announcer("Point the proxy at {}", host, port, as_json))


def api(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="Beyond loopback, put a proxy with TLS in front.")] = _LOOPBACK,
    max_megabytes: Annotated[float, typer.Option(min=0.001, help="The largest body.")] = 10,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take records for request pipelines at POST /pipelines/NAME. The bearer token is FLOW_API_TOKEN."""
    import uvicorn

    from flow_defs.orchestration.compiler import check_project
    from flow_defs.orchestration.instance import open_instance
    from flow_defs.server.api.app import create_app
    from flow_defs.server.api.history import LoadHistory
    from flow_defs.server.processes import listen, until_stopped

    token = _take_secret("FLOW_API_TOKEN")
    if not token:
        raise UsageError(f"flow api needs a token. Set FLOW_API_TOKEN, {_MAKING_ONE}")
    checked = _with_problems_named(console.remember_secrets(check_project(find_project(project))[0]))
    if not any(pipeline.source.plugin.trigger == "request" for pipeline in checked.pipelines.values()):
        raise UsageError("The project has no request pipeline. Give one `source: {http: true, schema: ...}`.")
    with (
        until_stopped(),
        open_instance(checked) as instance,
        LoadHistory(instance) as history,
        listen(host, port) as listener,
    ):
        app = create_app(checked, history, token, int(max_megabytes * (1 << 20)))
        _announcer("Taking requests; see {}/docs", host, port, as_json)()
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


def _take_secret(variable: str) -> str:
    """Out of the environment, which the pipelines' own code inherits."""
    return os.environ.pop(variable, "").strip()


def _with_problems_named(project: Project) -> Project:
    for problem in project.problems:
        console.remark(str(problem))
    return project


def _announcer(words: str, host: str, port: int, as_json: bool) -> Callable[[], None]:
    """Keeps standard output for this one line: Dagster's processes inherit it, and a pipeline's code may print."""
    own_output = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"

    def announce() -> None:
        os.write(own_output, f"{json.dumps({'url': url}) if as_json else words.format(url)}\n".encode())

    return announce
