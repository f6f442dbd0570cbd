"""flow serve."""

import json
import os
import sys
from ipaddress import ip_network
from typing import Annotated

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, ProjectOption
from flow_defs.spec.problems import UsageError

SECRET_VARIABLE = "FLOW_PROXY_SECRET"
_SHORTEST_SECRET = 16
_LOOPBACK = ["127.0.0.1", "::1"]


def serve(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port that the proxy forwards to.")] = 3000,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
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
    """Start the Dagster UI and daemon with roles enforced, behind an authenticating proxy.

    If FLOW_PROXY_SECRET is set, only requests that carry it count as the proxy's.
    """
    opened = console.open_project(project)
    try:
        networks = tuple(ip_network(address) for address in trust or _LOOPBACK)
    except ValueError as error:
        raise UsageError(f"--trust: {error}. Give an address or a network, such as 10.0.0.7 or 10.0.0.0/24.") from None
    # Taken out of the environment, which the pipelines' own code inherits.
    secret = os.environ.pop(SECRET_VARIABLE, None)
    if secret is not None and len(secret) < _SHORTEST_SECRET:
        raise UsageError(f"{SECRET_VARIABLE} needs at least {_SHORTEST_SECRET} characters.")
    if secret is None and any(network.num_addresses > 1 and not network.is_loopback for network in networks):
        raise UsageError(f"Any machine of a trusted network could pose as the proxy. Set {SECRET_VARIABLE} as well.")
    if secret is None:
        console.remark(f"{SECRET_VARIABLE} is not set, so any program at the proxy's address can pose as any user.")
    if not opened.settings.admins:
        console.remark("flow.yaml names no `admins`, so a pipeline without `access` is open to nobody.")
    for problem in opened.problems:
        console.remark(str(problem))

    from flow_defs.server.access.proxy import Proxy
    from flow_defs.server.serve import run_serve

    # Dagster's processes inherit standard output, and a pipeline's code may print.
    own_output = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def announce() -> None:
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        said = json.dumps({"url": url}) if as_json else f"Point the proxy at {url}"
        os.write(own_output, f"{said}\n".encode())

    run_serve(opened, host, port, Proxy(networks, user_header, groups_header, secret), daemon, announce)
