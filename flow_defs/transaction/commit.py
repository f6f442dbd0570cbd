"""Steps 4 and 5: commit each table once, then tell the ledger. Anyone may repeat either, at any time."""

from collections.abc import Sequence
from functools import partial

from flow_defs.ledger.handlers import apply_updates
from flow_defs.ledger.ledger import Ledger
from flow_defs.ledger.records import LoadState, Mark
from flow_defs.problems import FlowError, OutageError
from flow_defs.records.result import Result
from flow_defs.services import Services
from flow_defs.storage.store import ChangedError
from flow_defs.targets.change import Change
from flow_defs.targets.table import CannotCommitError
from flow_defs.transaction.decision import Decision
from flow_defs.transaction.retries import with_retries
from flow_defs.transaction.row_counts import compare_row_counts


def carry_out(services: Services, decision: Decision) -> Result:
    retries = decision.write_retries
    marks = []
    for change in decision.changes:
        version = with_retries(retries, partial(commit_table, services, decision, change))
        marks.append(decision.mark(change, version))
    tables = {change.target: services.warehouse.table_of(change) for change in decision.changes}
    table_rows = compare_row_counts(decision.row_counts, tables)
    # If another run has finished this load meanwhile, its locks were gone, and the counts may be of later loads.
    had_the_locks = with_retries(retries, partial(finish, services.ledger, decision, marks))
    return decision.result.model_copy(update={"table_rows": table_rows if had_the_locks else {}})


def commit_table(services: Services, decision: Decision, change: Change) -> int:
    """Gives the table's version."""
    if services.ledger.loads.state(decision.load) not in (LoadState.DECIDED, LoadState.COMMITTED):
        raise FlowError("This load was abandoned by flow recover.")
    table = services.warehouse.table_of(change)
    try:
        try:
            return table.commit(decision.changes, decision.marker)
        except Exception:
            # Whoever finishes a load removes its staged files, perhaps from under a slower attempt.
            missing = next((blob for blob in change.blobs if services.staging.entry(blob.path) is None), None)
            if missing is None:
                raise
            if (table.marker(decision.pipeline) or 0) >= decision.number:
                raise OutageError("Another run committed this load at the same moment.") from None
            raise ChangedError(f"Its staged file {missing.path} is gone.") from None
    except (CannotCommitError, ChangedError) as error:
        way_out = f"If that cannot be fixed: flow recover {decision.pipeline} --abandon"
        raise CannotCommitError(f"The load cannot be committed to {change.target}. {error} {way_out}") from None


def finish(ledger: Ledger, decision: Decision, marks: Sequence[Mark]) -> bool:
    """False if it was finished already. `marks` are of the tables that have the load: all, unless it is abandoned."""
    committed = {mark.target for mark in marks}
    with ledger.transaction():
        if ledger.loads.state(decision.load) != LoadState.DECIDED:
            return False
        apply_updates(ledger, decision.load, decision.updates)
        for mark in marks:
            ledger.marks.save(mark)
        for count in decision.row_counts:
            if count.target in committed:
                ledger.marks.save_row_count(count)
        for target in committed - {count.target for count in decision.row_counts}:
            ledger.marks.forget_row_count(target)
        ledger.staging.forget_chunks(decision.pipeline)
        ledger.loads.close(decision.load, LoadState.COMMITTED)
    return True
