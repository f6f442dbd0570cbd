"""The truths of one load: which of its deliveries or records are the whole truth for which scope."""

from collections.abc import Collection

from flow_defs.records.hidden_columns import (
    DELIVERY,
    DERIVED,
    EFFECTIVE,
    IDENTITY,
    ITEM,
    LINE,
    POSITION,
    SPLIT,
    TIME,
)
from flow_defs.storage.sql import quote, quoted, same, subquery
from flow_defs.targets.change import Match
from flow_defs.writes.events import (
    KIND,
    NEW,
    ORIGIN,
    PASSED,
    PUT,
    SCOPE,
    SEQUENCE,
    TRUTH,
    Events,
    listed,
    parent_age,
    passes,
)
from flow_defs.writes.table_write import TableWrite
from flow_defs.writes.truths import in_scope

# Of a delivery's truth: how many rows it has.
ROWS = "__rows"


def of_records(write: TableWrite, events: Events, sequence: int) -> tuple[tuple[str, ...], str]:
    """The scope's columns, and a table of truths, for an output that explodes."""
    sql, staged = write.sql, write.staged_scopes()
    assert staged is not None
    present = sql.types(f"FROM {staged}")
    scope = tuple(name for name in present if name in write.columns)
    if write.orphans:
        staged = subquery(f"FROM {staged} ANTI JOIN {write.orphans} USING ({quoted(IDENTITY)})")
    values = {KIND: TRUTH, SCOPE: listed(scope), ITEM: "-1", SEQUENCE: str(sequence), ORIGIN: NEW} | parent_age(present)
    if TIME in present:
        values[TIME] = f"arg_max({TIME}, {LINE}) OVER (PARTITION BY {quoted(scope)}, {SPLIT})"
    return scope, sql.table(f"SELECT DISTINCT * FROM {events.shaped(write.positions.added_to(staged), values)}")


def of_deliveries(
    write: TableWrite, events: Events, incoming: str, scope: tuple[str, ...], sequence: int, *, lists_changes: bool
) -> str:
    """A table of truths with their ROWS: one for each delivery and each scope that its rows or its path name."""
    sql, columns = write.sql, ", ".join([DELIVERY, *map(quote, scope)])
    about = f"{columns}, {SPLIT}, {EFFECTIVE}"
    parts = [f"SELECT {about}, {PASSED}, count(*) AS {ROWS} FROM {incoming} WHERE {KIND} = {PUT} GROUP BY ALL"]
    if staged := write.staged_scopes():
        parts.append(f"SELECT {about}, NULL, 0 FROM {events.shaped(write.positions.added_to(staged))}")
    found = sql.table(
        f"""SELECT {columns}, min({SPLIT}) AS {SPLIT}, max({EFFECTIVE}) AS {EFFECTIVE}, sum({ROWS}) AS {ROWS},
                count(DISTINCT {EFFECTIVE}) AS __times, arg_max({PASSED}, {ROWS}) AS {PASSED}
            FROM ({" UNION ALL ".join(parts)}) GROUP BY ALL"""
    )
    if write.selection.kind == "replay":
        found = _of_whole_deliveries(write, found)
    if write.uses_effective:
        _require_one_time(write, found)
    values = {
        KIND: TRUTH,
        SCOPE: listed(scope),
        POSITION: DELIVERY,
        LINE: "-1",
        DERIVED: "0",
        SEQUENCE: str(sequence),
        ORIGIN: NEW,
    }
    values[PASSED] = f"coalesce({PASSED}, {listed([])})" if lists_changes else "NULL"
    shaped = events.shaped(found, values)
    return sql.table(f"SELECT t.*, f.{ROWS} FROM {shaped} t JOIN {found} f ON {same([DELIVERY, *scope], 't', 'f')}")


def _of_whole_deliveries(write: TableWrite, truths: str) -> str:
    """Replayed records complete a delivery. If it was loaded in another mode, they are not all that it had."""
    logged = write.logged.of_entries([entry for entry in write.log.live_entries if entry.has_scopes])
    whole = f"FROM {logged} WHERE {KIND} = {TRUTH} AND {LINE} < 0"
    return write.sql.table(f"FROM {truths} SEMI JOIN ({whole}) USING ({DELIVERY})")


def _require_one_time(write: TableWrite, truths: str) -> None:
    reasons = {}
    for delivery, times in write.sql.rows(
        f"SELECT {DELIVERY}, max(__times) FROM {truths} WHERE __times <> 1 GROUP BY 1"
    ):
        found = (
            "its records have several values of `effective`" if times else "it has no record to take `effective` from"
        )
        reasons[delivery] = (
            f"It is the whole truth for a scope of {write.name}, but {found}, so nobody can tell when the keys that it "
            "lacks were deleted. Give `effective` the date of the delivery, such as a path field. With read: full, "
            "all the files of an overwrite are one delivery."
        )
    if reasons:
        raise write.blame_deliveries(reasons)


def stored_in_scope(write: TableWrite, truths: str, scope: tuple[str, ...]) -> str:
    return write.stored(Match(scope, truths) if scope else None)


def differing_keys(
    write: TableWrite, incoming: str, before: str, truths: str, scope: tuple[str, ...], silent: Collection[str]
) -> str:
    """Those of the load and of the rows `before`, apart from the keys that all its snapshots have just the same.

    `silent` has the columns that some records say nothing of.
    """
    sql, events, key = write.sql, write.events, write.target.key
    # Only what the join needs, since one of its sides is held in memory.
    kept = [quoted(events.columns, "i"), f"t.{PASSED} = i.{PASSED} AS __is_plain", "t.__truth"]
    kept += [f"{passes(name, 'i.')} AS {quote(PASSED + name)}" for name in silent]
    numbered = sql.table(f"SELECT *, (row_number() OVER ())::INT AS __truth FROM {truths}")
    listed_rows = (
        f"SELECT {', '.join(kept)} FROM {incoming} i LEFT JOIN {numbered} t ON {same([DELIVERY, *scope], 'i', 't')}"
    )
    differences = [
        f"i.{quote(name)} IS DISTINCT FROM s.{quote(name)}"
        + (f" AND i.{quote(PASSED + name)}" if name in silent else "")
        for name in events.values
    ]
    differs = " OR ".join([f"i.__is_plain IS NOT true OR s.{quote(key[0])} IS NULL", *differences])
    joined = f"({listed_rows}) i FULL JOIN {before} s USING ({quoted(key)})"
    counts = sql.table(f"SELECT {', '.join([*map(quote, scope), 'count(*) AS __truths'])} FROM {truths} GROUP BY ALL")
    if sql.value(f"SELECT max(__truths) FROM {counts}") == 1:
        return sql.table(f"SELECT DISTINCT {quoted(key)} FROM {joined} WHERE {differs}")
    keys = ", ".join(f"coalesce(i.{quote(name)}, s.{quote(name)}) AS {quote(name)}" for name in key)
    return sql.table(
        f"SELECT {keys} FROM {joined} LEFT JOIN {counts} c ON {in_scope(scope, 's', 'c')} GROUP BY ALL "
        f"HAVING bool_or({differs}) OR count(DISTINCT __truth) < max(c.__truths)"
    )
