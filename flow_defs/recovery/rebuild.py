"""Brings the ledger up to what was decided: enters the loads that only the journal has, or abandons a stuck one."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from flow_defs.ledger.handlers import apply_updates
from flow_defs.ledger.ledger import Ledger
from flow_defs.ledger.records import LoadId, LoadState, Mark
from flow_defs.ledger.updates import MarkFilesLoaded, RecordLoad, StartAfresh, find_update
from flow_defs.problems import FlowError, plural
from flow_defs.rejects.store import forget_missing_errors
from flow_defs.services import Services
from flow_defs.spec.pipeline import Pipeline
from flow_defs.storage.store import Store
from flow_defs.transaction.commit import finish
from flow_defs.transaction.decision import Decision
from flow_defs.transaction.journal import newest_in_journal, open_decision, read_journal
from flow_defs.transaction.ledger_copy import copied_rows, newest_copy


def rebuild_ledger(services: Services, pipeline: Pipeline, holder: LoadId) -> list[str]:
    """`holder` has the lease and the targets' locks."""
    ledger = services.ledger
    missing = _missing_decisions(services, pipeline)
    if not missing:
        return []
    with_the_last = _marks_of_tables_that_have(services, missing[-1])
    with ledger.fenced(holder):
        before = ledger.loads.last_held(pipeline.name)
        enter_decisions(ledger, services.metadata_store, missing)
        if missing[0].ledger_copy and before and not ledger.loads.is_committed(LoadId(pipeline.name, before)):
            raise _different_histories(pipeline.name)
        earlier = ledger.marks.of_pipeline(pipeline.name) if missing[0].ledger_copy else {}
        for mark in with_the_last:
            # The table had no restore that was not dealt with up to the copy's version.
            is_known = mark.target in earlier and earlier[mark.target].table_id == mark.table_id
            ledger.marks.save(replace(mark, version=earlier[mark.target].version) if is_known else mark)
        # These were archived or deleted long since, so a file under one's name is a new delivery.
        removed = ledger.files.with_after_action(pipeline.name)
        ledger.files.save(pipeline.name, [replace(file, redelivered=True) for file in removed])
        # Records that were delivered and not kept are no longer in the store. Others may be delivered again.
        forget_missing_errors(services, pipeline.name)
    loads = plural(sum(bool(decision.changes) for decision in missing), "load")
    if missing[0].ledger_copy:
        return [f"Entered the journal's copy of the ledger, and the {loads} since."]
    return [f"Entered {loads} that the ledger did not have."]


def enter_decisions(ledger: Ledger, journal: Store, decisions: Sequence[Decision]) -> None:
    for decision in decisions:
        if decision.ledger_copy:
            ledger.copies.restore(decision.pipeline, copied_rows(journal, decision.ledger_copy))
            changed = list(ledger.marks.of_pipeline(decision.pipeline))
        else:
            ledger.loads.enter_committed(decision.load, decision.result.run_id)
            changed = [change.target for change in decision.changes]
        apply_updates(ledger, decision.load, decision.updates)
        for target in changed:
            ledger.marks.forget_row_count(target)


def decisions_up_to(journal: Store, last: LoadId, is_known: Callable[[LoadId], bool]) -> list[Decision]:
    """Oldest first. The journal is followed back to a load that is known, or to its start."""
    found: list[Decision] = []
    load = last
    while load.number and not is_known(load):
        found.append(read_journal(journal, load))
        load = LoadId(load.pipeline, found[-1].previous or 0)
    return found[::-1]


def _missing_decisions(services: Services, pipeline: Pipeline) -> list[Decision]:
    """Oldest first, up to the newest load that shows."""
    ledger, name = services.ledger, pipeline.name
    last_known = ledger.pipelines.get(name).last_committed or 0
    shown = [services.warehouse.table(target).marker(name) or 0 for target in pipeline.target_names]
    shown += [number for number in [newest_copy(services.metadata_store, name)] if number > last_known]
    newest = LoadId(name, max([*shown, _newest_unknown(services, name)]))
    missing = decisions_up_to(
        services.metadata_store, newest, lambda load: load.number == last_known or ledger.loads.is_committed(load)
    )
    goes_on = missing and not (missing[0].ledger_copy or find_update(missing[0].updates, StartAfresh))
    if goes_on and (ledger.loads.last_held(name) or 0) > (missing[0].previous or 0):
        raise _different_histories(name)
    return missing


def _different_histories(pipeline: str) -> FlowError:
    return FlowError(
        f"The ledger and the tables tell of different histories of {pipeline}. "
        "Put back the ledger that goes with these tables, or start a new one and recover again."
    )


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
