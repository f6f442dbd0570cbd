"""Who holds which role, and which pipelines a job, run, asset, sensor or schedule belongs to."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import dagster as dg

from flow_defs.orchestration import names
from flow_defs.spec.options import GROUP_PREFIX, comparable_entry
from flow_defs.spec.project import PIPELINES_FOLDER, SETTINGS_FILE, Project, read_project

ASSET_JOB = "__ASSET_JOB"


class Role(IntEnum):
    NONE = 0
    VIEWER = 1
    EDITOR = 2
    OWNER = 3


class RefusedError(Exception):
    """Its message goes to the caller."""


@dataclass(frozen=True)
class Identity:
    user: str
    groups: frozenset[str] = frozenset()

    def is_among(self, entries: Iterable[str]) -> bool:
        return any(
            entry.removeprefix(GROUP_PREFIX) in self.groups
            if entry.startswith(GROUP_PREFIX)
            else comparable_entry(entry) == comparable_entry(self.user)
            for entry in entries
        )


class Policy:
    """The project's files at one moment."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.pipelines = {file.name: file.pipeline for file in project.files if file.pipeline}
        self.makers: dict[dg.AssetKey, set[str]] = defaultdict(set)
        self.readers: dict[dg.AssetKey, set[str]] = defaultdict(set)
        for name, pipeline in self.pipelines.items():
            source = pipeline.source
            own = [names.pipeline_key(project, name), names.broken_key(project, project.file(name))]
            own += [names.collection_key(project, pipeline), names.schema_key(project, pipeline)]
            written = project.settings.with_histories(pipeline.target_names)
            own += [names.target_key(project, target) for target in written]
            read = [names.target_key(project, target) for target in pipeline.targets_read]
            for key in own:
                self.makers[key].add(name)
            for key in read + ([names.system_key(project, source.system)] if source.system else []):
                self.readers[key].add(name)

    def of_assets(self, keys: Iterable[dg.AssetKey]) -> set[str]:
        """The pipelines that write them. An asset that none writes stands for the project, which is the admins'."""
        return {name for key in keys for name in self.makers.get(key) or {""}}

    def of_job(self, job_name: str, selection: Collection[dg.AssetKey] | None) -> set[str]:
        return self.of_assets(selection or ()) if job_name == ASSET_JOB else {job_name}


def of_instigator(name: str) -> set[str]:
    pipeline, _, kind = name.rpartition("_")
    return {pipeline} if kind in ("sync", "events", "schedule") else set()


class PolicyFiles:
    """Reads the project again whenever one of its files has changed, so that roles need no restart."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._latest: tuple[object, Policy] | None = None

    def current(self) -> Policy:
        paths = [self._root / SETTINGS_FILE, *(self._root / PIPELINES_FOLDER).rglob("*")]
        stamp = [_stamp(path) for path in paths]
        with self._lock:
            if self._latest is None or self._latest[0] != stamp:
                self._latest = stamp, Policy(read_project(self._root))
            return self._latest[1]


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return path, status.st_ino, status.st_size, status.st_ctime_ns


class Rights:
    """One person's roles under one policy."""

    def __init__(self, policy: Policy, identity: Identity, *, is_admin: bool = False) -> None:
        self.policy = policy
        self.identity = identity
        self.is_admin = is_admin or identity.is_among(policy.project.settings.admins)

    def role(self, name: str) -> Role:
        if name not in self.policy.pipelines:
            return Role.NONE
        access = self.policy.pipelines[name].access
        holders = {Role.OWNER: access.owners, Role.EDITOR: access.editors, Role.VIEWER: access.viewers}
        return next((role for role, entries in holders.items() if self.identity.is_among(entries)), Role.NONE)

    def holds(self, role: Role, pipelines: Collection[str]) -> bool:
        """On every one of them. What belongs to no pipeline is for admins."""
        return self.is_admin or (bool(pipelines) and all(self.role(name) >= role for name in pipelines))

    def require(self, role: Role, pipelines: Collection[str]) -> None:
        if not self.holds(role, pipelines):
            raise RefusedError(f"This needs the {role.name.lower()} role on every pipeline that it touches.")

    def require_admin(self) -> None:
        if not self.is_admin:
            raise RefusedError("This is for the project's admins.")

    def sees_values(self, pipelines: Collection[str]) -> bool:
        """Of the records of every one of them."""

        def may_see(name: str) -> bool:
            role = self.role(name)
            return role == Role.OWNER or bool(role and self.identity.is_among(self.policy.pipelines[name].access.data))

        return self.is_admin or (bool(pipelines) and all(map(may_see, pipelines)))

    def sees_asset(self, key: dg.AssetKey) -> bool:
        """A system or a target is seen by the viewers of any pipeline that uses it."""
        users = [*self.policy.makers.get(key, ()), *self.policy.readers.get(key, ())]
        return self.is_admin or any(self.role(name) for name in users)
