"""`flow dev` and `flow serve`: the Dagster UI and the console in this process, and the daemon beside it."""

import os
import subprocess
import threading
from collections.abc import Callable
from contextlib import ExitStack

import uvicorn
from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import Mount, Route

from flow_defs.monitoring.links import CONSOLE_PATH, UI_URL_VARIABLE
from flow_defs.orchestration.instance import open_instance
from flow_defs.problems import FlowError
from flow_defs.server.access import hooks
from flow_defs.server.access.app import guarded_app
from flow_defs.server.access.proxy import Proxy
from flow_defs.server.access.roles import PolicyFiles
from flow_defs.server.console.admission import admit_identified, admit_on_loopback
from flow_defs.server.console.app import create_console
from flow_defs.server.processes import dagster_program, listen, until_stopped
from flow_defs.server.workspace import enter_workspace
from flow_defs.spec.project import Project


def run_serve(
    project: Project, host: str, port: int, proxy: Proxy | None, with_daemon: bool, when_ready: Callable[[], None]
) -> None:
    """Without a proxy no role is enforced, which is for loopback only."""
    os.environ.setdefault(UI_URL_VARIABLE, f"http://{host}:{port}")
    listen(host, port).close()
    with until_stopped(), ExitStack() as stack:
        workspace = enter_workspace(project)
        instance = stack.enter_context(open_instance(project))
        served = project.state_folder / f"workspace.{os.getpid()}.yaml"
        served.write_text(stack.enter_context(hooks.shared_code_server(instance, workspace)))
        stack.callback(served.unlink)
        daemon = stack.enter_context(dagster_program(hooks.DAEMON_COMMAND, served)) if with_daemon else None
        server = _server(_app(stack.enter_context(hooks.open_workspace(instance, served)), project, proxy))
        # Only now, so that an open port means that it is ready.
        listener = stack.enter_context(listen(host, port))
        if daemon:
            threading.Thread(target=_stop_with, args=(daemon, server), daemon=True).start()
        when_ready()
        server.run([listener])
        if daemon and daemon.poll() is not None:
            raise FlowError(f"Dagster's daemon stopped, with exit status {daemon.returncode}.")


def _app(workspace: hooks.Workspace, project: Project, proxy: Proxy | None) -> Starlette:
    files = PolicyFiles(project.root)
    admit = admit_identified(proxy.identify) if proxy else admit_on_loopback
    console = create_console(files, admit, hooks.WorkspaceLauncher(workspace), dagster_url="")
    # Dagster's last route takes every path.
    routes = [Route(CONSOLE_PATH, RedirectResponse(f"{CONSOLE_PATH}/")), Mount(CONSOLE_PATH, console)]
    if proxy:
        return guarded_app(hooks.Webserver(workspace), proxy, files, routes)
    app = hooks.unguarded_app(workspace)
    app.router.routes[:0] = routes
    return app


def _server(app: Starlette) -> uvicorn.Server:
    # With proxy_headers, X-Forwarded-For would replace the peer's address, by which the proxy is known.
    config = uvicorn.Config(app, log_level="warning", lifespan="off", proxy_headers=False, timeout_graceful_shutdown=5)
    return uvicorn.Server(config)


def _stop_with(daemon: "subprocess.Popen[bytes]", server: uvicorn.Server) -> None:
    daemon.wait()
    server.should_exit = True
