"""Input that a table has lost, and is owed again.

The unit is a row of `deliveries`, `replays` or `loads` (an offset range, a table's increment or a request). A target
holds it through the unit's own load, or through the later load in `via`. `lacking` lists the targets that have lost it.
For as long as they are owed it, `only_in` lists those that still hold it.
"""

from collections.abc import Collection, Mapping

from sqlalchemy import ColumnElement, Connection, Table, delete, select, update

from flow_defs.ledger import tables
from flow_defs.ledger.database import AnyRow
from flow_defs.ledger.files import change_files
from flow_defs.ledger.loads import LoadId

# For each load, the targets that do not have its rows.
Lost = dict[int, list[str]]


def holders(unit: AnyRow, written: Collection[str]) -> dict[str, int]:
    """Each target that holds a unit, with the load that brought it. `written` is the `targets` of its own load."""
    return dict.fromkeys(written, unit.load) | (unit.via or {})


def write_off(connection: Connection, pipeline: str, lost: Lost) -> None:
    loads = connection.execute(
        select(tables.loads).where(tables.loads.c.pipeline == pipeline, tables.loads.c.state == "committed")
    ).all()
    written = {row.load: row.targets or [] for row in loads}
    deliveries, replays = (
        connection.execute(select(table).where(table.c.pipeline == pipeline).order_by(table.c.load)).all()
        for table in (tables.deliveries, tables.replays)
    )
    owed_files = {}
    for table, units in ((tables.loads, loads), (tables.deliveries, deliveries), (tables.replays, replays)):
        for unit in units:
            before = holders(unit, written[unit.load])
            kept = {target: number for target, number in before.items() if target not in lost.get(number, ())}
            if table is tables.deliveries:
                # A file's row speaks of its last delivery.
                owed_files[unit.path] = kept != before
            if kept != before:
                _owe(connection, table, unit, kept, before.keys() - kept.keys())
    for number, targets in lost.items():
        load, left = LoadId(pipeline, number), [name for name in written.get(number, ()) if name not in targets]
        connection.execute(update(tables.loads).where(load.rows_of(tables.loads)).values(targets=left))
        of_lost = load.rows_of(tables.history) & tables.history.c.target.in_(targets)
        connection.execute(delete(tables.history).where(of_lost))
    files = tables.files.c
    loaded = connection.scalars(select(files.path).where(files.pipeline == pipeline, files.loaded, ~files.gone))
    waiting = {"status": "pending", "loaded": False, "after": None, "note": None, "error": None}
    change_files(connection, pipeline, {path: waiting for path in loaded if owed_files.get(path)})


def _owe(connection: Connection, table: Table, unit: AnyRow, kept: Mapping[str, int], lost: set[str]) -> None:
    load = LoadId(unit.pipeline, unit.load)
    if table is tables.replays and not kept:
        # As if it had never been: its records are open as they were before.
        for undone in (tables.replays, tables.errors):
            connection.execute(delete(undone).where(load.rows_of(undone)))
        return
    lacking = sorted(lost | set(unit.lacking or () if unit.only_in is not None else ()))
    via = {target: number for target, number in kept.items() if number != unit.load}
    values: dict[str, object] = {"only_in": sorted(kept), "lacking": lacking, "via": via}
    values |= {"copy": None} if table is tables.deliveries else {}
    connection.execute(update(table).where(same_unit(table, unit)).values(values))


def not_owed(unit: AnyRow, targets: Collection[str]) -> list[str]:
    """Those that hold it, and those that never had it. Format 1 did not note which were lacking."""
    return [name for name in targets if name in unit.only_in or (unit.lacking is not None and name not in unit.lacking)]


def same_unit(table: Table, unit: AnyRow) -> ColumnElement[bool]:
    this = LoadId(unit.pipeline, unit.load).rows_of(table)
    return this & (table.c.path == unit.path) if table is tables.deliveries else this


def settle(connection: Connection, table: Table, which: ColumnElement[bool], via: Mapping[str, int] | None) -> None:
    """These units are owed no more: `via` has them too now, or is None if they are given up."""
    for unit in connection.execute(select(table).where(which)).all():
        loaded = {} if via is None else {"lacking": None, "via": {**(unit.via or {}), **via}}
        connection.execute(update(table).where(same_unit(table, unit)).values(only_in=None, **loaded))
