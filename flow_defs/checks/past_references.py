"""A record that is read again may refer to an entity that was there then, and has been deleted since.

It is no orphan: its row has let go of that entity by now, and a history needs the record.
"""

import polars as pl

from flow_defs.checks.check import Check, StagedLoad
from flow_defs.checks.dependents import clear_references
from flow_defs.problems import plural
from flow_defs.records.hidden_columns import EFFECTIVE, POSITION, ROW_IDENTITY, SPLIT
from flow_defs.sources.source import SplitFault
from flow_defs.storage.sql import quote, quoted, same, subquery
from flow_defs.targets.change import Match
from flow_defs.transaction.write_log import ENTRY, HAS_VALUES
from flow_defs.writes.events import DELETE, HOLD, KIND, LACK, PUT, passes
from flow_defs.writes.failure import DataFailure
from flow_defs.writes.gone_references import ever_went, gone_values, went_since, with_null
from flow_defs.writes.recovering import way_to_recover
from flow_defs.writes.table_write import TableWrite


def note_past_references(write: TableWrite, column: str, entity: TableWrite, is_orphan: str) -> None:
    """`is_orphan` is an SQL test of the staged row `r`. A dataset's rows get their null at once."""
    selection = write.selection
    if selection.restores and (gone := _gone_from_a_whole_entity(write, column, entity)):
        is_past = f"{is_orphan} AND {ever_went(gone, column)}"
        if write.target.key:
            write.past_references[column] = _suspects(write, column, is_past)
        else:
            _clear_in_a_dataset(write, column, gone, is_past)
    elif selection.reread and write.target.key and not write.wipe:
        _note_logged(write, column, _suspects(write, column, is_orphan))


def _gone_from_a_whole_entity(write: TableWrite, column: str, entity: TableWrite) -> str | None:
    """One that is being recovered too may lack a key that has gone, and come back."""
    if column not in write.gone_entities:
        is_whole = not way_to_recover(write.services, entity.name)
        write.gone_entities[column] = _all_gone(write, column, entity) if is_whole else None
    return write.gone_entities[column]


def _all_gone(write: TableWrite, column: str, entity: TableWrite) -> str | None:
    # The entity's own log has those that went before the reference was declared.
    logged = entity.logged.of_entries([entry for entry in entity.log.live_entries if entry.has_deletes])
    selected = f"{quoted(entity.target.key)} AS {quote(column)}, max({EFFECTIVE}) AS {EFFECTIVE}, 0 AS {ENTRY}"
    deleted = subquery(f"SELECT {selected} FROM {logged} WHERE {KIND} IN ({DELETE}, {LACK}) GROUP BY 1")
    if gone := gone_values(write, column):
        deleted = subquery(f"FROM {gone} UNION ALL FROM {deleted} ANTI JOIN {gone} USING ({quote(column)})")
    return write.sql.if_any(write.sql.table(f"FROM {deleted}"))


def _suspects(write: TableWrite, column: str, test: str) -> str:
    assert write.rows is not None
    columns = quoted(dict.fromkeys([*write.target.key, column, *ROW_IDENTITY, POSITION]))
    return write.sql.table(f"SELECT {columns} FROM {write.positions.added_to(write.rows)} r WHERE {test}")


def _clear_in_a_dataset(write: TableWrite, column: str, gone: str, is_past: str) -> None:
    assert write.rows is not None
    # Without its partition, a row would be out of reach of the overwrites that a later load brings back.
    if column in write.definition.partition_columns:
        return
    if write.selection.kind == "reload":
        # Also where the key is back by now.
        loads = [split.load for split in write.selection.splits]
        is_past += " OR " + went_since(gone, column, f"{loads}[r.{SPLIT} + 1]")
    write.rows = write.sql.table(f"FROM {with_null(write.rows, column, is_past)}")


def _note_logged(write: TableWrite, column: str, suspects: str) -> None:
    """Of a reset: those that the write log shows to have passed before."""
    sql = write.sql
    if not sql.exists(suspects):
        return
    logged = sql.table(f"FROM {write.logged.of_keys(write.events.keys_of(suspects))} WHERE {KIND} <> {HOLD}")
    reread = sql.register(pl.DataFrame({POSITION: write.selection.reread}))
    is_past = f"r.{POSITION} IN (FROM {reread}) AND {_passed_before(logged, write.target.key, column)}"
    write.past_references[column] = sql.table(f"FROM {suspects} r WHERE {is_past}")


def _passed_before(logged: str, key: tuple[str, ...], column: str) -> str:
    puts, name = f"FROM {logged} e WHERE {same(key, 'e', 'r')} AND e.{KIND} = {PUT}", quote(column)
    # A snapshot logs only the first of the puts that say the same.
    with_this_value = f"e.{HAS_VALUES} AND e.{POSITION} <= r.{POSITION} AND e.{name} = r.{name}"
    spoke_of_it = "true" if column in key else passes(column, "e.")
    with_some_value = f"NOT e.{HAS_VALUES} AND e.{POSITION} = r.{POSITION} AND {spoke_of_it}"
    is_followed = f"EXISTS (FROM {logged} e WHERE {same(key, 'e', 'r')} AND e.{POSITION} > r.{POSITION})"
    may_be_this_value = f"EXISTS ({puts} AND {with_some_value}) AND {is_followed}"
    return f"(EXISTS ({puts} AND {with_this_value}) OR ({may_be_this_value}))"


def has_past_reference(write: TableWrite, *columns: str) -> str:
    """An SQL test of a staged row: in one of these columns."""
    row = f"({quoted(ROW_IDENTITY)})"
    tables = (table for column, table in write.past_references.items() if column in columns)
    return "(" + (" OR ".join(f"{row} IN (SELECT {row} FROM {table})" for table in tables) or "false") + ")"


class RestoredRowsLetGoAgain(Check):
    """Also without `dependents: clear`: the record that had let go of the entity may come in a later load."""

    def failure(self, load: StagedLoad) -> DataFailure | None:
        try:
            for write in load.writes.outputs if load.selection.restores else ():
                for column, name in write.target.references.items():
                    if values := _still_gone(write, column, load.writes.to_target(name)):
                        clear_references(load.writes, write, column, values)
        except DataFailure as failure:
            return failure
        return None


def _still_gone(write: TableWrite, column: str, entity: TableWrite) -> str | None:
    gone = _gone_from_a_whole_entity(write, column, entity)
    if gone is None:
        return None
    name, key = quote(column), quote(entity.target.key[0])
    stored = entity.stored(Match(entity.target.key, subquery(f"SELECT {name} AS {key} FROM {gone}")))
    selected = f"g.{name}, {EFFECTIVE}, NULL::INT AS {SPLIT}"
    return write.sql.table(f"SELECT {selected} FROM {gone} g ANTI JOIN {stored} s ON s.{key} = g.{name}")


class PastReferencesStayPast(Check):
    """Such a record, or one from the log, has the last word again once the later ones are taken back."""

    def failure(self, load: StagedLoad) -> DataFailure | None:
        for write in load.writes.outputs:
            if not (write.rows and write.target.key and (write.past_references or write.draft.unsettled)):
                continue
            for column, name in write.target.references.items():
                if count := _count_dangling(write, column, load.writes.to_target(name)):
                    return _refusal(write, column, name, count)
        return None


def _count_dangling(write: TableWrite, column: str, entity: TableWrite) -> int:
    """The rows that would get a reference which leads nowhere."""
    sql, name, entity_key = write.sql, quote(column), quote(entity.target.key[0])
    wanted = sql.table(f"SELECT DISTINCT {name} AS {entity_key} FROM {write.rows} WHERE {name} IS NOT NULL")
    sources = filter(None, (entity.stored(Match(entity.target.key, wanted)), entity.rows))
    known = " UNION ALL ".join(f"SELECT {entity_key} AS {name} FROM {rows}" for rows in sources)
    row = quoted(dict.fromkeys([*write.target.key, column]))
    dangling = sql.table(f"SELECT {row} FROM {write.rows} ANTI JOIN ({known}) USING ({name}) WHERE {name} IS NOT NULL")
    if not sql.exists(dangling):
        return 0
    return sql.count(f"{dangling} ANTI JOIN {write.stored(Match(write.target.key, dangling))} USING ({row})")


def _refusal(write: TableWrite, column: str, entity: str, count: int) -> DataFailure:
    """It blames the splits that take something back, if any do, so that the others go on."""
    reason = (
        f"This would bring back an earlier {column} in {plural(count, 'row')} of {write.name}, which {entity} no "
        f"longer has. First load that into {entity} again, or newer records for those rows."
    )
    placements = enumerate(split.placement for split in write.selection.splits)
    blamed = [index for index, place in placements if place.replaces or place.position in write.draft.retracts]
    return DataFailure(reason, {index: SplitFault(reason, [entity]) for index in blamed}, waits_on=[entity])
