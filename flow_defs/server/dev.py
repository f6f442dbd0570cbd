"""The Dagster UI and daemon for one project, as a child process that ends with this one."""

import os
import socket
import time
from collections.abc import Callable

from flow_defs.monitoring.troubles import UI_URL_VARIABLE
from flow_defs.problems import FlowError
from flow_defs.server.processes import dagster_program, listen, until_stopped
from flow_defs.server.workspace import enter_workspace
from flow_defs.spec.project import Project


def run_dev(project: Project, host: str, port: int, when_ready: Callable[[], None]) -> None:
    listen(host, port).close()
    os.environ[UI_URL_VARIABLE] = f"http://{host}:{port}"
    # `dagster dev` is what `dg dev` runs. It gives the UI and the daemon one code server, so a reload reaches both.
    command = ["-W", "ignore", "-m", "dagster", "dev", "-h", host, "-p", str(port)]
    with until_stopped(), dagster_program(command, enter_workspace(project)) as dagster:
        while dagster.poll() is None and not _answers(host, port):
            time.sleep(0.2)
        if dagster.poll() is None:
            when_ready()
        raise FlowError(f"Dagster stopped, with exit status {dagster.wait()}.")


def _answers(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
