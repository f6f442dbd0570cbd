"""What the end of a load changes in the ledger. A committed load's effects are also kept in the journal."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, update

from flow_defs.ledger import tables
from flow_defs.ledger.database import in_groups
from flow_defs.ledger.files import change_files
from flow_defs.ledger.loads import LoadId
from flow_defs.ledger.owed import Lost, settle, write_off
from flow_defs.records.stored import Split, Stored


class LoadedFile(Stored):
    split: Split
    digest: str


class ErrorBlob(Stored):
    path: str
    counts: dict[str, int]
    # Whether `flow errors` lists them, and where else they go: each destination as JSON.
    listed: bool = True
    destinations: list[str] = []


class Receipt(Stored):
    """The answer to a request that had an Idempotency-Key."""

    key: str
    digest: str
    result: dict[str, Any]


class Effects(Stored):
    origin: str | None = None
    # The targets that this load wrote.
    targets: list[str] = []
    files: list[LoadedFile] = []
    traced: bool = False
    after: dict[str, Any] | None = None
    position: Any = None
    position_before: Any = None
    # The loads whose input this one read again, for a table that had lost it.
    redone: list[int] = []
    # It read all of its source, so nothing is owed any more.
    settles_all: bool = False
    # Of a recovery, which is journalled like a load.
    lost: Lost = {}
    # By table, the ledger's rows before it, if the journal that would give them is gone.
    earlier_rows: dict[str, list[dict[str, Any]]] = {}
    # The sources read: what a failed run said of them is outdated.
    sources: list[str] = []
    # Those whose earlier rows this load took the place of; and whether it took the place of all rows.
    replaced: list[str] = []
    replaced_all: bool = False
    # Files whose same bytes were read again, each with the load that read them before.
    reread: dict[str, int] = {}
    # The targets were rebuilt from all the input, so only this load's errors still mean anything.
    outdates_errors: bool = False
    errors: ErrorBlob | None = None
    # The ids that a replay closed.
    replayed: str | None = None
    # The loads through which the skipped targets have the replayed records.
    replayed_via: dict[str, int] = {}
    history: dict[str, str] = {}
    receipt: Receipt | None = None
    changed_targets: list[str] = []


def record_commit(connection: Connection, load: LoadId, effects: Effects, marks: Mapping[str, tuple[str, int]]) -> None:
    """`marks` gives each committed table's id and version."""
    for name, rows in effects.earlier_rows.items():
        table = tables.metadata.tables[name]
        connection.execute(delete(table).where(table.c.pipeline == load.pipeline, table.c.load < load.number))
        connection.execute(insert(table), rows)
    if effects.lost:
        write_off(connection, load.pipeline, effects.lost)
    _record_load(connection, load, effects)
    for target, (table_id, version) in marks.items():
        set_mark(connection, load, target, table_id, version)
    _record_deliveries(connection, load, effects)
    _record_files(connection, load, effects)
    _close_errors(connection, load, effects)
    if effects.errors:
        record_errors(connection, load, effects.errors, committed=True)
    if effects.replayed:
        connection.execute(insert(tables.replays).values(**load.key, blob=effects.replayed, via=effects.replayed_via))
    for target, entry in effects.history.items():
        connection.execute(insert(tables.history).values(**load.key, target=target, entry=entry))
    if effects.receipt:
        same_key = (tables.requests.c.pipeline == load.pipeline) & (tables.requests.c.key == effects.receipt.key)
        connection.execute(delete(tables.requests).where(same_key))
        connection.execute(insert(tables.requests).values(**load.key, **effects.receipt.model_dump()))
    files = tables.files.c
    for target in effects.changed_targets:
        waiting = (files.status == "failed") & files.waits_on.contains(f"|{target}|", autoescape=True)
        mended = {"status": "pending", "error": None, "waits_on": None, "revision": files.revision + 1}
        connection.execute(update(tables.files).where(waiting).values(mended))


def set_mark(connection: Connection, load: LoadId, target: str, table_id: str, version: int) -> None:
    marks = tables.marks
    connection.execute(delete(marks).where(marks.c.pipeline == load.pipeline, marks.c.target == target))
    connection.execute(insert(marks).values(**load.key, target=target, table_id=table_id, version=version))


def record_errors(connection: Connection, load: LoadId, blob: ErrorBlob, *, committed: bool) -> None:
    shared = {**load.key, "blob": blob.path}
    if blob.listed:
        rows = [{**shared, "source": source, "count": n, "committed": committed} for source, n in blob.counts.items()]
        connection.execute(insert(tables.errors), rows)
    for destination in blob.destinations if committed else ():
        waiting = {**shared, "destination": destination, "count": sum(blob.counts.values())}
        connection.execute(insert(tables.outbox).values(waiting))


def forget_failed_attempts(connection: Connection, pipeline: str, sources: list[str]) -> None:
    errors = tables.errors.c
    # The empty source holds records that could not be traced to one file.
    for group in in_groups([*sources, ""]):
        of_failed_runs = (errors.pipeline == pipeline) & ~errors.committed & errors.source.in_(group)
        connection.execute(delete(tables.errors).where(of_failed_runs))


def _record_load(connection: Connection, load: LoadId, effects: Effects) -> None:
    loads, mine = tables.loads.c, tables.loads.c.pipeline == load.pipeline
    state = {"last_committed": load.number, "origin": effects.origin}
    own = {"targets": effects.targets, "wiped": effects.replaced_all, "plan": None}
    if effects.replaced_all:
        connection.execute(update(tables.loads).where(mine).values(targets=[], via=None))
    if effects.settles_all or effects.replaced_all:
        settle(connection, tables.loads, mine & loads.only_in.is_not(None), None)
    for group in () if effects.files else in_groups(effects.redone):
        settle(connection, tables.loads, mine & loads.load.in_(group), dict.fromkeys(effects.targets, load.number))
    if not effects.redone:
        state["position"] = effects.position
        own |= {"position": effects.position, "position_before": effects.position_before}
    connection.execute(update(tables.loads).where(load.rows_of(tables.loads)).values(own))
    known = {name: value for name, value in state.items() if value is not None}
    connection.execute(update(tables.pipelines).where(tables.pipelines.c.pipeline == load.pipeline).values(known))


def _record_deliveries(connection: Connection, load: LoadId, effects: Effects) -> None:
    if effects.redone:
        for split in (file.split for file in effects.files):
            first = LoadId(load.pipeline, split.load).rows_of(tables.deliveries)
            via = dict.fromkeys(effects.targets, load.number)
            settle(connection, tables.deliveries, first & (tables.deliveries.c.path == split.source), via)
        return
    _drop_outdated_deliveries(connection, load, effects)
    replaced = set(effects.replaced)
    rows = [
        {**load.key, "path": split.source, "digest": digest, "size": split.size, "modified": split.modified}
        | {"place": split.order, "traced": effects.traced, "replaced": split.source in replaced}
        for split, digest in ((file.split, file.digest) for file in effects.files)
    ]
    if rows:
        connection.execute(insert(tables.deliveries), rows)


def _drop_outdated_deliveries(connection: Connection, load: LoadId, effects: Effects) -> None:
    deliveries = tables.deliveries.c
    mine, owed = deliveries.pipeline == load.pipeline, deliveries.only_in.is_not(None)
    if effects.replaced_all or effects.settles_all:
        connection.execute(delete(tables.deliveries).where(mine if effects.replaced_all else mine & owed))
    for group in in_groups(effects.replaced):
        connection.execute(delete(tables.deliveries).where(mine, deliveries.path.in_(group)))
    if effects.reread:
        earlier = (deliveries.path == bindparam("which")) & (deliveries.load == bindparam("since"))
        connection.execute(delete(tables.deliveries).where(mine, earlier), _reread(effects))


def _record_files(connection: Connection, load: LoadId, effects: Effects) -> None:
    if effects.replaced_all:
        # A file that this load did not take has lost its rows, so it waits to be loaded again.
        files = tables.files.c
        waiting = {"status": "pending", "loaded": False, "after": None, "revision": files.revision + 1}
        processed = (files.pipeline == load.pipeline) & (files.status == "processed") & ~files.gone
        connection.execute(update(tables.files).where(processed).values(waiting))
    done: dict[str, Any] = {"status": "processed", "loaded": True, "returned": False, "forced": False, "gone": False}
    done |= {"error": None, "note": None, "waits_on": None, "archived_to": None}
    changes = {
        file.split.source: {
            **done,
            **{"size": file.split.size, "modified": file.split.modified, "version": file.split.version},
            "changed_at": file.split.modified,
            "after": effects.after and {**effects.after, "digest": file.digest},
        }
        for file in effects.files
        if file.split.archived is None
    }
    change_files(connection, load.pipeline, changes)


def _close_errors(connection: Connection, load: LoadId, effects: Effects) -> None:
    mine = tables.errors.c.pipeline == load.pipeline
    if effects.replaced_all or effects.outdates_errors:
        connection.execute(delete(tables.errors).where(mine))
    for group in () if effects.redone else in_groups(effects.replaced):
        connection.execute(delete(tables.errors).where(mine, tables.errors.c.source.in_(group)))
    if effects.reread:
        found_again = (tables.errors.c.source == bindparam("which")) & (tables.errors.c.load >= bindparam("since"))
        connection.execute(delete(tables.errors).where(mine, found_again), _reread(effects))
    forget_failed_attempts(connection, load.pipeline, effects.sources)


def _reread(effects: Effects) -> list[dict[str, Any]]:
    return [{"which": path, "since": load} for path, load in effects.reread.items()]
