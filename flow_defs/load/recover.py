"""`flow recover`: makes the ledger agree with the tables again, whichever of them was lost or restored."""

from sqlalchemy import delete, insert, update

from flow_defs.ledger import tables
from flow_defs.ledger.effects import record_commit
from flow_defs.ledger.loads import LoadId, close
from flow_defs.load.commit import finish
from flow_defs.load.decision import Decision, newest_in_journal, read_journal
from flow_defs.load.losses import Losses, Replaced
from flow_defs.load.progress import Progress
from flow_defs.load.turns import exclusive
from flow_defs.problems import FlowError, plural
from flow_defs.rejects.store import forget_missing_errors
from flow_defs.services import Services
from flow_defs.sources.files.owed import locate_owed
from flow_defs.spec.pipeline import Pipeline


def recover(
    services: Services,
    pipeline: Pipeline,
    progress: Progress,
    *,
    abandon: bool,
    accept_gap: bool,
    replaced: Replaced | None,
) -> list[str]:
    """Gives what it did, in sentences."""
    kind = pipeline.source.kind
    done = _abandon(services, pipeline) if abandon else []
    with exclusive(services, pipeline.name, pipeline.target_names, progress) as load:
        done += _catch_up_ledger(services, pipeline, load)
        done += Losses(services, pipeline, load).write_off(replaced)
        if accept_gap:
            with services.ledger.loads.fenced(load) as connection:
                if forget_missing_errors(services, connection, pipeline.name):
                    done.append("Gave up the error records that the error store no longer has.")
        if kind == "files":
            done += locate_owed(services, pipeline, load, gives_up=accept_gap)
        elif kind == "table" and accept_gap:
            from flow_defs.sources.tables import source as table_source

            done += table_source.accept_gaps(services, pipeline, load)
        elif kind == "topics":
            from flow_defs.sources.topics.gaps import accept_cluster, accept_gaps

            if replaced in ("same", "other"):
                done += accept_cluster(services, pipeline, load, is_same=replaced == "same")
            done += accept_gaps(services, pipeline, load) if accept_gap else []
    return done


def _abandon(services: Services, pipeline: Pipeline) -> list[str]:
    """Closes the decided load as if it were whole. The next part of the recovery finds which targets lack it."""
    known = services.ledger.loads.pipeline(pipeline.name)
    row = services.ledger.loads.get(LoadId(pipeline.name, known.open_load)) if known and known.open_load else None
    if row is None or row.state != "decided":
        return []
    if services.ledger.runs.is_alive(pipeline.name, row.run_id):
        raise FlowError(f"Run {row.run_id} is still committing its load. Stop it first, or let it finish.")
    decision = Decision.model_validate_json(row.decision)
    marks = _marks(services, decision)
    if any(name in marks for name in decision.effects.targets):
        finish(
            services,
            decision.model_copy(update={"effects": decision.effects.model_copy(update={"after": None})}),
            marks,
        )
    else:
        with services.ledger.database.transaction() as connection:
            close(connection, decision.load, "discarded")
    return [f"Abandoned the load of run {row.run_id}."]


def _marks(services: Services, decision: Decision) -> dict[str, tuple[str, int]]:
    """The tables that have this load, or a later one."""
    marks = {}
    for change in decision.changes:
        table = services.warehouse.table_in(change.system, change.target)
        state = table.state()
        if state and state.id == change.table_id and (table.marker(decision.pipeline) or 0) >= decision.number:
            # Version 0 makes the next check look through the table's whole history for a restore.
            marks[change.target] = (state.id, 0)
    return marks


def _catch_up_ledger(services: Services, pipeline: Pipeline, holder: LoadId) -> list[str]:
    """Enters the loads that the ledger lacks, from the journal."""
    committed = services.ledger.loads.committed(pipeline.name)
    known = {row.load for row in committed}
    markers = [services.warehouse.table(name).marker(pipeline.name) or 0 for name in pipeline.target_names]
    number = max([*markers, _newest_unknown(services, pipeline.name)])
    missing: list[Decision] = []
    while number and number not in known:
        missing.append(read_journal(services.metadata_store, LoadId(pipeline.name, number)))
        number = missing[-1].previous or 0
    if not missing:
        return []
    if not missing[-1].effects.replaced_all and any(row.targets and row.load > number for row in committed):
        raise FlowError(
            f"The ledger and the tables tell of different histories of {pipeline.name}. "
            "Put back the ledger that goes with these tables, or start a new one and recover again."
        )
    marks = _marks(services, missing[0])
    with services.ledger.loads.fenced(holder) as connection:
        for decision in reversed(missing):
            connection.execute(delete(tables.loads).where(decision.load.rows_of(tables.loads)))
            connection.execute(
                insert(tables.loads).values(**decision.load.key, run_id=decision.result.run_id, state="committed")
            )
            record_commit(connection, decision.load, decision.effects, marks if decision is missing[0] else {})
        # These were archived or deleted long since, so a file under one's name is a new delivery.
        tidied = (tables.files.c.pipeline == pipeline.name) & tables.files.c.after.is_not(None)
        connection.execute(update(tables.files).where(tidied).values(returned=True))
        # Records that were delivered and not kept are no longer in the store. Others may be delivered again.
        forget_missing_errors(services, connection, pipeline.name)
    return [f"Entered {plural(sum(not d.effects.lost for d in missing), 'load')} that the ledger did not have."]


def _newest_unknown(services: Services, pipeline: str) -> int:
    """Tables that were lost along with the ledger do not show the last loads, but the journal does.

    Its newest entry may never have been committed. Then no table has it, so it is loaded once like any lost load.
    """
    loads, newest = services.ledger.loads, newest_in_journal(services.metadata_store, pipeline)
    known = loads.pipeline(pipeline)
    if newest is None or loads.get(newest) or newest.number <= ((known and known.last_committed) or 0):
        return 0
    return 0 if read_journal(services.metadata_store, newest).effects.replaced_all else newest.number
