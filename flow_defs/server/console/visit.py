"""One request to the console, as a page's function sees it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any, Protocol
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from flow_defs.orchestration import names
from flow_defs.orchestration.config import run_config
from flow_defs.problems import plural
from flow_defs.server.access.launches import owners_overrides
from flow_defs.server.access.roles import RefusedError, Rights, Role
from flow_defs.services import Services
from flow_defs.spec.overrides import Overrides, effective_runtime
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import Runtime

_CONFIRMED = "confirmed"


class Launcher(Protocol):
    def launch(self, project: Project, pipeline: str, config: Mapping[str, Any], tags: Mapping[str, str]) -> str:
        """Gives the run's id."""

    def has_ended(self, run_id: str) -> bool: ...


@dataclass(frozen=True)
class Paging:
    number: int
    size: int
    total: int

    @property
    def last(self) -> int:
        return max(1, math.ceil(self.total / self.size))

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.size


@dataclass(frozen=True)
class Visit:
    request: Request
    # The form of a POST, or else the query.
    given: ImmutableMultiDict[str, str]
    rights: Rights
    services: Services
    launcher: Launcher
    dagster_url: str

    @property
    def project(self) -> Project:
        return self.services.project

    @property
    def name(self) -> str:
        """Of the pipeline or the table."""
        return str(self.request.path_params["name"])

    @property
    def pipeline(self) -> Pipeline:
        return self.project.pipeline(self.name)

    @property
    def user(self) -> str:
        return self.rights.identity.user

    @property
    def is_confirmed(self) -> bool:
        return _CONFIRMED in self.given

    def may(self, role: str) -> bool:
        return self.rights.holds(Role[role.upper()], [self.name])

    def text(self, key: str) -> str | None:
        return self.given.get(key, "").strip() or None

    def paging(self, total: int, size: int) -> Paging:
        asked = self.given.get("page", "")
        number = int(asked) if asked.isdecimal() and len(asked) < 10 else 1
        return Paging(min(max(1, number), Paging(1, size, total).last), size, total)

    def url(self, *parts: str, **query: object) -> str:
        path = "/".join([self.request.scope["root_path"], *(quote(part, safe="") for part in parts or [""])])
        stated = urlencode({key: value for key, value in query.items() if value is not None})
        return f"{path}?{stated}" if stated else path

    def own_url(self, *parts: str, **query: object) -> str:
        return self.url("pipelines", self.name, *parts, **query)

    def asset_url(self, *parts: str) -> str:
        return "/".join([self.dagster_url, "assets", *map(quote, (*self.project.key_prefix, *parts))])

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        return rendered(template, self.request, status, visit=self, **values)

    def redirect(self, *parts: str, **query: object) -> Response:
        return RedirectResponse(self.own_url(*parts, **query), 303)

    def ask_first(self, title: str, effects: Sequence[str], verb: str, back: str, **more: Any) -> Response:
        """The same form again, to be confirmed."""
        fields = [*self.given.multi_items(), (_CONFIRMED, "yes")]
        shown = {"title": title, "effects": effects, "verb": verb, "back": self.own_url(back), "fields": fields}
        return self.page("confirm.html", 200, **{"items": (), "asks_on_change": False} | shown | more)

    def runtime(self, overrides: Overrides) -> Runtime:
        """With overrides that this person may make."""
        if not self.may("owner") and (guarded := list(owners_overrides(self.pipeline, overrides))):
            raise RefusedError(f"Only an owner of {self.name} may override {', '.join(guarded)}.")
        return effective_runtime(self.project, self.pipeline, overrides)

    def launch(self, overrides: Overrides, corrections: str | None = None) -> Response:
        config = run_config(self.project, self.pipeline, self.runtime(overrides))
        tags = {names.LAUNCHED_BY_TAG: self.user, names.USER_TAG: self.user}
        tags[names.PIPELINE_TAG] = names.prefixed(self.project, self.name)
        tags |= {names.CORRECTIONS_TAG: corrections} if corrections else {}
        return self.redirect("runs", self.launcher.launch(self.project, self.name, config, tags))


def rendered(template: str, request: Request, status: int, /, **values: Any) -> Response:
    html = _templates().get_template(template).render(root=request.scope["root_path"], **values)
    return HTMLResponse(html.encode(errors="replace"), status)


@cache
def _templates() -> Environment:
    loader = PackageLoader(__package__)
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters.update(plural=plural, number="{:,}".format, time=_time)
    return templates


def _time(time: float | str | datetime) -> str:
    if not isinstance(time, datetime):
        time = datetime.fromisoformat(time) if isinstance(time, str) else datetime.fromtimestamp(time, UTC)
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
