"""A dataset's rows in the order of deliveries: an overwrite replaces what is before it, and nothing later."""

from collections.abc import Sequence

import polars as pl

from flow_defs.ledger.updates import AddRuling, find_update
from flow_defs.problems import FlowError
from flow_defs.records.hidden_columns import (
    DELIVERY,
    DERIVED,
    EVENT_DIGEST,
    ITEM,
    LINE,
    LOG_POSITION,
    POSITION,
    SPLIT,
    TOMBSTONE,
)
from flow_defs.spec.log_needs import is_overwritten
from flow_defs.spec.targets import ADDED_COLUMNS, SOURCE_FILE
from flow_defs.storage.sql import literal, quoted, same, subquery
from flow_defs.targets.change import Match
from flow_defs.transaction.write_log import ENTRY, LogEntry
from flow_defs.writes.gone_references import ever_went, gone_values, went_since, with_null
from flow_defs.writes.logged import is_among, logged_rows
from flow_defs.writes.rivals import require_one_delivery
from flow_defs.writes.table_write import TableWrite
from flow_defs.writes.truths import in_scope


class DatasetWriter:
    """An overwrite is a row of its DELIVERY and POSITION, with its partition's values if it has one."""

    def __init__(self, write: TableWrite) -> None:
        self._write = write
        self._sql = write.sql
        self._selection = write.selection
        self._first = (
            self._sql.value(f"SELECT min({DELIVERY}) FROM {write.positions.table}") if self._needs_order else None
        )
        self._is_retracted = is_among(self._sql, write.pipeline, write.draft.retracts)
        self._has_identity = write.rows is not None and SPLIT in self._sql.types(f"FROM {write.rows}")

    @property
    def _needs_order(self) -> bool:
        return is_overwritten(self._write.services.project, self._write.name)

    def append(self) -> None:
        self._take_out_replaced()
        self._log_rows()
        self._drop_superseded()
        self._finish()

    def overwrite(self, columns: tuple[str, ...]) -> None:
        """The partitions that it has rows for; without `columns`, the table."""
        write, sql = self._write, self._sql
        own = self._own_overwrites(columns)
        require_one_delivery(write, own, columns)
        logged = self._logged_overwrites(columns, since=self._first)
        is_new = f"NOT EXISTS (FROM {logged} o WHERE {in_scope(columns, 'o', 't')} AND o.{DELIVERY} >= t.{DELIVERY})"
        replacing = self._not_overwritten(subquery(f"FROM {own} t WHERE {is_new}"))
        if columns:
            self._take_out_replaced(columns)
            write.delete(Match(columns, sql.table(f"SELECT DISTINCT {quoted(columns)} FROM {replacing}")))
            self._log_rows()
            write.draft.partitions = f"FROM {own}" if sql.exists(own) else None
        else:
            write.draft.wiped_by = [delivery for (delivery,) in sql.rows(f"SELECT DISTINCT {DELIVERY} FROM {own}")]
            if sql.exists(replacing) and not write.wipe:
                write.counts["deleted"], write.wipe = write.table.row_count(), True
        self._drop_superseded(own, columns)
        self._finish()

    def _own_overwrites(self, columns: tuple[str, ...]) -> str:
        write, sql = self._write, self._sql
        selected = quoted([*columns, SPLIT, DELIVERY, POSITION])
        if not columns:
            # A batch of a stream that holds no record says nothing about the table.
            return sql.table(f"SELECT DISTINCT {selected} FROM {write.positions.table} WHERE {write.has_input}")
        if write.rows is None:
            return sql.table(f"SELECT {selected} FROM {write.no_rows}, {write.positions.table}")
        if self._has_identity:
            return sql.table(f"SELECT DISTINCT {selected} FROM {write.positions.added_to(write.rows)}")
        # They are all of one delivery.
        return sql.table(
            f"SELECT {selected} FROM (SELECT DISTINCT {quoted(columns)} FROM {write.rows}), {write.positions.table}"
        )

    def _logged_overwrites(self, columns: tuple[str, ...], since: str | None, *, retracted: bool = False) -> str:
        """Those by these columns that may be at or after a position; and either those that stay, or those that go."""
        write, sql, log = self._write, self._sql, self._write.log
        entries = [entry for entry in log.entries if since is not None and entry.last_position >= since]
        if not columns:
            return self._logged_wipes(entries)
        parts = [f"SELECT {quoted(columns)}, '' AS {DELIVERY} FROM {write.no_rows}"]
        entries = log.present([entry for entry in entries if entry.blob and entry.columns == columns])
        if own := [entry for entry in entries if entry.sequence]:
            rows = logged_rows(sql, log, own, [entry.blob or "" for entry in own])
            parts.append(f"SELECT {quoted([*columns, DELIVERY])} FROM {rows} WHERE {self._is_retracted} = {retracted}")
        if not retracted and (first_release := [entry.blob or "" for entry in entries if not entry.sequence]):
            rows = sql.parquet(write.services.metadata_store, first_release)
            parts.append(f"SELECT {quoted(columns)}, printf('%015d', __load) FROM {rows}")
        return sql.table(" UNION ALL ".join(f"({part})" for part in parts))

    def _logged_wipes(self, entries: Sequence[LogEntry]) -> str:
        write = self._write
        retracted = write.log.retractions | {
            (write.pipeline, position): write.draft.sequence for position in write.draft.retracts
        }
        wipes = [
            wipe
            for entry in entries
            for wipe in entry.wipes
            if retracted.get((entry.pipeline, wipe), 0) <= entry.sequence
        ]
        return self._sql.table(f"FROM {self._sql.register(pl.DataFrame({DELIVERY: wipes}, {DELIVERY: pl.String}))}")

    def _not_overwritten(self, rows: str) -> str:
        """Without what a later overwrite in the log has taken the place of."""
        later = [
            entry for entry in self._write.log.entries if self._first is not None and entry.last_position > self._first
        ]
        present = self._sql.types(f"FROM {rows}")
        for columns in {entry.columns if entry.blob else () for entry in later if entry.blob or entry.wipes}:
            if set(columns) <= present.keys():
                rows = self._before(rows, self._logged_overwrites(columns, self._first), columns)
        return rows

    def _before(self, rows: str, overwrites: str, columns: Sequence[str]) -> str:
        is_later = f"{in_scope(columns, 'o', 'r')} AND o.{DELIVERY} > r.{DELIVERY}"
        return subquery(f"SELECT r.* FROM {rows} r ANTI JOIN {overwrites} o ON {is_later}")

    def _drop_superseded(self, own: str | None = None, columns: tuple[str, ...] = ()) -> None:
        write, sql = self._write, self._sql
        if write.rows is None:
            return
        records = write.count_rows()
        if self._has_identity:
            placed = write.positions.added_to(write.rows)
            write.rows = self._not_overwritten(self._before(placed, own, columns) if own else placed)
        else:
            placed = subquery(f"SELECT *, {literal(self._first or '')} AS {DELIVERY} FROM {write.rows}")
            staying = self._not_overwritten(placed)
            if staying != placed and sql.count(staying) < records:
                write.rows = subquery(
                    f"SELECT *, 0 AS {SPLIT}, 0 AS {LINE}, 0 AS {DERIVED}, 0 AS {ITEM} FROM {staying}"
                )
        write.counts["superseded"] += records - write.count_rows()

    def _take_out_replaced(self, columns: tuple[str, ...] = ()) -> None:
        """The rows of corrected files, of earlier versions, and those made from rows that a table has lost."""
        write, sql = self._write, self._sql
        if self._selection.replaced_paths and write.has_stored(SOURCE_FILE):
            paths = sql.register(pl.DataFrame({SOURCE_FILE: self._selection.replaced_paths}))
            write.delete(Match((SOURCE_FILE,), sql.table(f"FROM {paths}")))
        if write.rows and TOMBSTONE in sql.types(f"FROM {write.rows}"):
            compared = [name for name in write.columns if name not in ADDED_COLUMNS]
            removed = sql.table(f"FROM {self._as_stored(write.rows, compared)} WHERE {TOMBSTONE}")
            write.counts["tombstones"] = sql.count(removed)
            write.rows = subquery(f"FROM {write.rows} WHERE {TOMBSTONE} IS NOT true")
            deleted_before = write.counts["deleted"]
            self._delete_equal_rows(removed, compared)
            self._require_all_found(write.counts["tombstones"] - (write.counts["deleted"] - deleted_before))
        logged = self._logged_rows() if write.draft.retracts else None
        if logged and columns:
            self._restore_partitions(logged, columns)
        elif logged:
            self._delete_equal_rows(sql.table(f"FROM {logged} WHERE {self._is_retracted}"), list(write.target.columns))

    def _require_all_found(self, lacking: int) -> None:
        """A removed row is found by going through the steps again. One that had an error record never came."""
        write = self._write
        if lacking <= 0 or self._selection.kind != "new" or find_update(self._selection.updates, AddRuling):
            return
        raise FlowError(
            f"Rows left {write.run.pipeline.source.upstream_target}, and {write.name} lacks {lacking:,} of those that "
            "they give now, so source.deletes: apply cannot find them. A step or a lookup may have changed, or gives "
            "another value each time, as now() does. Rebuild it with read: full and mode: overwrite, or give it a key."
        )

    def _logged_rows(self) -> str | None:
        log = self._write.log
        entries: list[LogEntry] = log.present([entry for entry in log.entries if entry.rows])
        if not entries:
            return None
        rows = logged_rows(self._sql, log, entries, [entry.rows or "" for entry in entries])
        rows = subquery(f"FROM {rows} UNION ALL BY NAME FROM {self._write.no_rows}")
        for column in self._write.target.references:
            if gone := gone_values(self._write, column):
                rows = with_null(rows, column, went_since(gone, column, f"r.{ENTRY}"))
        return rows

    def _as_stored(self, removed: str, compared: Sequence[str]) -> str:
        """Rows that left the table before this one, without the references that have been cleared here."""
        write = self._write
        for column in write.target.references:
            if gone := gone_values(write, column):
                is_stored = f"EXISTS (FROM {write.stored(None)} s WHERE {same(compared, 's', 'r')})"
                removed = with_null(removed, column, f"{ever_went(gone, column)} AND NOT {is_stored}")
        return removed

    def _delete_equal_rows(self, rows: str, compared: Sequence[str]) -> None:
        """One stored row for each of these. A Change removes all that match, so the others are put back."""
        write, sql = self._write, self._sql
        # PostgreSQL cannot compare json.
        match = Match(tuple(name for name in compared if write.columns[name] != "json"), rows)
        if not sql.exists(rows):
            return
        stored = write.remaining(match) if match.columns else write.stored(None)
        nth = f"row_number() OVER (PARTITION BY {quoted(compared)})"
        counts = f"SELECT {quoted(compared)}, count(*) AS __times FROM {rows} GROUP BY ALL"
        joined = f"(SELECT *, {nth} AS __nth FROM {stored}) s LEFT JOIN ({counts}) c ON {same(compared, 's', 'c')}"
        staying = sql.table(f"SELECT {quoted(write.columns, 's')} FROM {joined} WHERE __nth > coalesce(__times, 0)")
        if match.columns:
            write.delete(match)
        else:
            write.counts["deleted"], write.wipe = write.table.row_count(), True
        write.counts["deleted"] -= sql.count(staying)
        write.kept_rows.append(staying)

    def _restore_partitions(self, logged: str, columns: tuple[str, ...]) -> None:
        """A partition that only the earlier version overwrote is again as the delivery before that left it."""
        write, sql = self._write, self._sql
        staying = self._logged_overwrites(columns, since="")
        gone = self._before(self._logged_overwrites(columns, since="", retracted=True), staying, columns)
        own = self._own_overwrites(columns)
        orphaned = sql.table(f"SELECT DISTINCT {quoted(columns)} FROM {gone}")
        write.delete(Match(columns, orphaned))
        earlier = subquery(f"FROM {logged} s WHERE NOT {self._is_retracted} AND {Match(columns, orphaned).found('s')}")
        restored = sql.table(f"FROM {self._before(self._before(earlier, staying, columns), own, columns)}")
        write.counts["restored"] += sql.count(restored)
        write.draft.restored_rows = restored
        write.kept_rows.append(subquery(f"SELECT {quoted(write.columns)} FROM {restored}"))

    def _log_rows(self) -> None:
        write = self._write
        if write.rows and write.run.pipeline.source.version_fields:
            present = self._sql.types(f"FROM {write.rows}")
            columns = quoted(
                [*(name for name in write.columns if name in present), DELIVERY, POSITION, LINE, DERIVED, ITEM]
            )
            write.draft.rows = f"SELECT {columns} FROM {write.positions.added_to(write.rows)}"

    def _finish(self) -> None:
        write = self._write
        write.counts["written"] = write.count_rows()
        if write.rows and write.run.pipeline.source.envelope:
            taken = f"{EVENT_DIGEST}::UUID AS {EVENT_DIGEST}, {LOG_POSITION}, {POSITION}"
            write.draft.changes = f"SELECT {taken} FROM {write.rows}"
