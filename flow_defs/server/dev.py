"""The Dagster UI and daemon for one project, as child processes that end with this one."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from flow_defs.orchestration.instance import LOCATION_NAME, dagster_home, open_instance
from flow_defs.services import make_state_folder
from flow_defs.spec.problems import FlowError, UsageError
from flow_defs.spec.project import Project

LOOPBACK = "127.0.0.1"
_STOP_SECONDS = 20


def prepare_workspace(project: Project) -> tuple[Path, dict[str, str]]:
    """A workspace file for the project, and the environment in which Dagster's processes find it."""
    # Made once here, before two processes race to make it.
    open_instance(project).dispose()
    make_state_folder(project)
    location = {
        "module_name": "flow_defs.definitions",
        "location_name": LOCATION_NAME,
        "working_directory": str(project.root),
    }
    workspace = project.state_folder / "workspace.yaml"
    workspace.write_text(yaml.safe_dump({"load_from": [{"python_module": location}]}))
    return workspace, {"DAGSTER_HOME": str(dagster_home(project)), "FLOW_PROJECT": str(project.root)}


def require_free_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host} port {port}: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from None


def run_dev(project: Project, port: int, when_ready: Callable[[], None]) -> None:
    require_free_port(LOOPBACK, port)
    workspace, environment = prepare_workspace(project)
    # `dagster dev` is what `dg dev` runs. It gives the UI and the daemon one code server, so a reload reaches both.
    command = [
        sys.executable,
        "-W",
        "ignore",
        "-m",
        "dagster",
        "dev",
        "-w",
        str(workspace),
        "-h",
        LOOPBACK,
        "-p",
        str(port),
    ]
    supervise([*command, "--log-level", "warning"], environment, project, port, when_ready)


def supervise(
    command: Sequence[str], environment: dict[str, str], project: Project, port: int, when_ready: Callable[[], None]
) -> None:
    # A shell script that starts this in the background has it ignore SIGINT, by which Dagster stops itself.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    child = subprocess.Popen(command, env=os.environ | environment, cwd=project.state_folder, stdout=sys.stderr)
    try:
        while child.poll() is None and not _answers(port):
            time.sleep(0.2)
        if child.poll() is None:
            when_ready()
        raise FlowError(f"Dagster stopped, with exit status {child.wait()}.")
    except KeyboardInterrupt:
        with suppress(KeyboardInterrupt, subprocess.TimeoutExpired):
            child.send_signal(signal.SIGINT)
            child.wait(_STOP_SECONDS)
    finally:
        child.kill()


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
