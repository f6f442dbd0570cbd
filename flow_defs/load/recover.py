"""`flow recover`: makes the ledger agree with the tables again, whichever of them was lost or restored."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from flow_defs.ledger import tables
from flow_defs.ledger.effects import record_commit, set_mark
from flow_defs.ledger.files import change_files
from flow_defs.ledger.loads import LoadId, close
from flow_defs.load.commit import finish
from flow_defs.load.decision import Decision, read_journal
from flow_defs.load.progress import Progress
from flow_defs.load.turns import lock_targets, take_lease
from flow_defs.services import Services
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.problems import FlowError, UsageError, plural, some

# For each load, the targets that do not have its rows.
Lost = dict[int, set[str]]


@contextmanager
def exclusive(services: Services, pipeline: str, targets: list[str], progress: Progress) -> Iterator[LoadId]:
    """Holds a lease and the targets' locks for work that is not a load."""
    runs, run_id = services.ledger.runs, f"upkeep-{uuid.uuid4()}"
    runs.start(pipeline, run_id)
    load = None
    try:
        with runs.heartbeat(run_id):
            load = take_lease(services, pipeline, run_id, progress)
            lock_targets(services, load, targets, progress)
            yield load
    finally:
        if load:
            services.ledger.loads.discard(load)
        runs.end(pipeline, run_id, "skipped", None)


def recover(
    services: Services, pipeline: Pipeline, progress: Progress, *, abandon: bool, accept_gap: bool
) -> list[str]:
    """Gives what it did, in sentences."""
    if accept_gap and pipeline.source.kind != "topics":
        raise UsageError("--accept-gap is for topic pipelines.")
    done = _abandon(services, pipeline) if abandon else []
    with exclusive(services, pipeline.name, pipeline.target_names, progress) as load:
        done += _catch_up_ledger(services, pipeline, load)
        done += _write_off_lost_rows(services, pipeline, load)
        if accept_gap:
            from flow_defs.sources.topics.offsets import accept_gaps

            done += [
                f"{s.topic} partition {s.partition} goes on from offset {s.low}, not {s.next}."
                for s in accept_gaps(services, pipeline, load)
            ]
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
    """Enters the loads that the tables have and the ledger lacks, from the journal."""
    known = {row.load for row in services.ledger.loads.committed(pipeline.name)}
    number = max(
        (services.warehouse.table(name).marker(pipeline.name) or 0 for name in pipeline.target_names), default=0
    )
    missing: list[Decision] = []
    while number and number not in known:
        missing.append(read_journal(services.books, LoadId(pipeline.name, number)))
        number = missing[-1].previous or 0
    if not missing:
        return []
    marks = _marks(services, missing[0])
    with services.ledger.loads.fenced(holder) as connection:
        for decision in reversed(missing):
            connection.execute(delete(tables.loads).where(decision.load.rows_of(tables.loads)))
            connection.execute(
                insert(tables.loads).values(**decision.load.key, run_id=decision.result.run_id, state="committed")
            )
            record_commit(connection, decision.load, decision.effects, marks if decision is missing[0] else {})
        _forget_swept_errors(services, connection, pipeline.name)
    return [f"Entered {plural(len(missing), 'load')} that the ledger did not have."]


def _forget_swept_errors(services: Services, connection: Connection, pipeline: str) -> None:
    """Records that were delivered and not kept are no longer in the store. Others may be delivered again."""
    stored = {entry.path for entry in services.error_store.list(pipeline)}
    for table in (tables.outbox, tables.errors, tables.replays):
        for blob in set(connection.scalars(select(table.c.blob).where(table.c.pipeline == pipeline))) - stored:
            connection.execute(delete(table).where(table.c.pipeline == pipeline, table.c.blob == blob))


def _write_off_lost_rows(services: Services, pipeline: Pipeline, holder: LoadId) -> list[str]:
    """Makes what a vanished or restored table no longer has wait to be loaded again, into that table alone."""
    ledger, name = services.ledger, pipeline.name
    loads, marks = ledger.loads.committed(name), ledger.loads.marks(name)
    lost: Lost = {}
    now: dict[str, tuple[LoadId, str, int] | None] = {}
    done = []
    for target in pipeline.target_names:
        table = services.warehouse.table(target)
        state = table.state()
        marker = (table.marker(name) or 0) if state else 0
        undone = table.undone_loads(name, 0) if marker else set()
        gone = [row.load for row in loads if target in row.targets and (row.load > marker or row.load in undone)]
        for number in gone:
            lost.setdefault(number, set()).add(target)
        now[target] = (LoadId(name, marker), state.id, state.version) if state and marker else None
        if gone:
            done.append(f"{target} lacks {plural(len(gone), 'load')}, which will be loaded into it again.")
        elif target in marks and now[target] is None:
            done.append(f"{target} starts afresh.")
    with ledger.loads.fenced(holder) as connection:
        for target, mark in now.items():
            connection.execute(
                delete(tables.marks).where(tables.marks.c.pipeline == name, tables.marks.c.target == target)
            )
            if mark:
                set_mark(connection, mark[0], target, *mark[1:])
        left = {
            row.load: sorted(set(row.targets) & set(pipeline.target_names) - lost[row.load])
            for row in loads
            if row.load in lost
        }
        done += _write_off(connection, name, left)
        _rewind(connection, pipeline, [row for row in loads if row.position is not None], left)
    return done


def _write_off(connection: Connection, pipeline: str, left: Mapping[int, list[str]]) -> list[str]:
    """`left` has, for each load that some target lacks, the targets that still have it."""
    paths: set[str] = set()
    for number, only_in in left.items():
        load = LoadId(pipeline, number)
        paths.update(connection.scalars(select(tables.deliveries.c.path).where(load.rows_of(tables.deliveries))))
        connection.execute(update(tables.loads).where(load.rows_of(tables.loads)).values(targets=only_in))
        history = load.rows_of(tables.history) & tables.history.c.target.not_in(only_in)
        connection.execute(delete(tables.history).where(history))
        for table in (tables.deliveries, tables.replays):
            of_load = load.rows_of(table)
            connection.execute(
                update(table).where(of_load).values(only_in=only_in) if only_in else delete(table).where(of_load)
            )
        for table in () if only_in else (tables.errors, tables.requests):
            connection.execute(delete(table).where(load.rows_of(table)))
    rows = connection.execute(select(tables.files).where(tables.files.c.pipeline == pipeline)).all()
    unloaded = {"loaded": False, "returned": True, "after": None, "note": None}
    changes = {
        row.path: unloaded | {"status": "missing" if row.gone else "pending"} for row in rows if row.path in paths
    }
    change_files(connection, pipeline, changes)
    away = [row.archived_to or row.path for row in rows if row.path in paths and row.gone]
    done = [f"{plural(len(paths) - len(away), 'file')} pending again."] if len(paths) > len(away) else []
    if away:
        done.append(
            f"{plural(len(away), 'file')} no longer in the source. Put back, each will be loaded: {some(away)}."
        )
    return done


def _rewind(connection: Connection, pipeline: Pipeline, loads: list[Any], left: Mapping[int, list[str]]) -> None:
    """Topics and tables go back to the first load that is lacking, and then over each stretch for its own targets."""
    first = next((index for index, row in enumerate(loads) if row.load in left), None)
    if first is None:
        return
    stretches: list[dict[str, Any]] = []
    for row in loads[first:]:
        skip = left.get(row.load, sorted(set(row.targets) & set(pipeline.target_names)))
        if stretches and stretches[-1]["skip"] == skip:
            stretches.pop()
        stretches.append({"until": row.position, "skip": skip})
        # The stretches stand for these loads from now on.
        this = LoadId(pipeline.name, row.load).rows_of(tables.loads)
        connection.execute(update(tables.loads).where(this).values(position=None, targets=[]))
    known = tables.pipelines.c.pipeline == pipeline.name
    stretches += connection.scalar(select(tables.pipelines.c.catch_up).where(known)) or []
    if not stretches[-1]["skip"]:
        stretches.pop()
    connection.execute(
        update(tables.pipelines).where(known).values(position=loads[first].position_before, catch_up=stretches)
    )
