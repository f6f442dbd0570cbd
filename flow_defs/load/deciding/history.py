"""Keeps a replayed record in its place: whatever was read after it still wins.

While error records are open, each load notes which keys or partitions it wrote, and with which columns. The tables
themselves carry nothing extra.
"""

from collections.abc import Sequence

from sqlalchemy import select

from flow_defs.ledger import tables
from flow_defs.ledger.loads import LoadId
from flow_defs.load.deciding.draft import TableWrite
from flow_defs.records.batch import LINE, SPLIT
from flow_defs.records.rejects import ABSENT, DERIVED, ITEM, TOMBSTONE
from flow_defs.records.stored import Split, Stored
from flow_defs.rejects.store import splits_table
from flow_defs.services import Services
from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.storage.blobs import write_query
from flow_defs.storage.sql import literal, quote, quoted, same
from flow_defs.targets.change import Match

_ROW = (SPLIT, LINE, DERIVED, ITEM)


class WriteHistory(Stored):
    # The load replaced the whole table.
    wiped: bool = False
    # The load in whose place it wrote: its own, except after a recovery.
    stands_for: int | None = None
    # The key or partition columns, and the file that lists their values.
    columns: tuple[str, ...] = ()
    blob: str | None = None


def errors_may_be_open(services: Services, target: str) -> bool:
    errors = tables.errors.c
    query = select(errors.load).where(errors.pipeline.in_(services.project.writers(target)), errors.committed)
    return services.ledger.database.row(query.limit(1)) is not None


def note_writes(
    services: Services, write: TableWrite, load: LoadId, splits: Sequence[Split], incoming: str | None
) -> WriteHistory | None:
    """`incoming` has the load's records before the winners were picked."""
    sql, columns = write.sql, write.target.key
    prefix, first = f"{load.pipeline}/history/{load.number}-", splits[0].load
    if columns and incoming:
        present = sql.types(f"FROM {incoming}")
        age = f"r.{quote(write.target.order_by)} AS __age, " if write.target.order_by else ""
        query = (
            f"SELECT {quoted(columns, 'r')}, {age}"
            f'p.load AS __load, p."order" AS __order, r.{LINE}, r.{DERIVED}, {_passed(write, present)} AS __passed, '
            f"{f'coalesce({TOMBSTONE}, false)' if TOMBSTONE in present else 'false'} AS {TOMBSTONE} "
            f"FROM {incoming} r JOIN {splits_table(sql, splits)} p USING ({SPLIT})"
        )
        blob = write_query(sql, services.metadata_store, prefix, query)
        return WriteHistory(wiped=write.wipe, stands_for=first, columns=columns, blob=blob.path)
    if write.wipe:
        return WriteHistory(wiped=True, stands_for=first)
    partitions = next((match for match in write.deletes if match.columns == write.layout.partition_columns), None)
    if partitions is None:
        return None
    # A replay replaces a partition in the name of the load that should have.
    own = "__load" if "__load" in sql.types(f"FROM {partitions.relation}") else f"{first} AS __load"
    query = f"SELECT {quoted(partitions.columns)}, {own} FROM {partitions.relation}"
    return WriteHistory(columns=partitions.columns, blob=write_query(sql, services.metadata_store, prefix, query).path)


def yield_to_later_writes(
    services: Services, write: TableWrite, splits: Sequence[Split], *, by_partition: bool
) -> Match | None:
    """Drops the replayed rows that have been superseded, and silences the columns that have.

    `by_partition`: their load replaced its partitions. Gives those that it missed, having rejected all their records.
    """
    sql, history = write.sql, tables.history.c
    since = select(tables.history).where(
        history.target == write.name, history.load >= min(split.load for split in splits)
    )
    entries = [(row.load, WriteHistory.model_validate_json(row.entry)) for row in services.ledger.database.rows(since)]
    if write.rows is None:
        return None
    before = sql.count(write.rows)
    wiped_at = max((entry.stands_for or load for load, entry in entries if entry.wiped), default=0)
    with_splits = f"{write.rows} r JOIN {splits_table(sql, splits)} p USING ({SPLIT})"
    placed = f'SELECT r.*, p.load AS __load, p."order" AS __order FROM {with_splits}'
    rows = sql.view(f"FROM ({placed}) WHERE __load >= {wiped_at}")
    for columns in {entry.columns for _, entry in entries if entry.blob}:
        later = sql.parquet(services.metadata_store, [e.blob for _, e in entries if e.blob and e.columns == columns])
        if write.target.key:
            rows = _silenced(write, rows, later)
        else:
            rows = sql.view(
                f"FROM {rows} r WHERE NOT EXISTS "
                f"(FROM {later} h WHERE {same(columns, 'h', 'r')} AND h.__load > r.__load)"
            )
    missed, columns = None, write.layout.partition_columns
    if by_partition:
        rows = sql.view(f"FROM {rows} QUALIFY __load = max(__load) OVER (PARTITION BY {quoted(columns)})")
        query = f"SELECT DISTINCT {quoted(columns)}, __load FROM {rows} r WHERE __load > {wiped_at}"
        if blobs := [entry.blob for _, entry in entries if entry.blob and entry.columns == columns]:
            replaced = f"FROM {sql.parquet(services.metadata_store, blobs)} h WHERE {same(columns, 'h', 'r')} AND h.__load = r.__load"
            query += f" AND NOT EXISTS ({replaced})"
        missed = Match(columns, sql.table(query))
    write.rows = sql.table(f"SELECT * EXCLUDE (__load, __order) FROM {rows}")
    write.counts["superseded"] += before - sql.count(write.rows)
    return missed if missed and sql.exists(missed.relation) else None


def _silenced(write: TableWrite, rows: str, later: str) -> str:
    sql, order_by = write.sql, write.target.order_by
    present = sql.types(f"FROM {rows}")
    # With different ages, order_by decides and the place does not matter.
    same_age = (
        f"h.__age IS NOT DISTINCT FROM r.{quote(order_by)}"
        if order_by and "__age" in sql.types(f"FROM {later}")
        else "true"
    )
    is_dead = f"coalesce(r.{TOMBSTONE}, false)" if TOMBSTONE in present else "false"
    overtaken = f"""
        SELECT {quoted(_ROW, "r")},
            flatten(list(DISTINCT h.__passed)) AS __later, bool_or(h.{TOMBSTONE} OR {is_dead}) AS __void
        FROM {rows} r JOIN {later} h ON {same(write.target.key, "h", "r")}
        WHERE (h.__load, h.__order, h.{LINE}, h.{DERIVED}) > (r.__load, r.__order, r.{LINE}, r.{DERIVED})
            AND (h.{TOMBSTONE} OR {is_dead} OR {same_age})
        GROUP BY ALL"""
    values = [name for name in present if name in write.columns and name not in (*write.target.key, order_by)]
    marks = [
        f"coalesce(list_contains(__later, {literal(name)}), false)"
        + (f" OR coalesce({quote(ABSENT + name)}, false)" if ABSENT + name in present else "")
        + f" AS {quote(ABSENT + name)}"
        for name in values
    ]
    kept = quoted((name for name in present if name.removeprefix(ABSENT) not in values or name in values), "r")
    own = f"list_filter({_passed(write, present)}, lambda name: name NOT IN ({', '.join(map(literal, ADDED_COLUMNS))}))"
    return sql.view(
        f"SELECT {', '.join([kept, *marks])} FROM {rows} r LEFT JOIN ({overtaken}) o USING ({quoted(_ROW)}) "
        f"WHERE __later IS NULL OR NOT (__void OR list_has_all(__later, {own}))"
    )


def _passed(write: TableWrite, present: dict[str, str]) -> str:
    """The list of the columns that a record has a value for."""
    names = [name for name in write.columns if name in present]
    items = (
        f"CASE WHEN r.{quote(ABSENT + n)} THEN NULL ELSE {literal(n)} END" if ABSENT + n in present else literal(n)
        for n in names
    )
    listed = f"[{', '.join(items)}]"
    return f"list_distinct({listed})" if any(ABSENT + name in present for name in names) else listed
