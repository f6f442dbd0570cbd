"""`flow maintain`: compacts and vacuums each table under its lock, and drops bookkeeping that is no longer needed."""

import math
import time
from collections.abc import Sequence
from functools import partial

from flow_defs.ledger.records import LoadId
from flow_defs.ledger.updates import MoveCheckpoint, find_update
from flow_defs.load.plan import Plan, saved_plan
from flow_defs.problems import UsageError, suggest
from flow_defs.rejects.store import open_errors
from flow_defs.services import Services
from flow_defs.sources.tables.retention import prune_digests, versions_still_read
from flow_defs.spec.log_needs import can_be_late
from flow_defs.spec.maintenance import JOB_NAME
from flow_defs.targets.snapshot import Snapshot
from flow_defs.targets.table import Table
from flow_defs.transaction.locks import exclusive
from flow_defs.transaction.progress import Progress
from flow_defs.transaction.retries import with_retries
from flow_defs.transaction.write_log import WriteLog

_RUN_HISTORY_DAYS = 90


def maintain(
    services: Services, targets: Sequence[str], retention_hours: int, progress: Progress
) -> dict[str, dict[str, int]]:
    for name in set(targets) - set(services.settings.targets):
        raise UsageError(f"There is no target '{name}'. {suggest(name, services.settings.targets)}")
    if retention_hours < 0:
        raise UsageError("The retention cannot be negative.")
    done = {}
    for name in targets or services.settings.targets:
        with exclusive(services, JOB_NAME, [name], progress):
            if services.warehouse.table(name).state() is not None:
                done[name] = _maintain_table(services, services.warehouse.table(name), retention_hours)
                _prune_write_log(services, name, retention_hours)
    prune_digests(services, retention_hours)
    long_ago = time.time() - _RUN_HISTORY_DAYS * 86_400
    services.ledger.runs.forget_ended(long_ago)
    services.ledger.loads.forget_discarded(long_ago)
    return done


def _maintain_table(services: Services, table: Table, retention_hours: int) -> dict[str, int]:
    compacted = with_retries(3, table.compact)
    # Only now: a load that begins after this look reads the version that the lock keeps current.
    keep = _still_read(services, table)
    removed = 0 if keep is None else with_retries(3, partial(table.vacuum, keep, retention_hours))
    return {"files_compacted": compacted, "files_removed": removed}


def _still_read(services: Services, table: Table) -> list[Snapshot] | None:
    """The versions that pipelines last read, and those that open loads are reading. None if that is not known yet."""
    state = table.state()
    if state is None or not table.has_versions:
        return []
    # Open loads first: one that ends meanwhile has by then moved its pipeline's checkpoint.
    plans = _open_plans(services, table.name)
    if plans is None:
        return None
    moves = filter(None, (find_update(plan.selection.updates, MoveCheckpoint) for plan in plans))
    versions = versions_still_read(services, state.id, [move.after for move in moves])
    lookups = filter(None, (plan.lookups.get(table.name) for plan in plans))
    versions |= {lookup.version for lookup in lookups if lookup.table_id == state.id}
    return list(filter(None, (table.snapshot_at(version) for version in versions if version <= state.version)))


def _open_plans(services: Services, target: str) -> list[Plan] | None:
    """None if a pipeline that reads the target is still planning."""
    readers = {name for name, pipeline in services.project.pipelines.items() if target in pipeline.targets_read}
    plans = []
    for load in services.ledger.loads.all_open():
        if plan := saved_plan(services.ledger, load.id):
            plans.append(plan)
        elif load.pipeline in readers:
            return None
    return plans


def _prune_write_log(services: Services, target: str, retention_hours: int) -> None:
    """Drops the entries from before an overwrite, and the temporary ones that no open error record can meet."""
    log = WriteLog.of(services, target)
    overwritten = log.all_entries[: len(log.all_entries) - len(log.entries)]
    # A restore of the table may still bring them back into use.
    is_old = bool(log.entries) and log.entries[0].sequence / 1000 <= time.time() - retention_hours * 3600
    needless = overwritten if is_old else []
    if not (services.settings.targets[target].key and can_be_late(services.project, target)):
        oldest = _oldest_open_error(services, target)
        needless += [entry for entry in log.entries if entry.is_temporary and entry.load < oldest]
    for entry in needless:
        services.ledger.write_log.forget(LoadId(entry.pipeline, entry.load), [target])
        services.metadata_store.delete(entry.files)


def _oldest_open_error(services: Services, target: str) -> float:
    """The load that first read it."""
    ledger, oldest = services.ledger, math.inf
    with services.sql() as sql:
        for pipeline in ledger.errors.pipelines():
            if target in ledger.marks.of_pipeline(pipeline) and (view := open_errors(services, sql, pipeline)):
                oldest = min(oldest, sql.value(f"SELECT min(part_load) FROM {view} WHERE committed") or oldest)
    return oldest
