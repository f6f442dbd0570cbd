"""Brings the ledger up to what was decided: enters the loads that only the journal has, or abandons a stuck one."""

from dataclasses import replace

from flow_defs.ledger.handlers import apply_updates
from flow_defs.ledger.records import LoadId, LoadState, Mark
from flow_defs.ledger.updates import MarkFilesLoaded, RecordLoad, StartAfresh, find_update
from flow_defs.problems import FlowError, plural
from flow_defs.rejects.store import forget_missing_errors
from flow_defs.services import Services
from flow_defs.spec.pipeline import Pipeline
from flow_defs.transaction.commit import finish
from flow_defs.transaction.decision import Decision
from flow_defs.transaction.journal import newest_in_journal, open_decision, read_journal


def rebuild_ledger(services: Services, pipeline: Pipeline, holder: LoadId) -> list[str]:
    """`holder` has the lease and the targets' locks."""
    ledger = services.ledger
    missing = _missing_decisions(services, pipeline)
    if not missing:
        return []
    marks = _marks_of_tables_that_have(services, missing[-1])
    with ledger.fenced(holder):
        for decision in missing:
            ledger.loads.enter_committed(decision.load, decision.result.run_id)
            apply_updates(ledger, decision.load, decision.updates)
            for change in decision.changes:
                ledger.marks.forget_row_count(change.target)
        for mark in marks:
            ledger.marks.save(mark)
        # These were archived or deleted long since, so a file under one's name is a new delivery.
        removed = ledger.files.with_after_action(pipeline.name)
        ledger.files.save(pipeline.name, [replace(file, redelivered=True) for file in removed])
        # Records that were delivered and not kept are no longer in the store. Others may be delivered again.
        forget_missing_errors(services, pipeline.name)
    loads = [decision for decision in missing if decision.changes]
    return [f"Entered {plural(len(loads), 'load')} that the ledger did not have."]


def _missing_decisions(services: Services, pipeline: Pipeline) -> list[Decision]:
    """Oldest first. The journal is followed back from the newest load that shows, to one that the ledger has."""
    committed = services.ledger.loads.committed(pipeline.name)
    known = {load.load for load in committed}
    markers = [services.warehouse.table(name).marker(pipeline.name) or 0 for name in pipeline.target_names]
    number = max([*markers, _newest_unknown(services, pipeline.name)])
    missing: list[Decision] = []
    while number and number not in known:
        missing.append(read_journal(services.metadata_store, LoadId(pipeline.name, number)))
        number = missing[-1].previous or 0
    has_other_loads = any(load.targets and load.load > number for load in committed)
    if missing and has_other_loads and find_update(missing[-1].updates, StartAfresh) is None:
        raise FlowError(
            f"The ledger and the tables tell of different histories of {pipeline.name}. "
            "Put back the ledger that goes with these tables, or start a new one and recover again."
        )
    return missing[::-1]


def _newest_unknown(services: Services, pipeline: str) -> int:
    """Tables that were lost along with the ledger do not show the last loads, but the journal does.

    Its newest entry may never have been committed. Then no table has it, so it is loaded once like any lost load.
    """
    ledger, newest = services.ledger, newest_in_journal(services.metadata_store, pipeline)
    if (
        newest is None
        or ledger.loads.get(newest)
        or newest.number <= (ledger.pipelines.get(pipeline).last_committed or 0)
    ):
        return 0
    return 0 if find_update(read_journal(services.metadata_store, newest).updates, StartAfresh) else newest.number


def abandon_decided_load(services: Services, pipeline: str) -> list[str]:
    """Closes it as if it were whole. The rest of the recovery then finds which targets lack it."""
    ledger = services.ledger
    load = ledger.loads.open_load(pipeline)
    decision = open_decision(ledger, load.id) if load else None
    if load is None or decision is None:
        return []
    if ledger.runs.is_alive(pipeline, load.run_id):
        raise FlowError(f"Run {load.run_id} is still committing its load. Stop it first, or let it finish.")
    marks = _marks_of_tables_that_have(services, decision)
    written = find_update(decision.updates, RecordLoad)
    if written and any(mark.target in written.targets for mark in marks):
        if loaded := find_update(decision.updates, MarkFilesLoaded):
            # The other tables still need the files.
            loaded.after = None
        finish(ledger, decision, marks)
    else:
        ledger.loads.close(decision.load, LoadState.DISCARDED)
        for mark in marks:
            ledger.marks.forget_row_count(mark.target)
    return [f"Abandoned the load of run {load.run_id}."]


def _marks_of_tables_that_have(services: Services, decision: Decision) -> list[Mark]:
    """The marks of the tables that have this load, or a later one."""
    marks = []
    for change in decision.changes:
        table = services.warehouse.table_of(change)
        state = table.state()
        if state and state.id == change.table_id and (table.marker(decision.pipeline) or 0) >= decision.number:
            # Version 0 makes the next check look through the table's whole history for a restore.
            marks.append(decision.mark(change, version=0))
    return marks
