"""Steps 4 and 5: commit each table once, then tell the ledger. Anyone may repeat either, at any time."""

from collections.abc import Mapping
from functools import partial

from sqlalchemy import delete

from flow_defs.ledger import tables
from flow_defs.ledger.effects import record_commit
from flow_defs.ledger.loads import close, state_of
from flow_defs.load.decision import Decision
from flow_defs.load.result import Result
from flow_defs.load.retries import with_retries
from flow_defs.problems import FlowError, OutageError
from flow_defs.services import Services
from flow_defs.storage.store import ChangedError
from flow_defs.targets.change import Change
from flow_defs.targets.table import CannotCommitError


def carry_out(services: Services, decision: Decision) -> Result:
    marks = {}
    for change in decision.changes:
        version = with_retries(decision.write_retries, partial(_commit, services, decision, change))
        marks[change.target] = (change.table_id, version)
    with_retries(decision.write_retries, partial(finish, services, decision, marks))
    return decision.result


def _commit(services: Services, decision: Decision, change: Change) -> int:
    row = services.ledger.loads.get(decision.load)
    if row is None or row.state not in ("decided", "committed"):
        raise FlowError("This load was abandoned by flow recover.")
    table = services.warehouse.table_in(change.system, change.target)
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
        way_out = f"If that cannot be mended: flow recover {decision.pipeline} --abandon"
        raise CannotCommitError(f"The load cannot be committed to {change.target}. {error} {way_out}") from None


def finish(services: Services, decision: Decision, marks: Mapping[str, tuple[str, int]]) -> None:
    with services.ledger.database.transaction() as connection:
        if state_of(connection, decision.load) == "decided":
            record_commit(connection, decision.load, decision.effects, marks)
            connection.execute(delete(tables.chunks).where(tables.chunks.c.pipeline == decision.pipeline))
            close(connection, decision.load, "committed")
