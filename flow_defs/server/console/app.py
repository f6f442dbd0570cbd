"""The console's routes, each with its rule."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from flow_defs.orchestration.compiler import check_project
from flow_defs.orchestration.names import target_key
from flow_defs.orchestration.reporting import safe_message
from flow_defs.problems import DefinitionError, FlowError, UsageError
from flow_defs.server.access.roles import Policy, PolicyFiles, RefusedError, Role
from flow_defs.server.console import deliveries, errors, files, launching, pipelines, tables
from flow_defs.server.console.admission import Admit, require_own_origin
from flow_defs.server.console.visit import Launcher, Visit, rendered
from flow_defs.services import Services
from flow_defs.spec.project import Project

Rule = Callable[[Visit], None]
_MOST_FORM_BYTES = 32 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _signed_in(visit: Visit) -> None:
    """The page itself leaves out what the visitor has no role on."""


def _role(role: Role, *, with_values: bool = False) -> Rule:
    def rule(visit: Visit) -> None:
        visit.rights.require(role, [visit.name])
        if with_values and not visit.rights.sees_values([visit.name]):
            raise RefusedError("Record values are for owners, admins and those in the pipeline's access.data.")

    return rule


def _sees_table(visit: Visit) -> None:
    if not visit.rights.sees_asset(target_key(visit.rights.policy.project, visit.name)):
        raise RefusedError("This needs the viewer role on a pipeline that writes or reads the table.")


def _sees_rows(visit: Visit) -> None:
    if not tables.may_see_rows(visit):
        raise RefusedError("Rows are for those who may see the record values of every pipeline that writes them.")


class Page(NamedTuple):
    method: str
    path: str
    rule: Rule
    answer: Callable[[Visit], Response]


PAGES = (
    Page("GET", "/", _signed_in, pipelines.listing),
    Page("GET", "/pipelines/{name}", _role(Role.VIEWER), pipelines.overview),
    Page("GET", "/pipelines/{name}/runs/{run_id}", _role(Role.VIEWER), pipelines.one_run),
    Page("GET", "/pipelines/{name}/files", _role(Role.VIEWER), files.listing),
    Page("POST", "/pipelines/{name}/files/sync", _role(Role.EDITOR), files.sync),
    Page("POST", "/pipelines/{name}/files/run", _role(Role.EDITOR), files.run),
    Page("POST", "/pipelines/{name}/files/dismiss", _role(Role.EDITOR), files.dismiss),
    Page("POST", "/pipelines/{name}/files/reset", _role(Role.OWNER), files.reset),
    Page("GET", "/pipelines/{name}/run", _role(Role.EDITOR), launching.form),
    Page("POST", "/pipelines/{name}/run", _role(Role.EDITOR), launching.launch),
    Page("POST", "/pipelines/{name}/preview", _role(Role.EDITOR, with_values=True), launching.preview),
    Page("GET", "/pipelines/{name}/errors", _role(Role.VIEWER), errors.listing),
    Page("POST", "/pipelines/{name}/errors/reveal", _role(Role.VIEWER, with_values=True), errors.reveal),
    Page("POST", "/pipelines/{name}/errors/replay", _role(Role.EDITOR), errors.replay),
    Page("POST", "/pipelines/{name}/errors/dismiss", _role(Role.EDITOR), errors.dismiss),
    Page("GET", "/pipelines/{name}/deliveries", _role(Role.VIEWER), deliveries.month),
    Page("GET", "/tables/{name}", _sees_table, tables.show),
    # A value that is looked for must not be in an address, which proxies log.
    Page("POST", "/tables/{name}", _sees_rows, tables.show),
)


def create_console(
    policies: PolicyFiles, admit: Admit, launcher: Launcher, dagster_url: str, key_prefix: tuple[str, ...] = ()
) -> Starlette:
    @lru_cache(maxsize=1)
    def checked(policy: Policy) -> Project:
        return replace(check_project(policy.project.root)[0], key_prefix=key_prefix)

    def answer(page: Page, request: Request, form: bytes) -> Response:
        project = None
        try:
            require_own_origin(request)
            policy = policies.current()
            if (rights := admit(request, policy)) is None:
                return _trouble(request, 401, "Sign in first.")
            project = checked(policy)
            given = ImmutableMultiDict(parse_qsl(form.decode(errors="replace") or request.url.query, True))
            with Services(project, is_one_of_many=True) as services:
                visit = Visit(request, given, rights, services, launcher, dagster_url)
                page.rule(visit)
                return page.answer(visit)
        except Exception as error:
            return _failure(request, project, error)

    def endpoint(page: Page) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            form = await _form_of(request)
            if form is None:
                response = _trouble(request, 413, f"A form may have at most {_MOST_FORM_BYTES >> 20} MB.")
            else:
                response = await run_in_threadpool(answer, page, request, form)
            response.headers.update(_HEADERS)
            return response

        return respond

    routes = [Route(page.path, endpoint(page), methods=[page.method]) for page in PAGES]
    static = Mount("/static", StaticFiles(packages=[(__package__, "static")]))
    return Starlette(routes=[*routes, static], exception_handlers={404: _not_found, 405: _not_found})


async def _form_of(request: Request) -> bytes | None:
    form = bytearray()
    async for block in request.stream():
        form += block
        if len(form) > _MOST_FORM_BYTES:
            return None
    return bytes(form)


def _failure(request: Request, project: Project | None, error: Exception) -> Response:
    """Nothing is raised, since the server would log an exception's text, which may quote a record."""
    if isinstance(error, RefusedError):
        return _trouble(request, 403, str(error))
    if project is None:
        is_broken = isinstance(error, DefinitionError)
        cause = "flow.yaml is broken. Run flow validate." if is_broken else f"It failed with a {type(error).__name__}."
        return _trouble(request, 503, f"The project cannot be read. {cause}")
    status = 400 if isinstance(error, UsageError) else 503 if isinstance(error, FlowError) else 500
    name = request.path_params.get("name", "")
    return _trouble(
        request, status, safe_message(project, name if name in project.pipelines else "_console", "console", error)
    )


def _not_found(request: Request, error: Exception) -> Response:
    return _trouble(request, getattr(error, "status_code", 404), "There is no such page.")


def _trouble(request: Request, status: int, message: str) -> Response:
    titles = {400: "That cannot be done", 401: "Not signed in", 403: "Not allowed", 404: "Not found", 405: "Not found"}
    return rendered("trouble.html", request, status, title=titles.get(status, "Something went wrong"), message=message)
