"""The position of each record of a load, for queries."""

import polars as pl

from flow_defs.records.hidden_columns import DELIVERY, LINE, POSITION, SPLIT
from flow_defs.sources.selection import Selection
from flow_defs.storage.sql import Sql
from flow_defs.storage.store import Store

_SCHEMA = pl.Schema({SPLIT: pl.Int32, LINE: pl.Int64, DELIVERY: pl.String, POSITION: pl.String})


class Positions:
    def __init__(self, sql: Sql, staging: Store, selection: Selection) -> None:
        self._sql = sql
        self._staging = staging
        self._selection = selection
        self._table: str | None = None

    @property
    def table(self) -> str:
        """SPLIT, DELIVERY and POSITION, and the LINE from which those hold."""
        if self._table is None:
            staged = self._selection.positions
            source = self._sql.parquet(self._staging, [staged.path]) if staged else self._of_splits()
            self._table = self._sql.table(f"FROM {source}")
        return self._table

    def _of_splits(self) -> str:
        rows = []
        for index, placement in enumerate(split.placement for split in self._selection.splits):
            rows.append((index, -1, placement.delivery, placement.position))
            rows += [(index, line, position, position) for line, position in placement.later_positions.items()]
        return self._sql.register(pl.DataFrame(rows, _SCHEMA, orient="row"))

    def added_to(self, rows: str) -> str:
        """A view of a relation that has SPLIT and LINE, with DELIVERY and POSITION."""
        join = f"JOIN {self.table} p USING ({SPLIT})"
        if self._selection.positions:
            join = f"JOIN {self.table} p USING ({SPLIT}, {LINE})"
        elif any(split.placement.later_positions for split in self._selection.splits):
            join = f"ASOF JOIN {self.table} p USING ({SPLIT}, {LINE})"
        return self._sql.view(f"SELECT r.*, p.{DELIVERY}, p.{POSITION} FROM {rows} r {join}")
