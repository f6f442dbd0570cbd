"""Tells a table that has defaults, or other writers, where a load's records said nothing."""

from flow_defs.checks.refused_rows import output_of, record_order, silent_columns
from flow_defs.problems import FlowError
from flow_defs.records.hidden_columns import ABSENT, RESTARTS, TOMBSTONE
from flow_defs.storage.sql import quote, quoted, subquery
from flow_defs.targets.change import Change
from flow_defs.writes.events import sort_key
from flow_defs.writes.table_write import TableWrite


class Silences:
    """Made before the write modes, which turn a silence into a null or into the value that was stored."""

    def __init__(self, write: TableWrite, *, table_adds_values: bool) -> None:
        self._write = write
        self._table_adds_values = table_adds_values
        self._staged = write.rows
        self._mode = output_of(write).write_mode(write.target)
        self._columns = silent_columns(write, self._staged) if self._staged else []

    def mark_rows(self) -> None:
        """After the write modes. A dataset's rows still have their marks."""
        write = self._write
        if write.kept_rows and self._table_adds_values:
            raise FlowError(
                f"This load takes earlier rows out of {write.name}, but that table adds to its rows or changes their "
                "form, so they cannot be told from others. Give the target a key."
            )
        if not (self._columns and write.rows):
            return
        write.marks = [ABSENT + name for name in self._columns]
        if write.target.key:
            # A row may also come from the write log alone, with no record in this load.
            marks = ", ".join(f"coalesce(m.{quote(mark)}, true) AS {quote(mark)}" for mark in write.marks)
            joined = f"{write.rows} w LEFT JOIN {self._marks_by_key()} m USING ({quoted(write.target.key)})"
            write.rows = subquery(f"SELECT w.*, {marks}, m.{RESTARTS} FROM {joined}")
            write.marks.append(RESTARTS)

    def _marks_by_key(self) -> str:
        write, merges = self._write, self._mode.merges
        rows = write.positions.added_to(self._staged or write.no_rows)
        deletes = f"{TOMBSTONE} IS true" if TOMBSTONE in write.sql.types(f"FROM {rows}") else "false"
        order = sort_key(map(quote, record_order(write, rows)))
        marks = []
        for name in self._columns:
            mark = quote(ABSENT + name)
            has_a_say = f"{deletes} OR {mark} IS NOT true" if merges else "true"
            marks.append(f"arg_max({deletes} OR {mark} IS true, {order}) FILTER (WHERE {has_a_say}) AS {mark}")
        deliveries = {split.placement.delivery for split in write.selection.splits}
        may_delete_between = bool(write.scope_blobs) or (self._mode.has_scope and len(deliveries) > 1)
        otherwise = "NULL" if write.draft.retracts or may_delete_between else "false"
        marks.append(f"CASE WHEN {not merges} OR bool_or({deletes}) THEN true ELSE {otherwise} END AS {RESTARTS}")
        key = quoted(write.target.key)
        if write.overtaken_keys:
            rows = f"{rows} ANTI JOIN {write.overtaken_keys} USING ({key})"
        return subquery(f"SELECT {key}, {', '.join(marks)} FROM {rows} GROUP BY {key}")

    def described_in(self, change: Change) -> Change:
        return change.model_copy(update={"silent_columns": tuple(self._columns), "merges": self._mode.merges})
