"""Leaves out the files that cannot hold a matching row, by their statistics."""

import re
from collections.abc import Sequence

import polars as pl
from deltalake import DeltaTable

from flow_defs.storage.sql import Sql, quote
from flow_defs.targets.change import Match
from flow_defs.targets.snapshot import Snapshot

# Reading fewer rows than this takes no longer than asking which to read; with more values, few files are spared.
_FEW_ROWS = 200_000
_MOST_VALUES = 10_000
# Other writers round or cut their bounds, and deltalake allows for that in timestamps and decimals.
_OWN_FILE = re.compile(r"\d{15}-\d{6}-[0-9a-f]{32}\.parquet")
_EXACT_TYPES = ("int", "string", "date")


def without_other_files(sql: Sql, delta: DeltaTable, snapshot: Snapshot, matches: Sequence[Match]) -> Snapshot:
    if sum(file.rows for file in snapshot.files) < _FEW_ROWS:
        return snapshot
    actions = pl.DataFrame(delta.get_add_actions())
    if "min" not in actions.columns:
        return snapshot
    skipped = {file.path for file in snapshot.files if _OWN_FILE.fullmatch(file.path)}
    for match in matches:
        skipped &= _lacking(sql, actions, snapshot, match)
    return snapshot.only([file for file in snapshot.files if file.path not in skipped])


def _lacking(sql: Sql, actions: pl.DataFrame, snapshot: Snapshot, match: Match) -> set[str]:
    """The paths of the files in whose range of some column no value of the match lies."""
    with_bounds = actions["min"].struct.fields
    columns = [name for name in match.columns if snapshot.columns.get(name) in _EXACT_TYPES and name in with_bounds]
    if not columns:
        return set()
    values = sql.frame(f"SELECT {', '.join(map(quote, columns))} FROM {match.relation} LIMIT {_MOST_VALUES + 1}")
    lacking: set[str] = set()
    for column in values if values.height <= _MOST_VALUES else ():
        least, greatest = (actions[side].struct.field(column.name) for side in ("min", "max"))
        if not column.has_nulls() and column.dtype == least.dtype:
            wanted = column.sort()
            is_outside = wanted.search_sorted(least, "left") == wanted.search_sorted(greatest, "right")
            lacking.update(actions["path"].filter(is_outside & least.is_not_null() & greatest.is_not_null()))
    return lacking
