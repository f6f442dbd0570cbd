"""`flow maintain`: all the upkeep at once, and it compacts each table fully."""

from collections.abc import Sequence

from flow_defs.problems import UsageError, suggest
from flow_defs.services import Services
from flow_defs.spec.maintenance import JOB_NAME
from flow_defs.transaction.locks import exclusive
from flow_defs.transaction.progress import Progress
from flow_defs.transaction.retries import with_retries
from flow_defs.upkeep.routine import agrees_with_its_tables, sweep_records
from flow_defs.upkeep.tables import sweep_table


def maintain(
    services: Services, targets: Sequence[str], retention_hours: float | None, progress: Progress
) -> dict[str, dict[str, int]]:
    for name in set(targets) - set(services.settings.targets):
        raise UsageError(f"There is no target '{name}'. {suggest(name, services.settings.targets)}")
    hours = services.settings.upkeep.replaced_files_days * 24 if retention_hours is None else retention_hours
    if hours < 0:
        raise UsageError("The retention cannot be negative.")
    done = {}
    for name in targets or services.settings.targets:
        with exclusive(services, JOB_NAME, [name], progress, is_upkeep=True) as holder:
            table = services.warehouse.table(name)
            if table.state() is not None:
                compacted = with_retries(3, table.compact)
                done[name] = {
                    "files_compacted": compacted,
                    "files_removed": sweep_table(services, holder, table, hours),
                }
    for pipeline in services.project.pipelines.values():
        names = services.settings.with_histories(pipeline.target_names)
        # One that is loading now does its own upkeep, and is not waited for.
        if done.keys().isdisjoint(names) or services.ledger.loads.open_load(pipeline.name):
            continue
        with exclusive(services, pipeline.name, names, progress, is_upkeep=True) as holder:
            if agrees_with_its_tables(services, pipeline):
                sweep_records(services, pipeline, holder, hours)
    return done
