"""Everything that `flow dev` and `flow serve` take from Dagster's private side. test_hooks.py holds Dagster to it."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import dagster as dg
import yaml
from dagster._cli.proxy_server_manager import ProxyServerManager
from dagster._core.definitions.selector import JobSelector, JobSubsetSelector
from dagster._core.snap.snap_to_yaml import default_values_yaml_from_type_snap
from dagster._core.workspace.context import WorkspaceProcessContext, WorkspaceRequestContext
from dagster._core.workspace.load_target import WorkspaceFileTarget
from dagster._core.workspace.permissions import PermissionResult, Permissions
from dagster_graphql.implementation.execution.run_lifecycle import create_valid_pipeline_run
from dagster_graphql.implementation.utils import ExecutionMetadata, ExecutionParams, UserFacingGraphQLError
from dagster_graphql.schema.errors import GraphenePythonError, GrapheneUnauthorizedError
from dagster_graphql.schema.runs import GrapheneRunTags, parse_run_config_input
from dagster_shared.error import SerializableErrorInfo
from dagster_shared.record import copy
from dagster_webserver.webserver import DagsterWebserver
from starlette.applications import Starlette
from starlette.requests import HTTPConnection

from flow_defs.orchestration.instance import LOCATION_NAME
from flow_defs.problems import FlowError
from flow_defs.server.access.roles import ASSET_JOB, RefusedError, Rights, Role, of_instigator
from flow_defs.spec.project import Project

Workspace = WorkspaceProcessContext
DAEMON_COMMAND = ("-m", "dagster._daemon", "run")
_REPOSITORY = "__repository__"
_ID_SEPARATOR = "::"
_OFFERED_TO: dict[str, Role] = {
    Permissions.LAUNCH_PIPELINE_EXECUTION: Role.EDITOR,
    Permissions.SENSOR_DRY_RUN: Role.EDITOR,
    Permissions.SCHEDULE_DRY_RUN: Role.EDITOR,
    Permissions.WIPE_ASSETS: Role.OWNER,
}


class UserContext(WorkspaceRequestContext):
    """One caller's view of Dagster. Dagster's own checks pass once a rule has unlocked it."""

    def __init__(self, workspace: WorkspaceProcessContext, connection: HTTPConnection) -> None:
        self.connection = connection
        self.rights: Rights = connection.auth
        self._runs: dict[str, dg.DagsterRun | None] = {}
        super().__init__(
            workspace.instance,
            workspace.get_current_workspace(),
            workspace,
            workspace.version,
            connection,
            read_only=not self.rights.is_admin,
        )

    def unlock(self) -> None:
        self._read_only = False

    def permissions_for_location(self, *, location_name: str) -> Mapping[str, PermissionResult]:
        """The permissions for pages about the whole location, offered to whoever could use them somewhere."""
        highest = max(map(self.rights.role, self.rights.policy.pipelines), default=Role.NONE)
        offered = {name: PermissionResult(True, None) for name, role in _OFFERED_TO.items() if highest >= role}
        return {**super().permissions_for_location(location_name=location_name), **offered}

    def run(self, run_id: str) -> dg.DagsterRun | None:
        if run_id not in self._runs:
            self._runs[run_id] = self.instance.get_run_by_id(run_id)
        return self._runs[run_id]

    def of_run(self, run: dg.DagsterRun | str | None) -> set[str]:
        run = self.run(run) if isinstance(run, str) else run
        if run is None or (run.remote_job_origin and run.remote_job_origin.location_name != LOCATION_NAME):
            return set()
        return self.rights.policy.of_job(run.job_name, run.asset_selection)

    def of_instigator_id(self, compound_id: str) -> set[str]:
        """The pipelines of a sensor or schedule. Dagster has two ids for one, and takes them apart or joined."""
        found = [of_instigator(self._instigator_names.get(part, "")) for part in compound_id.split(_ID_SEPARATOR)]
        return set.union(*found) if all(found) else set()

    @cached_property
    def _instigator_names(self) -> dict[str, str]:
        instigators: list[Any] = []
        for location in self.code_locations:
            for repository in location.get_repositories().values():
                instigators += [*repository.get_sensors(), *repository.get_schedules()]
        return {one_id: one.name for one in instigators for one_id in (one.get_remote_origin_id(), one.selector_id)}

    def job_defaults(self, job_name: str) -> tuple[Mapping[str, Any], Mapping[str, str]]:
        """The run config and the tags with which the Launchpad starts."""
        selector = JobSelector(location_name=LOCATION_NAME, repository_name=_REPOSITORY, job_name=job_name)
        if not self.has_job(selector):
            return {}, {}
        job = self.get_full_job(selector)
        schema = job.config_schema_snapshot
        root = schema.get_config_snap(job.root_config_key or "")
        return yaml.safe_load(default_values_yaml_from_type_snap(schema, root)) or {}, {**job.tags, **job.run_tags}


def _of_job(job: Any) -> set[str]:
    if job.name != ASSET_JOB:
        return {job.name}
    # Each pipeline is one node, with the pipeline's name.
    return {node.node_name for node in job.job_snapshot.dep_structure_snapshot.node_invocation_snaps}


def _of_event(request: UserContext, event: Any) -> set[str]:
    if event.runId and request.run(event.runId):
        return request.of_run(event.runId)
    return request.rights.policy.of_assets([event.resolve_assetKey(None).to_asset_key()])


def _of_dry_run(tick: Any) -> set[str]:
    return of_instigator(tick._selector.instigator_name)


def _key(key: Any) -> dg.AssetKey:
    return dg.AssetKey(key.path)


# For the GraphQL types that belong to pipelines: which ones an object belongs to.
PIPELINES_OF: dict[str, Callable[[UserContext, Any], set[str]]] = {
    "Run": lambda request, run: request.of_run(run.dagster_run),
    "RunStepStats": lambda request, stats: request.of_run(stats.runId),
    "Pipeline": lambda _, job: _of_job(job.get_represented_job()),
    "Job": lambda _, job: _of_job(job.get_represented_job()),
    "PipelineSnapshot": lambda _, job: _of_job(job.get_represented_job()),
    "Graph": lambda _, graph: _of_job(graph._remote_job),
    "NodeInvocationSite": lambda _, site: _of_job(site.pipeline.get_represented_job()),
    "UsedSolid": lambda _, used: {site.solidHandle.handleID.path[0] for site in used.invocations},
    "Sensor": lambda _, sensor: of_instigator(sensor.name),
    "Schedule": lambda _, schedule: of_instigator(schedule.name),
    "InstigationState": lambda _, state: of_instigator(state._instigator_state.instigator_name),
    "InstigationTick": lambda request, tick: request.of_instigator_id(tick._instigator_origin_id),
    "DryRunInstigationTick": lambda _, tick: _of_dry_run(tick),
    "MaterializationEvent": _of_event,
    "ObservationEvent": _of_event,
    "FailedToMaterializeEvent": _of_event,
    "AssetCheckExecution": lambda request, execution: (
        request.of_run(execution.runId) or request.rights.policy.of_assets([execution._execution.key.asset_key])
    ),
    "PartitionBackfill": lambda *_: set(),
}

# For the GraphQL types that describe an asset: its key.
ASSET_OF: dict[str, Callable[[Any], dg.AssetKey]] = {
    "Asset": lambda asset: asset._asset_key,
    "AssetRecord": lambda record: _key(record.key),
    "AssetNode": lambda node: node._asset_node_snap.asset_key,
    "AssetDependency": lambda dependency: dependency._asset_key,
    "AssetLatestInfo": lambda info: _key(info.assetKey),
    "AssetCheck": lambda check: check._asset_check.asset_key,
}


def type_name(value: object) -> str | None:
    return getattr(getattr(value, "_meta", None), "name", None)


def refusal_objects(message: str) -> dict[str, object]:
    """A refusal as each GraphQL error type, in order of preference, for the results that are unions with errors."""
    return {
        "UnauthorizedError": GrapheneUnauthorizedError(message),  # type: ignore[no-untyped-call]
        "PythonError": GraphenePythonError(SerializableErrorInfo(message, [], "Unauthorized")),  # type: ignore[no-untyped-call]
    }


def no_run_tags() -> object:
    return GrapheneRunTags(tags=[])


def parsed_run_config(data: Any) -> Any:
    """The run config, parsed. Text that is not YAML stays text."""
    return parse_run_config_input(data or {}, raise_on_error=False) or {}


class NarrowedRunsFilter:
    """Stands in for a `RunsFilter` argument, so that pages and counts are of the runs with these values of a tag."""

    def __init__(self, given: Any, tag: str, values: Sequence[str]) -> None:
        self._filter: dg.RunsFilter = given.to_selector() if given else dg.RunsFilter()
        asked = self._filter.tags.get(tag)
        self._tags = {**self._filter.tags, tag: [value for value in values if asked in (None, value)] or [""]}

    def to_selector(self) -> dg.RunsFilter:
        return copy(self._filter, tags=self._tags)


class Webserver(DagsterWebserver[WorkspaceProcessContext, UserContext]):
    def _make_request_context(self, conn: HTTPConnection) -> UserContext:
        return UserContext(self._process_context, conn)

    @property
    def schema(self) -> Any:
        return self._graphene_schema.graphql_schema

    def _determine_status_code(self, resolver_errors: Any, captured_errors: list[Exception]) -> int:
        if any(isinstance(error.original_error, RefusedError) for error in resolver_errors or ()):
            return 403
        return super()._determine_status_code(resolver_errors, captured_errors)


@contextmanager
def shared_code_server(instance: dg.DagsterInstance, workspace: Path) -> Iterator[str]:
    """Starts a code server for both the UI and the daemon, as `dagster dev` does, so that a reload reaches both.

    Gives a workspace file's text.
    """
    with ProxyServerManager(instance, WorkspaceFileTarget(paths=[str(workspace)]), "WARNING") as servers:
        yield yaml.safe_dump({"load_from": servers.get_code_server_specs()})


@contextmanager
def open_workspace(instance: dg.DagsterInstance, workspace: Path) -> Iterator[Workspace]:
    logging.getLogger("dagster").setLevel(logging.WARNING)
    instance.optimize_for_webserver(statement_timeout=15_000, pool_recycle=3600, max_overflow=20)
    target = WorkspaceFileTarget(paths=[str(workspace)])
    with WorkspaceProcessContext(instance, target, version=dg.__version__) as context:
        yield context


def unguarded_app(workspace: Workspace) -> Starlette:
    return DagsterWebserver(workspace).create_asgi_app()


class WorkspaceLauncher:
    """Submits a run as the Launchpad does."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def launch(self, project: Project, pipeline: str, config: Mapping[str, Any], tags: Mapping[str, str]) -> str:
        request = self._workspace.create_request_context()
        if not request.has_job(JobSelector(LOCATION_NAME, _REPOSITORY, pipeline)):
            raise FlowError(f"Dagster has no job {pipeline} yet. Reload its definitions, and try again.")
        selector = JobSubsetSelector(LOCATION_NAME, _REPOSITORY, pipeline, None)
        parameters = ExecutionParams(selector, config, "default", ExecutionMetadata(None, tags), None)
        try:
            run = create_valid_pipeline_run(request, request.get_full_job(selector), parameters)
        except UserFacingGraphQLError:
            raise FlowError(f"Dagster has an older {pipeline}. Reload its definitions, and try again.") from None
        return request.instance.submit_run(run.run_id, request).run_id

    def has_ended(self, run_id: str) -> bool:
        run = self._workspace.instance.get_run_by_id(run_id)
        return run is None or run.is_finished
