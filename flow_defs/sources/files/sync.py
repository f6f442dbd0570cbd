"""Brings the ledger's file list up to date with the listing. Names and timestamps decide nothing."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from flow_defs.ledger.database import AnyRow
from flow_defs.problems import FlowError
from flow_defs.services import Services
from flow_defs.sources.files.after import owed_action
from flow_defs.sources.files.collection import Collection
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.runtime import Runtime
from flow_defs.storage.store import ChangedError, Entry, OutOfTimeError, UnreadableError

DELIVERED_AGAIN = "Delivered again with content that was already loaded, so it was not loaded."


class Synced(NamedTuple):
    notes: list[str]
    # Files that there was no time to compare with what was loaded. Their rows are as they were.
    unhashed: list[str]


def sync(services: Services, pipeline: Pipeline, runtime: Runtime) -> list[str]:
    """Gives notes for the operator."""
    return sync_until(services, pipeline, runtime, None).notes


def sync_until(services: Services, pipeline: Pipeline, runtime: Runtime, deadline: float | None) -> Synced:
    """Hashes nothing after `deadline`, a time of the monotonic clock."""
    ledger = services.ledger
    collection = Collection(services, pipeline)
    # Read before listing: a row that a run changes in between has a new revision, and is left alone.
    known = ledger.files.versions(pipeline.name)
    listed = {entry.path: entry for entry in collection.list(runtime.after)}
    now = time.time()

    changes: dict[str, dict[str, Any]] = {}
    changed = []
    for path, entry in listed.items():
        if path not in known:
            if not path.isprintable() and path.encode(errors="replace").decode() != path:
                raise FlowError(f"The name of the file {path!a} is not UTF-8. Rename it.")
            changes[path] = _listed(entry, now) | {"status": "pending"}
        elif known[path][0] != entry.version:
            changed.append(path)
    vanished = [path for path, (version, _) in known.items() if version is not None and path not in listed]

    rows = ledger.files.named(pipeline.name, changed + vanished)
    deliveries = ledger.files.deliveries(pipeline.name, changed)
    doubles = return_doubles(services, pipeline, runtime)
    notes, unhashed = [], []
    for path, row in rows.items():
        if row.status == "processing":
            continue
        if path not in listed:
            status = "processed" if row.status == "processed" or (row.loaded and row.forced) else "missing"
            changes[path] = {"gone": True, "status": status, "error": None, "waits_on": None, "forced": False}
            continue
        earlier = deliveries.get(path, [])
        comparable = earlier if doubles and (row.gone or row.returned) else earlier[-1:]
        try:
            digest = _loaded_digest(collection, listed[path], comparable, deadline)
        except ChangedError:
            continue
        except UnreadableError as error:
            # Taken for new, the same bytes could be loaded twice once they can be read.
            notes.append(f"{path} may have changed since it was loaded, but {error}")
            continue
        except OutOfTimeError:
            unhashed.append(path)
            continue
        changes[path] = _listed(listed[path], now) | _status(row, digest, owed_action(pipeline, runtime))
        if digest and row.gone:
            notes.append(f"{path}: {DELIVERED_AGAIN}")
    ledger.files.change_if_unchanged(pipeline.name, changes, {path: revision for path, (_, revision) in known.items()})
    return Synced(notes, unhashed)


def return_doubles(services: Services, pipeline: Pipeline, runtime: Runtime) -> bool:
    """Only an append would double an older version of a file; elsewhere its return is a correction."""
    return pipeline.appends(services.settings.targets) and runtime.files.on_change != "replace"


def whole_digests(deliveries: Sequence[AnyRow], size: int) -> set[str]:
    """Of those with this size that no table is owed."""
    return {row.digest for row in deliveries if row.size == size and row.only_in is None}


def _listed(entry: Entry, now: float) -> dict[str, Any]:
    changed_at = min(now, max(entry.changed, entry.modified) if entry.modified <= now else entry.changed)
    return {"size": entry.size, "modified": entry.modified, "version": entry.version, "changed_at": changed_at}


def _loaded_digest(
    collection: Collection, entry: Entry, deliveries: Sequence[AnyRow], deadline: float | None
) -> str | None:
    """The file's digest, if those are bytes that every target has."""
    candidates = whole_digests(deliveries, entry.size)
    digest = collection.store.digest(entry.path, entry.version, deadline) if candidates else None
    return digest if digest in candidates else None


def _status(row: AnyRow, loaded_digest: str | None, action: dict[str, Any] | None) -> dict[str, Any]:
    values: dict[str, Any] = {"gone": False, "error": None, "waits_on": None, "loaded": bool(loaded_digest)}
    if row.gone:
        values["archived_to"] = None
    if loaded_digest is None or row.forced:
        return values | {"status": "pending", "note": None, "after": None, "returned": row.returned or row.gone}
    values |= {"status": "processed", "returned": False}
    if row.gone:
        values |= {"note": DELIVERED_AGAIN, "after": action and {**action, "digest": loaded_digest}}
    elif row.after is None and not row.loaded:
        values["after"] = action and {**action, "digest": loaded_digest}
    return values
