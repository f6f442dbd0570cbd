"""References that lead nowhere: those that this load brings, and those that it would leave behind."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

import polars as pl

from flow_defs.load.deciding.draft import DataFailure, TableWrite
from flow_defs.problems import plural
from flow_defs.records.rejects import ABSENT, IDENTITY, IDENTITY_SCHEMA, TOMBSTONE
from flow_defs.spec.runtime import ERRORS_COLUMN
from flow_defs.spec.targets import Target
from flow_defs.storage.sql import Sql, literal, quote, quoted
from flow_defs.targets.change import Match, surviving

ORPHAN = "orphan_reference"
WriteTo = Callable[[str], TableWrite]
# A record's IDENTITY; and a key that is wanted, with the index of the link that wants it.
Record = tuple[int, int, int]
Need = tuple[int, str]
_PASSES_BEFORE_WALKING = 4


def referrers(targets: Mapping[str, Target], entity: str) -> list[tuple[str, str]]:
    return [(name, column) for name, t in targets.items() for column, to in t.references.items() if to == entity]


def find_orphans(sql: Sql, outputs: Sequence[TableWrite], write_to: WriteTo, *, inline: bool) -> str | None:
    """Takes orphans out of the drafts, or nulls them inline. Gives their identity, cause, `entity` and `kept`."""
    links = [(d, column, write_to(entity)) for d in outputs if d.rows for column, entity in d.target.references.items()]
    if not links:
        return None
    identity = quoted(IDENTITY)
    found = sql.table(
        f"SELECT {identity}, '' AS stage, '' AS field, '' AS code, '' AS message, '' AS entity, true AS kept "
        f"FROM {links[0][0].rows} WHERE false"
    )

    def sound(write: TableWrite) -> str:
        return f"(FROM {write.rows} ANTI JOIN (FROM {found} WHERE NOT kept) USING ({identity}))"

    stored_keys = {}
    for write, column, entity in links:
        key = quote(entity.target.key[0])
        wanted = Match(
            entity.target.key,
            sql.table(f"SELECT DISTINCT {quote(column)} AS {key} FROM {write.rows} WHERE {quote(column)} IS NOT NULL"),
        )
        stored_keys[write.name, column] = sql.table(f"SELECT {key} FROM {entity.stored(wanted)}")

    def is_orphan(write: TableWrite, column: str, entity: TableWrite) -> str:
        key = quote(entity.target.key[0])
        known = f"SELECT {key} FROM {stored_keys[write.name, column]}"
        if entity.rows:
            alive = f"{TOMBSTONE} IS NULL" if TOMBSTONE in sql.types(f"FROM {entity.rows}") else "true"
            known += f" UNION ALL SELECT {key} FROM {sound(entity)} WHERE {alive}"
        return f"r.{quote(column)} IS NOT NULL AND NOT EXISTS (FROM ({known}) k WHERE k.{key} = r.{quote(column)})"

    def note(write: TableWrite, column: str, entity: TableWrite, *, kept: bool) -> int:
        live = f"{TOMBSTONE} IS NULL" if TOMBSTONE in sql.types(f"FROM {write.rows}") else "true"
        return int(
            sql.value(
                f"INSERT INTO {found} SELECT DISTINCT {identity}, {_cause(write, column, entity)}, {kept} "
                f"FROM {sound(write)} r WHERE {live} AND {is_orphan(write, column, entity)}"
            )
        )

    def edges(write: TableWrite, column: str, entity: TableWrite) -> tuple[str, str]:
        """Queries for the references that only this load satisfies, and for the records that bring each key."""
        key, record = quote(entity.target.key[0]), f"({identity})"
        unstored = f"{quote(column)} NOT IN (FROM {stored_keys[write.name, column]})"
        return (
            f"SELECT {quote(column)}::VARCHAR, {record} FROM {sound(write)} "
            f"WHERE {quote(column)} IS NOT NULL AND {unstored}",
            f"SELECT {key}::VARCHAR, {record} FROM {sound(entity)}",
        )

    fatal = [
        link for link in links if not inline or link[1] in (*link[0].target.key, *link[0].layout.partition_columns)
    ]
    inward = [link for link in fatal if link[2].rows]
    # A rejected record takes its own entities with it, and that may make more orphans.
    for _ in range(_PASSES_BEFORE_WALKING):
        if not sum(note(*link, kept=False) for link in fatal) or not inward:
            break
    else:
        for (write, column, entity), doomed in zip(
            inward, _cascade(sql, [edges(*link) for link in inward]), strict=True
        ):
            frame = sql.register(pl.DataFrame(doomed, IDENTITY_SCHEMA, orient="row"))
            sql.run(f"INSERT INTO {found} SELECT *, {_cause(write, column, entity)}, false FROM {frame}")
    for write, column, entity in links:
        if (write, column, entity) not in fatal and note(write, column, entity, kept=True):
            write.rows = _nulled(sql, write, column, is_orphan(write, column, entity), _message(entity))
    for write in outputs:
        if write.rows:
            write.rows = sql.view(f"FROM {sound(write)}")
    return found


def _cascade(sql: Sql, links: Sequence[tuple[str, str]]) -> list[list[Record]]:
    """Follows a long chain of orphans in one walk, where SQL would take a pass for each step.

    Gives, for each link, the records that are left without their key.
    """
    needed_by: dict[Need, list[Record]] = defaultdict(list)
    brought: dict[Record, list[Need]] = defaultdict(list)
    for index, (references, keys) in enumerate(links):
        for key, record in sql.rows(references):
            needed_by[index, key].append(record)
        for key, record in sql.rows(keys):
            brought[record].append((index, key))
    bringers = Counter(need for needs in brought.values() for need in needs)
    doomed: dict[Record, int] = {}
    unmet = [need for need in needed_by if not bringers[need]]
    while unmet:
        need = unmet.pop()
        for record in needed_by.pop(need, ()):
            if record not in doomed:
                doomed[record] = need[0]
                bringers.subtract(brought[record])
                unmet += [lost for lost in brought[record] if not bringers[lost]]
    return [[record for record, link in doomed.items() if link == index] for index in range(len(links))]


def _cause(write: TableWrite, column: str, entity: TableWrite) -> str:
    return ", ".join(map(literal, (f"output {write.name}", column, ORPHAN, _message(entity), entity.name)))


def _message(entity: TableWrite) -> str:
    return f"No {entity.name} has this key, in the table or in this load."


def _nulled(sql: Sql, write: TableWrite, column: str, is_orphan: str, message: str) -> str:
    entry = literal(json.dumps({"field": column, "code": ORPHAN, "message": message}, separators=(",", ":")))
    errors, mark = quote(ERRORS_COLUMN), quote(ABSENT + column)
    had_mark = ABSENT + column in sql.types(f"FROM {write.rows}")
    return sql.table(
        f"""SELECT * EXCLUDE (__orphan{f", {mark}" if had_mark else ""}) REPLACE (
                CASE WHEN NOT __orphan THEN {quote(column)} END AS {quote(column)},
                CASE WHEN __orphan THEN coalesce(left({errors}, -1) || ',', '[') || {entry} || ']'
                    ELSE {errors} END AS {errors}
            ), __orphan{f" OR coalesce({mark}, false)" if had_mark else ""} AS {mark}
            FROM (SELECT *, {is_orphan} AS __orphan FROM {write.rows} r)"""
    )


def clear_dependents(
    sql: Sql, targets: Mapping[str, Target], entity: TableWrite, removed: str, write_to: WriteTo, *, clear: bool
) -> None:
    """`removed` has the keys that this load takes out of the entity."""
    if not sql.exists(removed):
        return
    for name, column in referrers(targets, entity.name):
        dependent = write_to(name)
        match = Match((column,), sql.view(f"SELECT {quote(entity.target.key[0])} AS {quote(column)} FROM {removed}"))
        dangling = [dependent.remaining(match)]
        dangling += [sql.view(f"FROM {dependent.rows} s WHERE {match.found('s')}")] if dependent.rows else []
        stored, incoming = (*map(sql.count, dangling), 0)[:2]
        if not stored + incoming:
            continue
        if not clear:
            raise DataFailure(
                f"This load would remove rows of {entity.name} that {plural(stored + incoming, 'row')} of {name} "
                f"refer to in {column}. Set `dependents: clear` on the output to delete such links and null such keys.",
                waits_on=[name],
            )
        deletes = dependent.target.kind == "relation" or column in dependent.target.key
        key = quoted(dependent.target.key)
        lost = sql.table(" UNION ".join(f"SELECT {key} FROM {rows}" for rows in dangling)) if deletes else None
        (dependent.deletes if deletes else dependent.nulls).append(match)
        dependent.counts["deleted" if deletes else "cleared"] += stored + incoming
        if incoming and dependent.rows:
            present = sql.types(f"FROM {dependent.rows}")
            if lost:
                dependent.deletes.append(Match(dependent.target.key, lost))
            dependent.rows = sql.table(surviving(dependent.rows, present, [match] * deletes, [match] * (not deletes)))
        if lost and dependent.target.kind == "entity":
            clear_dependents(sql, targets, dependent, lost, write_to, clear=True)
