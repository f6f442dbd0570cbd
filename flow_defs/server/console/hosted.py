"""`flow_defs.console_app`: the console for a host of your own, beside a Dagster deployment that has the project."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dagster as dg
from dagster_graphql import DagsterGraphQLClient, DagsterGraphQLClientError
from starlette.applications import Starlette
from starlette.requests import Request

from flow_defs.orchestration.names import key_prefix_of, prefixed
from flow_defs.problems import OutageError
from flow_defs.server.access.roles import Identity, PolicyFiles
from flow_defs.server.console.admission import admit_identified
from flow_defs.server.console.app import create_console
from flow_defs.spec.project import Project, find_project

_ENDED = (dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED)
_SECONDS_TO_ANSWER = 30


def console_app(
    project: Path | str | None = None,
    *,
    identify: Callable[[Request], tuple[str, Iterable[str]] | None],
    dagster_url: str,
    key_prefix: str | Sequence[str] = (),
) -> Starlette:
    """An ASGI app. `identify` gives a request's user and groups, or None for someone who has not signed in.

    It launches runs through the Dagster webserver at `dagster_url`.
    """

    def identity(request: Request) -> Identity | None:
        found = identify(request)
        return Identity(found[0], frozenset(found[1])) if found else None

    url, policies = dagster_url.rstrip("/"), PolicyFiles(find_project(project))
    return create_console(policies, admit_identified(identity), _GraphQlLauncher(url), url, key_prefix_of(key_prefix))


class _GraphQlLauncher:
    def __init__(self, url: str) -> None:
        self._url = url

    def launch(self, project: Project, pipeline: str, config: Mapping[str, Any], tags: Mapping[str, str]) -> str:
        job = prefixed(project, pipeline)
        try:
            return self._client().submit_job_execution(job, run_config=config, tags=dict(tags))
        except DagsterGraphQLClientError:
            raise OutageError(f"Dagster at {self._url} cannot be reached, or has refused a run of {job}.") from None

    def has_ended(self, run_id: str) -> bool:
        try:
            return self._client().get_run_status(run_id) in _ENDED
        except DagsterGraphQLClientError:
            return True

    def _client(self) -> DagsterGraphQLClient:
        """One cannot be shared between threads."""
        parts = urlsplit(self._url)
        is_secure = parts.scheme == "https"
        return DagsterGraphQLClient(parts.netloc + parts.path, use_https=is_secure, timeout=_SECONDS_TO_ANSWER)
