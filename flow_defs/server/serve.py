"""The Dagster UI with access control, in this process, and the daemon beside it."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import uvicorn
from starlette.applications import Starlette

from flow_defs.orchestration.instance import open_instance
from flow_defs.server.access import hooks
from flow_defs.server.access.app import guarded_app
from flow_defs.server.access.proxy import Proxy
from flow_defs.server.access.roles import PolicyFiles
from flow_defs.server.dev import prepare_workspace, require_free_port
from flow_defs.spec.problems import FlowError
from flow_defs.spec.project import Project

_STOP_SECONDS = 20


def run_serve(
    project: Project, host: str, port: int, proxy: Proxy, with_daemon: bool, when_ready: Callable[[], None]
) -> None:
    require_free_port(host, port)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    workspace, environment = prepare_workspace(project)
    os.environ.update(environment)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        instance = stack.enter_context(open_instance(project))
        served = project.state_folder / f"workspace.{os.getpid()}.yaml"
        served.write_text(stack.enter_context(hooks.shared_code_server(instance, workspace)))
        stack.callback(served.unlink)
        daemon = stack.enter_context(_daemon(served)) if with_daemon else None
        app = guarded_app(stack.enter_context(hooks.open_webserver(instance, served)), proxy, PolicyFiles(project.root))
        server = _server(app)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = stack.enter_context(socket.create_server((host, port), family=family))
        if daemon:
            threading.Thread(target=_stop_with, args=(daemon, server), daemon=True).start()
        when_ready()
        server.run([listener])
        if daemon and daemon.poll() is not None:
            raise FlowError(f"Dagster's daemon stopped, with exit status {daemon.returncode}.")


def _server(app: Starlette) -> uvicorn.Server:
    # With proxy_headers, X-Forwarded-For would replace the peer's address, by which the proxy is known.
    config = uvicorn.Config(app, log_level="warning", lifespan="off", proxy_headers=False, timeout_graceful_shutdown=5)
    return uvicorn.Server(config)


@contextmanager
def _daemon(workspace: Path) -> Iterator["subprocess.Popen[bytes]"]:
    command = [*hooks.DAEMON_COMMAND, "-w", str(workspace), "--log-level", "warning"]
    daemon = subprocess.Popen(command, cwd=workspace.parent, stdout=sys.stderr)
    try:
        yield daemon
    finally:
        daemon.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            daemon.wait(_STOP_SECONDS)
        daemon.kill()


def _stop_with(daemon: "subprocess.Popen[bytes]", server: uvicorn.Server) -> None:
    daemon.wait()
    server.should_exit = True
