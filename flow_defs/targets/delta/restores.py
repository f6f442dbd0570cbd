"""Which loads a RESTORE has taken out of a Delta table."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from deltalake import DeltaTable

from flow_defs.problems import OutageError
from flow_defs.targets.delta.log import Log, data_files
from flow_defs.targets.table import UnknownContentError

_FEW_ENTRIES = 20


def undone_loads(log: Log, delta: DeltaTable, pipeline: str, since_version: int) -> set[int]:
    """Restores up to `since_version` have been dealt with."""
    if not any(map(_is_restore, _commits_between(log, since_version, delta.version()))):
        return set()
    commits = sorted(log.history(delta.version()), key=lambda commit: commit["version"], reverse=True)
    undone = set()
    restored_to = delta.version()
    for commit in commits:
        if commit["version"] <= restored_to:
            if _is_restore(commit) and commit["version"] > since_version:
                restored_to = _restored_version(log, commit)
        elif commit.get("flow.pipeline") == pipeline:
            undone.add(int(commit["flow.load"]))
        elif _is_restore(commit) and undone and _restored_version(log, commit) < restored_to:
            # Then it may hold rows under a load's first marker, which were since loaded again under another.
            raise UnknownContentError("it was restored to a version that an earlier restore had undone")
    if commits[-1]["version"] > restored_to + 1:
        raise UnknownContentError("it was restored to a version that its log no longer reaches")
    return undone


def _commits_between(log: Log, version: int, last: int) -> list[dict[str, Any]]:
    if last - version > _FEW_ENTRIES:
        return log.history(last, last - version)
    # deltalake would list the whole log first.
    entries = (log.entry(later) or () for later in range(version + 1, last + 1))
    return [action["commitInfo"] for actions in entries for action in actions if "commitInfo" in action]


def _is_restore(commit: Mapping[str, Any]) -> bool:
    return commit.get("operation") == "RESTORE"


def _restored_version(log: Log, commit: Mapping[str, Any]) -> int:
    """A restore to a time names no version, and Spark writes that time without its zone. So the files must tell."""
    stated = str(commit.get("operationParameters", {}).get("version"))
    if stated.isdigit():
        return int(stated)
    version = _last_version_with_the_files_of(log, commit["version"])
    if version is None or not _have_same_files(log, version, commit["version"]):
        raise UnknownContentError("it was restored to a version that its log no longer shows")
    return version


def _last_version_with_the_files_of(log: Log, version: int) -> int | None:
    """Takes the entries back one by one, until no file differs."""
    is_there_at_the_end: dict[str, bool] = {}
    differing: set[str] = set()
    for undone in range(version, 0, -1):
        actions = log.entry(undone)
        if actions is None:
            return None
        for action in actions:
            if file := action.get("add") or action.get("remove"):
                path, is_added = unquote(file["path"]), "add" in action
                was_there_before = not is_added
                if is_there_at_the_end.setdefault(path, is_added) == was_there_before:
                    differing.discard(path)
                else:
                    differing.add(path)
        if not differing:
            return undone - 1
    return None


def _have_same_files(log: Log, *versions: int) -> bool:
    try:
        snapshots = [log.open(version) for version in versions]
    except OutageError:
        if log.reaches(min(versions)):
            raise
        return False
    first, second = ([file.path for file in data_files(delta)] if delta else None for delta in snapshots)
    return first is not None and first == second
