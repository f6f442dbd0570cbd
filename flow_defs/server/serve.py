"""The Dagster UI with access control, in this process, and the daemon beside it."""

import os
import subprocess
import threading
from collections.abc import Callable
from contextlib import ExitStack

import uvicorn
from starlette.applications import Starlette

from flow_defs.orchestration.instance import open_instance
from flow_defs.problems import FlowError
from flow_defs.server.access import hooks
from flow_defs.server.access.app import guarded_app
from flow_defs.server.access.proxy import Proxy
from flow_defs.server.access.roles import PolicyFiles
from flow_defs.server.processes import dagster_program, listen, until_stopped
from flow_defs.server.workspace import enter_workspace
from flow_defs.spec.project import Project


def run_serve(
    project: Project, host: str, port: int, proxy: Proxy, with_daemon: bool, when_ready: Callable[[], None]
) -> None:
    listen(host, port).close()
    with until_stopped(), ExitStack() as stack:
        workspace = enter_workspace(project)
        instance = stack.enter_context(open_instance(project))
        served = project.state_folder / f"workspace.{os.getpid()}.yaml"
        served.write_text(stack.enter_context(hooks.shared_code_server(instance, workspace)))
        stack.callback(served.unlink)
        daemon = stack.enter_context(dagster_program(hooks.DAEMON_COMMAND, served)) if with_daemon else None
        app = guarded_app(stack.enter_context(hooks.open_webserver(instance, served)), proxy, PolicyFiles(project.root))
        server = _server(app)
        # Only now, so that an open port means that it is ready.
        listener = stack.enter_context(listen(host, port))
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


def _stop_with(daemon: "subprocess.Popen[bytes]", server: uvicorn.Server) -> None:
    daemon.wait()
    server.should_exit = True
