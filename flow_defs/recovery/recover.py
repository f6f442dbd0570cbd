"""`flow recover`: makes the ledger agree with the tables again, whichever of them was lost or restored.

It loads nothing. It leaves the lost input marked in the ledger, and the next runs reload it: see planner.py.
"""

from flow_defs.ledger.records import LoadId
from flow_defs.recovery.losses import write_off_lost_loads
from flow_defs.recovery.merged_entries import take_apart_missing_entries
from flow_defs.recovery.planner import give_up_gone_input
from flow_defs.recovery.rebuild import abandon_decided_load, rebuild_ledger
from flow_defs.recovery.undone_clearing import require_references_cleared
from flow_defs.rejects.store import forget_missing_errors
from flow_defs.services import Services
from flow_defs.sources.opening import source_of
from flow_defs.sources.source import RecoveryOptions
from flow_defs.spec.pipeline import Pipeline
from flow_defs.transaction.journal import has_journal
from flow_defs.transaction.ledger_copy import restart_journal
from flow_defs.transaction.locks import exclusive
from flow_defs.transaction.progress import Progress


def recover(
    services: Services, pipeline: Pipeline, progress: Progress, options: RecoveryOptions, *, abandon: bool
) -> list[str]:
    """Gives what it did, in sentences."""
    source = source_of(services, pipeline)
    done = abandon_decided_load(services, pipeline.name) if abandon else []
    with exclusive(services, pipeline.name, pipeline.target_names, progress) as holder:
        done += rebuild_ledger(services, pipeline, holder)
        take_apart_missing_entries(services, holder)
        last = LoadId(pipeline.name, services.ledger.pipelines.get(pipeline.name).last_committed or 0)
        has_gap = last.number and not has_journal(services.metadata_store, last)
        done += write_off_lost_loads(services, pipeline, holder, options.replaced)
        if has_gap:
            # The journal is from a backup, or gone.
            restart_journal(services, holder)
        if options.accept_gap:
            done += _give_up_missing_errors(services, holder)
            done += give_up_gone_input(source, holder)
        done += source.relocate(holder, options)
        if not source.pending_reloads():
            require_references_cleared(services, pipeline)
    return done


def _give_up_missing_errors(services: Services, holder: LoadId) -> list[str]:
    with services.ledger.fenced(holder):
        any_missing = forget_missing_errors(services, holder.pipeline)
    return ["Gave up the error records that the error store no longer has."] if any_missing else []
