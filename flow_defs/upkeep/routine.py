"""The upkeep that needs no setting and no schedule. Every run looks whether some is due, and so does the daemon."""

import time
from functools import partial

from flow_defs.ledger.records import LoadId
from flow_defs.rejects.store import sweep_errors
from flow_defs.services import Services
from flow_defs.sources.tables.retention import prune_digests
from flow_defs.spec.maintenance import DAY_SECONDS
from flow_defs.spec.pipeline import Pipeline
from flow_defs.transaction.inconsistency import inconsistency
from flow_defs.transaction.ledger_copy import restart_journal
from flow_defs.transaction.locks import exclusive
from flow_defs.transaction.progress import Progress
from flow_defs.transaction.retries import with_retries
from flow_defs.transaction.write_log import reference_log
from flow_defs.upkeep.closed_errors import remove_closed_errors
from flow_defs.upkeep.old_loads import condense_loads
from flow_defs.upkeep.tables import sweep_table
from flow_defs.upkeep.write_logs import condense_write_log, unlisted_files

_LOADS_BETWEEN_COPIES = 100
# A copy of a large ledger is made less often, so that it adds the same to each load.
_COPIED_ROWS_FOR_A_LOAD = 500


def keep_up(services: Services, pipeline: Pipeline) -> None:
    """For a caller that holds no lease."""
    names = services.settings.with_histories(pipeline.target_names)
    tables = [services.warehouse.table(name) for name in names]
    crowded = [table for table in tables if table.has_many_small_files()]
    if not (crowded or any(_due(services, pipeline.name))):
        return
    with exclusive(services, pipeline.name, names, Progress(), is_upkeep=True) as holder:
        if not agrees_with_its_tables(services, pipeline):
            return
        for table in crowded:
            with_retries(3, table.merge_small_files)
        # Again, since another run may have done it meanwhile.
        needs_sweep, needs_copy = _due(services, pipeline.name)
        hours = services.settings.upkeep.replaced_files_days * 24
        if needs_sweep:
            for table in tables:
                sweep_table(services, holder, table, hours)
            sweep_records(services, pipeline, holder, hours)
        elif needs_copy:
            _condense(services, pipeline, holder, hours)


def agrees_with_its_tables(services: Services, pipeline: Pipeline) -> bool:
    """Otherwise `flow recover` is called for, and may need anything that upkeep would remove."""
    has_loaded = services.ledger.pipelines.get(pipeline.name).last_committed is not None
    return has_loaded and not any(map(partial(inconsistency, services, pipeline.name), pipeline.target_names))


def sweep_records(services: Services, pipeline: Pipeline, holder: LoadId, retention_hours: float) -> None:
    """All of a pipeline's upkeep but that of its tables. `holder` has the lease and the targets' locks."""
    ledger, periods, now = services.ledger, services.settings.upkeep, time.time()
    long_ago = now - max(periods.log_days * DAY_SECONDS, retention_hours * 3600)
    ledger.runs.forget_old(pipeline.name, long_ago)
    # A retry takes its input from the plan of the load that failed.
    ledger.loads.forget_discarded(pipeline.name, min(long_ago, now - DAY_SECONDS))
    condense_loads(services, pipeline, holder, long_ago)
    if periods.closed_errors_days is not None:
        remove_closed_errors(services, holder, now - periods.closed_errors_days * DAY_SECONDS, long_ago)
    _condense(services, pipeline, holder, retention_hours)
    prune_digests(services, pipeline.name, retention_hours)
    ledger.pipelines.set_swept(pipeline.name)


def _due(services: Services, pipeline: str) -> tuple[bool, bool]:
    """Whether a sweep for what has expired is due, and whether a copy of the ledger is."""
    known = services.ledger.pipelines.get(pipeline)
    if known.last_committed is None:
        return False, False
    loads = services.ledger.loads.count_after(pipeline, known.copied_in or 0)
    since = known.swept_at or (services.ledger.loads.first(pipeline) or known.last_committed) / 1000
    between_copies = max(_LOADS_BETWEEN_COPIES, (known.copied_rows or 0) // _COPIED_ROWS_FOR_A_LOAD)
    return time.time() - since >= services.settings.upkeep.seconds_between_sweeps, loads >= between_copies


def _condense(services: Services, pipeline: Pipeline, holder: LoadId, retention_hours: float) -> None:
    """The ledger first, then its copy, and only then do files go: the journal names them until it starts again."""
    unlisted = unlisted_files(services, pipeline.name)
    for target in services.settings.with_histories(pipeline.target_names):
        condense_write_log(services, holder, target, retention_hours)
    for name, target_settings in services.settings.targets.items():
        for column in target_settings.references:
            condense_write_log(services, holder, reference_log(name, column), retention_hours)
    restart_journal(services, holder)
    services.metadata_store.delete(unlisted)
    sweep_errors(services, holder)
