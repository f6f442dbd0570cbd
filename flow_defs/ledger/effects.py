"""What the end of a load changes in the ledger. A committed load's effects are also kept in the journal."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from flow_defs.ledger import tables
from flow_defs.ledger.database import in_groups
from flow_defs.ledger.files import change_files
from flow_defs.ledger.loads import LoadId
from flow_defs.records.stored import Part, Stored


class LoadedFile(Stored):
    part: Part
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
    # The targets that hold this load's rows, now or from an earlier attempt.
    targets: list[str] = []
    files: list[LoadedFile] = []
    traced: bool = False
    after: dict[str, Any] | None = None
    position: Any = None
    position_before: Any = None
    catch_up: list[Any] | None = None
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
    history: dict[str, str] = {}
    receipt: Receipt | None = None
    changed_targets: list[str] = []


def record_commit(connection: Connection, load: LoadId, effects: Effects, marks: Mapping[str, tuple[str, int]]) -> None:
    """`marks` gives each committed table's id and version."""
    state: dict[str, Any] = {"last_committed": load.number}
    state |= {
        name: value for name in ("origin", "position", "catch_up") if (value := getattr(effects, name)) is not None
    }
    connection.execute(update(tables.pipelines).where(tables.pipelines.c.pipeline == load.pipeline).values(state))
    kept = effects.model_dump(include={"targets", "position", "position_before"})
    connection.execute(update(tables.loads).where(load.rows_of(tables.loads)).values(plan=None, **kept))
    for target, (table_id, version) in marks.items():
        set_mark(connection, load, target, table_id, version)
    _record_files(connection, load, effects)
    _close_errors(connection, load, effects)
    if effects.errors:
        record_errors(connection, load, effects.errors, committed=True)
    if effects.replayed:
        connection.execute(insert(tables.replays).values(**load.key, blob=effects.replayed))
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


def _record_files(connection: Connection, load: LoadId, effects: Effects) -> None:
    deliveries = tables.deliveries.c
    mine = deliveries.pipeline == load.pipeline
    if effects.replaced_all:
        connection.execute(delete(tables.deliveries).where(mine))
        # A file that this load did not take has lost its rows, so it waits to be loaded again.
        files = tables.files.c
        waiting = {"status": "pending", "loaded": False, "after": None, "revision": files.revision + 1}
        processed = (files.pipeline == load.pipeline) & (files.status == "processed") & ~files.gone
        connection.execute(update(tables.files).where(processed).values(waiting))
    for group in in_groups(effects.replaced):
        connection.execute(delete(tables.deliveries).where(mine, deliveries.path.in_(group)))
    if effects.reread:
        earlier = (deliveries.path == bindparam("which")) & (deliveries.load == bindparam("since"))
        connection.execute(delete(tables.deliveries).where(mine, earlier), _reread(effects))
    if not effects.files:
        return
    if connection.scalar(select(deliveries.path).where(mine, deliveries.only_in.is_not(None)).limit(1)):
        made_whole = (deliveries.path == bindparam("which")) & (deliveries.digest == bindparam("content"))
        connection.execute(
            delete(tables.deliveries).where(mine, deliveries.only_in.is_not(None), made_whole),
            [{"which": file.part.source, "content": file.digest} for file in effects.files],
        )
    connection.execute(
        insert(tables.deliveries),
        [
            {**load.key, "path": f.part.source, "digest": f.digest, "size": f.part.size, "traced": effects.traced}
            for f in effects.files
        ],
    )
    done: dict[str, Any] = {"status": "processed", "loaded": True, "returned": False, "forced": False, "gone": False}
    done |= {"error": None, "note": None, "waits_on": None, "archived_to": None}
    changes = {
        file.part.source: {
            **done,
            **{"size": file.part.size, "modified": file.part.modified, "version": file.part.version},
            "changed_at": file.part.modified,
            "after": effects.after and {**effects.after, "digest": file.digest},
        }
        for file in effects.files
    }
    change_files(connection, load.pipeline, changes)


def _close_errors(connection: Connection, load: LoadId, effects: Effects) -> None:
    mine = tables.errors.c.pipeline == load.pipeline
    if effects.replaced_all or effects.outdates_errors:
        connection.execute(delete(tables.errors).where(mine))
    for group in in_groups(effects.replaced):
        connection.execute(delete(tables.errors).where(mine, tables.errors.c.source.in_(group)))
    if effects.reread:
        found_again = (tables.errors.c.source == bindparam("which")) & (tables.errors.c.load >= bindparam("since"))
        connection.execute(delete(tables.errors).where(mine, found_again), _reread(effects))
    forget_failed_attempts(connection, load.pipeline, effects.sources)


def _reread(effects: Effects) -> list[dict[str, Any]]:
    return [{"which": path, "since": load} for path, load in effects.reread.items()]
