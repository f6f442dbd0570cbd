"""The Dagster UI's web application, with a rule for each route. A route without one is not served."""

from collections.abc import Callable, Sequence

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from flow_defs.server.access.guard import guard_schema
from flow_defs.server.access.hooks import UserContext, Webserver
from flow_defs.server.access.proxy import Gate, Proxy
from flow_defs.server.access.roles import PolicyFiles, RefusedError, Role
from flow_defs.server.access.rules import of_log_key

RouteRule = Callable[[UserContext], None]


def _logs(request: UserContext) -> None:
    *key, extension = request.connection.path_params["path"].split("/")
    request.rights.require(Role.VIEWER, of_log_key(request, key) if extension in ("out", "err") else ())


def _debug_file(request: UserContext) -> None:
    request.rights.require(Role.VIEWER, request.of_run(request.connection.path_params["run_id"]))


def _admins(request: UserContext) -> None:
    request.rights.require_admin()


# The UI's own files, and GraphQL, which has rules of its own.
OPEN_ROUTES = {"/", "/{path:path}", "/server_info", "/dagit_info", "/graphql"}
ROUTES: dict[str, RouteRule] = {
    "/logs/{path:path}": _logs,
    "/download_debug/{run_id:str}": _debug_file,
    "/notebook": _admins,
    "/dagit/notebook": _admins,
    "/report_asset_materialization/{asset_key:path}": _admins,
    "/report_asset_check/{asset_key:path}": _admins,
    "/report_asset_observation/{asset_key:path}": _admins,
}


def is_open(route: BaseRoute) -> bool:
    return getattr(route, "path", None) in OPEN_ROUTES or getattr(route, "name", "").endswith("_static")


def guarded_app(webserver: Webserver, proxy: Proxy, files: PolicyFiles, own: Sequence[BaseRoute]) -> Starlette:
    """The `own` routes have their own rules."""
    guard_schema(webserver.schema, files)
    routes = list(own)
    for route in webserver.build_routes():  # type: ignore[no-untyped-call]
        if isinstance(route, Route) and route.path in ROUTES:
            route.app = _ruled(route.app, ROUTES[route.path], webserver)
            routes.append(route)
        elif is_open(route):
            routes.append(route)
    return Starlette(routes=routes, middleware=[Middleware(Gate, proxy, files)])


def _ruled(app: ASGIApp, rule: RouteRule, webserver: Webserver) -> ASGIApp:
    def answer(scope: Scope) -> ASGIApp:
        try:
            with webserver.request_context(HTTPConnection(scope)) as request:
                rule(request)
        except RefusedError as refusal:
            return PlainTextResponse(str(refusal), 403)
        return app

    async def ruled(scope: Scope, receive: Receive, send: Send) -> None:
        await (await run_in_threadpool(answer, scope))(scope, receive, send)

    return ruled
