"""Removes a table's replaced files and old log entries, apart from what a chain, a running load or a recovery needs."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from flow_defs.ledger.records import UPKEEP_RUN, LoadId
from flow_defs.ledger.updates import MoveCheckpoint, find_update
from flow_defs.records.stored import Stored
from flow_defs.services import Services
from flow_defs.sources.selection import Selection
from flow_defs.sources.tables.retention import versions_still_read
from flow_defs.targets.snapshot import Snapshot
from flow_defs.targets.table import Table, TableState
from flow_defs.transaction.inconsistency import inconsistency
from flow_defs.transaction.journal import newest_in_journal
from flow_defs.transaction.retries import with_retries
from flow_defs.writes.history import is_up_to_date


class _PlannedReads(Stored):
    """The part of a load's plan that says what it reads."""

    selection: Selection
    lookups: dict[str, Snapshot | None] = {}


def sweep_table(services: Services, holder: LoadId, table: Table, retention_hours: float) -> int:
    """`holder` has its lock, so a load that begins later reads the present version. Gives the files removed."""
    state = table.state()
    if state is None or not table.has_versions:
        return 0 if state is None else with_retries(3, partial(table.vacuum, [], retention_hours))
    log_hours = max(services.settings.upkeep.log_days * 24, retention_hours)
    read = _versions_in_use(services, table.name, state, time.time() - retention_hours * 3600)
    if read is None:
        return 0
    keep = list(filter(None, map(table.snapshot_at, read)))
    removed = with_retries(3, partial(table.vacuum, keep, retention_hours))
    unchecked = _versions_to_check_from(services, holder, table.name, state)
    table.expire_log(min([state.version, *read, *unchecked]), time.time() - log_hours * 3600)
    return removed


def _versions_in_use(services: Services, target: str, state: TableState, cutoff: float) -> set[int] | None:
    """Those that pipelines last read, and those that open loads are reading. None if that is not known."""
    readers = {name for name, pipeline in services.project.pipelines.items() if target in pipeline.targets_read}
    writers = services.project.writers(services.settings.targets[target].of or target)
    if any(_awaits_recovery(services, name) for name in {*readers, *writers}):
        return None
    # Open loads first: one that ends meanwhile has by then moved its pipeline's checkpoint.
    plans = []
    for load in services.ledger.loads.all_open():
        if plan := services.ledger.loads.plan(load.id):
            plans.append(_PlannedReads.model_validate_json(plan))
        elif load.pipeline in readers and load.load / 1000 <= cutoff and not load.run_id.startswith(UPKEEP_RUN):
            return None
    moves = filter(None, (find_update(plan.selection.updates, MoveCheckpoint) for plan in plans))
    versions = versions_still_read(services, state.id, [move.after for move in moves])
    lookups = filter(None, (plan.lookups.get(target) for plan in plans))
    versions |= {lookup.version for lookup in lookups if lookup.table_id == state.id}
    return {version for version in versions if version <= state.version}


def _awaits_recovery(services: Services, pipeline: str) -> bool:
    """After a lost ledger, only the journal knows how far it has read, and only the log shows a restore."""
    is_unknown = services.ledger.pipelines.get(pipeline).last_committed is None
    return is_unknown and newest_in_journal(services.metadata_store, pipeline) is not None


def _versions_to_check_from(services: Services, holder: LoadId, target: str, state: TableState) -> Iterator[int]:
    """A pipeline looks for restores from its mark on. An idle one's mark is moved up, or it would hold the log."""
    for mark in services.ledger.marks.of_target(target):
        if mark.table_id != state.id or mark.version >= state.version:
            continue
        is_stale_history = services.settings.targets[target].of and not is_up_to_date(services, target)
        if is_stale_history or inconsistency(services, mark.pipeline, target):
            yield mark.version
            continue
        with services.ledger.fenced(holder):
            services.ledger.marks.save(replace(mark, version=state.version))
