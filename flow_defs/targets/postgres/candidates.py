"""The rows that a load offers, as the table would have them: in its types, with its defaults and stored values."""

from flow_defs.records.hidden_columns import TOMBSTONE
from flow_defs.storage.sql import quote, quoted
from flow_defs.targets.postgres.binding import BoundTable
from flow_defs.targets.postgres.columns import StoredColumn
from flow_defs.targets.postgres.incoming import IncomingRows
from flow_defs.targets.screen import IS_REPLACED, NUMBER, OfferedRows

# Whether the table has the row's key; and the NUMBERs of the earlier rows that it has values from.
IS_STORED = "__is_stored"
INHERITS_FROM = "__inherits_from"


class CandidateQuery:
    def __init__(self, bound: BoundTable, rows: IncomingRows, offered: OfferedRows) -> None:
        self._bound = bound
        self._rows = rows
        self._merges = offered.merges
        # The columns in which a row may get its value from an earlier one of the load.
        self.inherited = list(rows.silent) if offered.merges and offered.repeats_keys else []

    def text(self) -> str:
        bound, rows = self._bound, self._rows
        columns = bound.entry.columns.values()
        values = [f"{self._value(column)} AS {quote(column.name)}" for column in columns if not column.generated]
        givers = ", ".join(f"nullif(e{index}.{NUMBER}, r.{NUMBER})" for index in range(len(self.inherited)))
        values += [
            f"r.{NUMBER}, r.{TOMBSTONE}, r.{IS_REPLACED}, {self._is_stored} AS {IS_STORED}",
            f"ARRAY[{givers}]::bigint[] AS {INHERITS_FROM}",
        ]
        source = self._with_earlier_rows() if self.inherited else f"{rows.table} r"
        if bound.key:
            is_same_key = " AND ".join(f"{bound.column(name).of('t')} = {rows.value(name)}" for name in bound.key)
            source += f" LEFT JOIN {bound.table} t ON {is_same_key}"
        generated = [f", {c.stored_form(c.generated)} AS {quote(c.name)}" for c in columns if c.generated]
        return f"SELECT * {''.join(generated)} FROM (SELECT {', '.join(values)} FROM {source}) c"

    @property
    def _is_stored(self) -> str:
        return f"t.{quote(self._bound.key[0])} IS NOT NULL" if self._bound.key else "false"

    def _with_earlier_rows(self) -> str:
        """Joins, for each column, the last row up to this one that states it or deletes the key."""
        rows, key = self._rows, quoted(self._bound.key)
        last = (
            f"max({NUMBER}) FILTER (WHERE {TOMBSTONE} OR NOT {rows.is_silent(name)}) OVER earlier AS __last{index}"
            for index, name in enumerate(self.inherited)
        )
        window = f"WINDOW earlier AS (PARTITION BY {key} ORDER BY {NUMBER})"
        joins = (f"LEFT JOIN {rows.table} e{i} ON e{i}.{NUMBER} = r.__last{i}" for i in range(len(self.inherited)))
        return f"(SELECT *, {', '.join(last)} FROM {rows.table} r {window}) r {' '.join(joins)}"

    def _value(self, column: StoredColumn) -> str:
        name, rows = column.name, self._rows
        # Trying a sequence would use up its numbers. A null passes every constraint but NOT NULL.
        default = column.stored_form("NULL" if column.counts_up else column.default or "NULL")
        stays = self._bound.key and (self._merges or name not in self._bound.types)
        unstated = f"CASE WHEN {self._is_stored} THEN {column.of('t')} ELSE {default} END" if stays else default
        if name not in rows.columns:
            return unstated
        if name in self.inherited:
            giver = f"e{self.inherited.index(name)}"
            given = column.stored_form(f"{giver}.{quote(name)}")
            return f"CASE {giver}.{TOMBSTONE} WHEN true THEN {default} WHEN false THEN {given} ELSE {unstated} END"
        if name in rows.silent:
            return f"CASE WHEN {rows.is_silent(name)} THEN {unstated} ELSE {rows.value(name)} END"
        return rows.value(name)
