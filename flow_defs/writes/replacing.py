"""The keys of rows whose origin is gone, and whose earlier values the log does not have. They are deleted.

Such are the rows of a file that was corrected, and those made from a row that a table has lost.
"""

import polars as pl

from flow_defs.records.hidden_columns import DELIVERY, DERIVED, ITEM, LINE, POSITION, SPLIT
from flow_defs.spec.targets import SOURCE_FILE
from flow_defs.storage.sql import quote, quoted, subquery
from flow_defs.targets.change import Match
from flow_defs.transaction.write_log import HAS_VALUES
from flow_defs.writes.events import DELETE, ERASE, HOLD, KIND, NEW, ORIGIN, PUT, SEQUENCE
from flow_defs.writes.table_write import TableWrite


def replaced_keys(write: TableWrite, own: str, retracted: str | None) -> tuple[str, str | None]:
    """The load's events without those of removed rows; and for each such key an erasure, and perhaps a delete."""
    sql, events, splits = write.sql, write.events, write.selection.splits
    columns = f"{quoted(events.key)}, {SPLIT}, {DELIVERY}, {POSITION}"
    found = []
    if removed := [str(index) for index, split in enumerate(splits) if split.is_removed]:
        lost = [str(index) for index, split in enumerate(splits) if split.is_removed and not split.has_twins]
        found.append(f"SELECT {columns} FROM {own} WHERE {SPLIT} IN ({', '.join(lost)})")
        own = subquery(f"FROM {own} WHERE {SPLIT} NOT IN ({', '.join(removed)})")
    if write.selection.replaced_positions or write.selection.replaced_paths:
        found += [f"SELECT {columns} FROM {rows}" for rows in _of_replaced_files(write, retracted)]
    gone = sql.table(f"SELECT * FROM ({' UNION '.join(found)})") if found else None
    if gone is None or not sql.exists(gone):
        return own, None
    values = {ORIGIN: NEW, SEQUENCE: str(write.draft.sequence), LINE: "-1", DERIVED: "0", ITEM: "0", HAS_VALUES: "true"}
    # Another file's record of the key is no reason to keep what this one wrote.
    is_back = " AND ".join(
        [
            *(f"o.{quote(name)} = g.{quote(name)}" for name in events.key),
            "true" if removed else f"o.{SPLIT} = g.{SPLIT}",
        ]
    )
    lacking = subquery(
        f"SELECT g.* FROM {gone} g ANTI JOIN (FROM {own} WHERE {KIND} IN ({PUT}, {HOLD})) o ON {is_back}"
    )
    both = events.union(events.shaped(gone, values | {KIND: ERASE}), events.shaped(lacking, values | {KIND: DELETE}))
    return own, sql.table(f"FROM {both}")


def _of_replaced_files(write: TableWrite, retracted: str | None) -> list[str]:
    """Views of their keys, each with the split that replaces them."""
    sql, events, found = write.sql, write.events, []

    def replacing(column: str, values_of: str) -> str:
        placements = [split.placement for split in write.selection.splits]
        rows = [
            (value, index, placement.delivery, placement.position)
            for index, placement in enumerate(placements)
            for value in getattr(placement, values_of)
        ]
        schema = {column: pl.String, SPLIT: pl.Int32, DELIVERY: pl.String, POSITION: pl.String}
        return sql.table(f"FROM {sql.register(pl.DataFrame(rows, schema, orient='row'))}")

    key = quoted(events.key)
    if retracted:
        puts = f"SELECT {key}, {POSITION} AS __replaced FROM {retracted} WHERE {KIND} = {PUT} AND NOT {HAS_VALUES}"
        found.append(subquery(f"FROM ({puts}) JOIN {replacing('__replaced', 'replaces')} USING (__replaced)"))
    if write.selection.replaced_paths and write.has_stored(SOURCE_FILE):
        files = replacing(SOURCE_FILE, "replaced_paths")
        rows = write.stored(Match((SOURCE_FILE,), files))
        if retracted:
            rows = events.without_keys(rows, subquery(f"FROM {retracted} WHERE {HAS_VALUES}"))
        found.append(subquery(f"FROM {rows} JOIN {files} USING ({quote(SOURCE_FILE)})"))
    return found
