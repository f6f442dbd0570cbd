"""Keeps a replayed record in its place: whatever was loaded after it still wins."""

from collections.abc import Sequence

from flow_defs.records.hidden_columns import ABSENT, DERIVED, ITEM, LINE, SPLIT, TOMBSTONE
from flow_defs.records.split import Split
from flow_defs.rejects.store import splits_table
from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.storage.sql import literal, quote, quoted, same
from flow_defs.targets.change import Match
from flow_defs.writes.history import WriteHistory, columns_with_values
from flow_defs.writes.table_write import TableWrite

_ROW = (SPLIT, LINE, DERIVED, ITEM)


class LaterWrites:
    """In its queries, `r` is a replayed row with the `__load` that first read it, and `h` a row of the history."""

    def __init__(self, write: TableWrite, splits: Sequence[Split]) -> None:
        self._write = write
        self._sql = write.sql
        self._splits = splits
        records = write.services.ledger.history.of_target(write.name, since=min(split.load for split in splits))
        # The history's files, by the key or partition columns that they have.
        self._blobs: dict[tuple[str, ...], list[str]] = {}
        self._last_wipe = 0
        for record in records:
            entry = WriteHistory.model_validate_json(record.entry)
            if entry.blob:
                self._blobs.setdefault(entry.columns, []).append(entry.blob)
            if entry.wiped:
                self._last_wipe = max(self._last_wipe, entry.stands_for or record.load)

    def drop_superseded_rows(self) -> None:
        """In a keyed table, a row that is superseded only in some columns stays, and is silent on those."""
        if self._write.rows:
            self._keep(self._surviving_rows())

    def drop_superseded_partitions(self) -> Match | None:
        """Each partition keeps the rows of its latest load. Gives the partitions that their load did not replace."""
        if not self._write.rows:
            return None
        sql, columns = self._sql, self._write.definition.partition_columns
        latest = f"__load = max(__load) OVER (PARTITION BY {quoted(columns)})"
        rows = sql.view(f"FROM {self._surviving_rows()} QUALIFY {latest}")
        query = f"SELECT DISTINCT {quoted(columns)}, __load FROM {rows} r WHERE __load > {self._last_wipe}"
        if columns in self._blobs:
            replaced = f"FROM {self._history(columns)} h WHERE {same(columns, 'h', 'r')} AND h.__load = r.__load"
            query += f" AND NOT EXISTS ({replaced})"
        missed = sql.table(query)
        self._keep(rows)
        return Match(columns, missed) if sql.exists(missed) else None

    def _surviving_rows(self) -> str:
        write, sql = self._write, self._sql
        with_splits = f"{write.rows} r JOIN {splits_table(sql, self._splits)} p USING ({SPLIT})"
        placed = f'SELECT r.*, p.load AS __load, p."order" AS __order FROM {with_splits}'
        rows = sql.view(f"FROM ({placed}) WHERE __load >= {self._last_wipe}")
        for columns in self._blobs:
            history = self._history(columns)
            if write.target.key:
                rows = _without_overwritten_columns(write, rows, history)
            else:
                later = f"FROM {history} h WHERE {same(columns, 'h', 'r')} AND h.__load > r.__load"
                rows = sql.view(f"FROM {rows} r WHERE NOT EXISTS ({later})")
        return rows

    def _history(self, columns: tuple[str, ...]) -> str:
        return self._sql.parquet(self._write.services.metadata_store, self._blobs[columns])

    def _keep(self, rows: str) -> None:
        write = self._write
        before = write.count_rows()
        write.rows = self._sql.table(f"SELECT * EXCLUDE (__load, __order) FROM {rows}")
        write.counts["superseded"] += before - write.count_rows()


def _without_overwritten_columns(write: TableWrite, rows: str, later: str) -> str:
    """Marks as absent the columns that a later record of the key wrote, and drops the rows with nothing else."""
    sql, order_by = write.sql, write.target.order_by
    present = sql.types(f"FROM {rows}")
    # With different ages, order_by decides and the place does not matter.
    same_age = (
        f"h.__age IS NOT DISTINCT FROM r.{quote(order_by)}"
        if order_by and "__age" in sql.types(f"FROM {later}")
        else "true"
    )
    is_dead = f"coalesce(r.{TOMBSTONE}, false)" if TOMBSTONE in present else "false"
    # In the history, __passed lists the columns that a record had values for.
    overtaken = f"""
        SELECT {quoted(_ROW, "r")},
            flatten(list(DISTINCT h.__passed)) AS __later_columns, bool_or(h.{TOMBSTONE} OR {is_dead}) AS __is_deleted
        FROM {rows} r JOIN {later} h ON {same(write.target.key, "h", "r")}
        WHERE (h.__load, h.__order, h.{LINE}, h.{DERIVED}) > (r.__load, r.__order, r.{LINE}, r.{DERIVED})
            AND (h.{TOMBSTONE} OR {is_dead} OR {same_age})
        GROUP BY ALL"""
    values = [name for name in present if name in write.columns and name not in (*write.target.key, order_by)]
    marks = [
        f"coalesce(list_contains(__later_columns, {literal(name)}), false)"
        + (f" OR coalesce({quote(ABSENT + name)}, false)" if ABSENT + name in present else "")
        + f" AS {quote(ABSENT + name)}"
        for name in values
    ]
    kept = quoted((name for name in present if name.removeprefix(ABSENT) not in values or name in values), "r")
    added = ", ".join(map(literal, ADDED_COLUMNS))
    own = f"list_filter({columns_with_values(write, present)}, lambda name: name NOT IN ({added}))"
    return sql.view(
        f"SELECT {', '.join([kept, *marks])} FROM {rows} r LEFT JOIN ({overtaken}) o USING ({quoted(_ROW)}) "
        f"WHERE __later_columns IS NULL OR NOT (__is_deleted OR list_has_all(__later_columns, {own}))"
    )
