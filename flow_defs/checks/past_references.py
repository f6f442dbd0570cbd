"""A record that is read again may refer to an entity that was there then, and has been deleted since.

It is no orphan: its row has let go of that entity by now, and a history needs the record.
"""

import polars as pl

from flow_defs.checks.check import Check, StagedLoad
from flow_defs.records.hidden_columns import POSITION, ROW_IDENTITY, SPLIT
from flow_defs.storage.sql import quote, quoted, same
from flow_defs.transaction.write_log import HAS_VALUES
from flow_defs.writes.events import HOLD, KIND, PUT
from flow_defs.writes.failure import DataFailure
from flow_defs.writes.table_write import TableWrite


def note_past_references(write: TableWrite, column: str, is_orphan: str) -> None:
    """`is_orphan` is an SQL test of the staged row `r`."""
    sql, key, name = write.sql, write.target.key, quote(column)
    if not (key and write.rows and write.selection.reread and write.exists) or write.wipe:
        return
    columns = quoted(dict.fromkeys([*key, column, *ROW_IDENTITY, POSITION]))
    suspects = sql.table(f"SELECT {columns} FROM {write.positions.added_to(write.rows)} r WHERE {is_orphan}")
    if not sql.exists(suspects):
        return
    logged = sql.table(f"FROM {write.logged.of_keys(write.events.keys_of(suspects))} WHERE {KIND} <> {HOLD}")
    of_key = f"FROM {logged} e WHERE {same(key, 'e', 'r')}"
    # A snapshot logs only the first of the puts that say the same.
    had_this_value = f"e.{HAS_VALUES} AND e.{POSITION} <= r.{POSITION} AND e.{name} = r.{name}"
    passed = f"EXISTS ({of_key} AND e.{KIND} = {PUT} AND {had_this_value})"
    passed_unseen = f"EXISTS ({of_key} AND e.{KIND} = {PUT} AND NOT e.{HAS_VALUES} AND e.{POSITION} = r.{POSITION})"
    was_followed = f"EXISTS ({of_key} AND e.{POSITION} > r.{POSITION})"
    reread = sql.register(pl.DataFrame({POSITION: write.selection.reread}))
    is_past = f"{passed} OR ({passed_unseen} AND {was_followed})"
    read_again = f"{suspects} r SEMI JOIN {reread} USING ({POSITION})"
    write.past_references[column] = sql.table(f"FROM {read_again} WHERE {is_past}")


def has_past_reference(write: TableWrite, *columns: str) -> str:
    """An SQL test of a staged row: in one of these columns."""
    row = f"({quoted(ROW_IDENTITY)})"
    tables = (table for column, table in write.past_references.items() if column in columns)
    return "(" + (" OR ".join(f"{row} IN (SELECT {row} FROM {table})" for table in tables) or "false") + ")"


class PastReferencesStayPast(Check):
    """What had let go of the entity may not count any more, if it is read again too."""

    def failure(self, load: StagedLoad) -> DataFailure | None:
        for write in load.writes.outputs:
            for column, past in write.past_references.items():
                row = quoted(dict.fromkeys([*write.target.key, column]))
                landing = f"SELECT DISTINCT {SPLIT} FROM {past} SEMI JOIN {write.rows} USING ({row})"
                if write.rows and (splits := write.sql.rows(landing)):
                    entity = write.target.references[column]
                    reason = (
                        f"Read again, it would leave rows of {write.name} that refer in {column} to rows that "
                        f"{entity} no longer has. Load those first."
                    )
                    return load.blame({split: reason for (split,) in splits})
        return None
