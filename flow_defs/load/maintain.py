"""`flow maintain`: compacts and vacuums each table under its lock, and drops bookkeeping that is no longer needed."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from sqlalchemy import delete, select

from flow_defs.ledger import tables
from flow_defs.ledger.owed import holders
from flow_defs.load.deciding.history import WriteHistory
from flow_defs.load.plan import Plan
from flow_defs.load.progress import Progress
from flow_defs.load.retries import with_retries
from flow_defs.load.turns import exclusive
from flow_defs.problems import UsageError, suggest
from flow_defs.rejects.store import open_errors
from flow_defs.services import Services
from flow_defs.spec.maintenance import JOB_NAME
from flow_defs.targets.delta.table import DeltaTarget
from flow_defs.targets.snapshot import Snapshot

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
            table = services.warehouse.table(name)
            if table.state() is not None:
                compacted = with_retries(3, table.compact)
                # Only now: a load that begins after this look reads the version that the lock keeps current.
                keep = _still_read(services, name)
                removed = 0 if keep is None else with_retries(3, partial(table.vacuum, keep, retention_hours))
                done[name] = {"files_compacted": compacted, "files_removed": removed}
                _prune_history(services, name)
    _prune_digests(services, retention_hours)
    long_ago, loads = time.time() - _RUN_HISTORY_DAYS * 86_400, tables.loads.c
    services.ledger.database.execute(delete(tables.runs).where(tables.runs.c.ended_at < long_ago))
    services.ledger.database.execute(
        delete(tables.loads).where(loads.state == "discarded", loads.load < long_ago * 1000)
    )
    return done


def _still_read(services: Services, name: str) -> list[Snapshot] | None:
    """The versions that pipelines last read, and those that open loads are reading. None if that is not known yet."""
    table, loads = services.warehouse.table(name), services.ledger.loads
    state = table.state()
    if not isinstance(table, DeltaTarget) or state is None:
        return []
    readers = {p.name for p in services.project.pipelines.values() if name in (p.source.table, *p.lookup_names)}
    positions: list[dict[str, Any] | None] = []
    # Open loads first: one that ends meanwhile has by then moved its pipeline's position.
    for row in services.ledger.database.rows(
        select(tables.loads).where(tables.loads.c.state.in_(("staging", "decided")))
    ):
        if row.plan is None and row.pipeline in readers:
            return None
        if row.plan:
            plan = Plan.model_validate_json(row.plan)
            positions.append(plan.selection.effects.position)
            if pinned := plan.lookups.get(name):
                positions.append({"table_id": pinned.table_id, "version": pinned.version})
    for row in (row for row in loads.pipelines() if "table_id" in (row.position or ())):
        positions += _needed_positions(services, row.pipeline)
    versions = {position["version"] for position in positions if position and position.get("table_id") == state.id}
    return [snapshot for version in versions if version <= state.version and (snapshot := table.snapshot_at(version))]


def _needed_positions(services: Services, pipeline: str) -> list[dict[str, Any]]:
    """Where it stands, where its last load ended, and the ends of what a table is owed."""
    loads = services.ledger.loads
    read = [row for row in loads.committed(pipeline) if row.position and holders(row, row.targets)]
    owed = (position for row in loads.owed(pipeline) for position in (row.position_before, row.position) if position)
    return [loads.position(pipeline), *(row.position for row in read[-1:]), *owed]


def _prune_history(services: Services, target: str) -> None:
    """Only writes since the oldest open error record can supersede one."""
    history, errors = tables.history.c, tables.errors.c
    oldest = float("inf")
    writers = {row.pipeline for row in services.ledger.database.rows(select(errors.pipeline).distinct())}
    with services.sql() as sql:
        for pipeline in writers:
            if target in services.ledger.loads.marks(pipeline) and (view := open_errors(services, sql, pipeline)):
                oldest = min(oldest, sql.value(f"SELECT min(part_load) FROM {view} WHERE committed") or oldest)
    for row in services.ledger.database.rows(select(tables.history).where(history.target == target)):
        if row.load < oldest:
            this = (history.target == target) & (history.pipeline == row.pipeline) & (history.load == row.load)
            services.ledger.database.execute(delete(tables.history).where(this))
            services.metadata_store.delete(filter(None, [WriteHistory.model_validate_json(row.entry).blob]))


def _prune_digests(services: Services, retention_hours: int) -> None:
    for row in services.ledger.loads.pipelines():
        if row.position and "digests" in row.position and row.open_load is None:
            needed = {position.get("digests") for position in _needed_positions(services, row.pipeline)}
            before = min(time.time() - retention_hours * 3600, row.last_load / 1000)
            old = [
                entry.path
                for entry in services.metadata_store.list(f"{row.pipeline}/digests")
                if entry.changed < before
            ]
            services.metadata_store.delete(set(old) - needed)
