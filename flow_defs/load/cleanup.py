"""What follows a load: delivery, archiving and clean-up. Each can be repeated, and none holds up the next load."""

import re
from collections.abc import Callable
from functools import partial

from flow_defs.ledger.records import LoadId
from flow_defs.problems import FlowError, plural
from flow_defs.records.result import Result
from flow_defs.rejects.outbox import deliver, undelivered
from flow_defs.rejects.store import sweep_errors
from flow_defs.services import Services
from flow_defs.sources.opening import feed_of
from flow_defs.sources.run import Run
from flow_defs.transaction.retries import as_outage
from flow_defs.transform.reports import ChunkReport
from flow_defs.upkeep.routine import keep_up


def clean_up(run: Run, load: LoadId, result: Result) -> None:
    """The load is closed. What cannot be done now becomes a warning in the result."""
    services = run.services

    def send_errors() -> list[str]:
        deliver(services, load.pipeline)
        result.undelivered_errors, reasons = undelivered(services, load.pipeline)
        return [
            f"{plural(result.undelivered_errors, 'error record')} not delivered yet. {reason}" for reason in reasons
        ]

    chores: list[Callable[[], list[str] | None]] = [send_errors, lambda: feed_of(run).after_commit(run)]
    chores += [partial(_sweep_staging, services, load), partial(_keep_up, run, load)]
    if run.corrections:
        chores.append(partial(services.staging.delete, [run.corrections]))
    for chore in chores:
        try:
            result.warnings += chore() or []
        except Exception as error:
            if not isinstance(reason := as_outage(error) or error, FlowError):
                raise
            result.warnings.append(f"Some clean-up is left for the next run. {reason}")


def _keep_up(run: Run, load: LoadId) -> None:
    """Upkeep first: one that was interrupted may have left the journal naming files that the ledger does not."""
    keep_up(run.services, run.pipeline)
    # Listing many files after each load would cost more than the load. Upkeep sweeps them too.
    if not run.services.ledger.errors.has_many_groups(load.pipeline):
        sweep_errors(run.services, load)


def _sweep_staging(services: Services, load: LoadId) -> None:
    """Every load up to this one is closed. Only finished chunks, which the next load may reuse, stay."""
    chunks = services.ledger.staging.finished_chunks(load.pipeline).values()
    needed = {blob.path.split("/")[1] for chunk in chunks for blob in ChunkReport.model_validate_json(chunk).blobs}
    for folder in services.staging.folders(load.pipeline):
        # A load's number counts milliseconds. Someone else's folder may be named after a year or a day.
        if re.fullmatch(r"\d{13}", folder) and int(folder) <= load.number and folder not in needed:
            services.staging.delete_folder(f"{load.pipeline}/{folder}")
