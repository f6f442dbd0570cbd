"""Carries out a Change in a PostgreSQL table, within the session's transaction."""

from flow_defs.records.hidden_columns import RESTARTS
from flow_defs.storage.sql import quote, quoted
from flow_defs.targets.change import Change
from flow_defs.targets.postgres.binding import BoundTable
from flow_defs.targets.postgres.incoming import IncomingRows, is_among
from flow_defs.targets.postgres.session import Session
from flow_defs.targets.screen import NUMBER
from flow_defs.targets.table import CannotCommitError


def apply_change(session: Session, bound: BoundTable, change: Change) -> None:
    run, table = session.rows, bound.table
    for match in change.deletes:
        run(f"DELETE FROM {table} t WHERE {is_among(session, bound, match.columns, blobs=match.blobs)}")
    for match in change.nulls:
        found = is_among(session, bound, match.columns, blobs=match.blobs)
        run(f"UPDATE {table} t SET {quote(match.columns[0])} = NULL WHERE {found}")
    # Updating in place, rather than deleting first, sets off no ON DELETE rule for a key that stays.
    in_place = bool(change.key and (change.replaces_keys or change.wipe) and run(f"SELECT 1 FROM {table} LIMIT 1"))
    if change.wipe and not in_place:
        # TRUNCATE would show an empty table to a reader who began before the commit.
        run(f"DELETE FROM {table}")
    is_plain = bound.is_plain and not change.silent_columns
    if is_plain and not in_place:
        session.copy_blobs(table, change.rows)
        return
    rows = IncomingRows(session, bound, bound.types, change.silent_columns, [f"{RESTARTS} boolean"])
    rows.add_blobs(change.rows)
    for _, test in rows.take_out_misfits():
        raise CannotCommitError(f"The table {bound.entry.name} refuses a row. {test.message}")
    if change.wipe and in_place:
        run(f"DELETE FROM {table} t WHERE NOT {rows.is_match(change.key)}")
    if is_plain:
        _upsert_whole_rows(session, bound, rows)
    else:
        # Someone else may have added one of the keys since the load looked.
        _Putter(session, bound, rows).put(may_be_stored=in_place or change.merges)


def _upsert_whole_rows(session: Session, bound: BoundTable, rows: IncomingRows) -> None:
    columns = rows.columns
    updates = ", ".join(f"{quote(name)} = excluded.{quote(name)}" for name in columns if name not in bound.key)
    # A row that stays as it is would be no witness of this load. As text, since json has no equality.
    differs = f"ROW({quoted(columns, 't')})::text <> ROW({quoted(columns, 'excluded')})::text"
    action = f"DO UPDATE SET {updates} WHERE {differs}" if updates else "DO NOTHING"
    session.rows(
        f"INSERT INTO {bound.table} AS t ({quoted(columns)}) SELECT {quoted(columns)} FROM {rows.table} "
        f"ON CONFLICT ({quoted(bound.key)}) {action}"
    )


class _Putter:
    """For a table with defaults or constraints. ON CONFLICT would use up a serial number for each update."""

    def __init__(self, session: Session, bound: BoundTable, rows: IncomingRows) -> None:
        self._session = session
        self._bound = bound
        self._rows = rows
        self._is_same_key = " AND ".join(f"{bound.column(name).of('t')} = {rows.value(name)}" for name in bound.key)

    def put(self, *, may_be_stored: bool) -> None:
        if may_be_stored:
            self._session.rows(f"ANALYZE {self._rows.table} ({quoted(self._bound.key)})")
            self._update()
        self._insert(
            f"NOT EXISTS (SELECT FROM {self._bound.table} t WHERE {self._is_same_key})" if may_be_stored else "true"
        )

    def _update(self) -> None:
        names = [name for name in self._rows.columns if name not in self._bound.key]
        if not names:
            return
        values = ", ".join(map(self._updated, names))
        self._session.rows(
            f"UPDATE {self._bound.table} t SET ({quoted(names)}) = ROW({values}) FROM {self._rows.table} r "
            f"WHERE {self._is_same_key} AND ROW({quoted(names, 't')})::text <> ROW({values})::text"
        )

    def _insert(self, is_new: str) -> None:
        rows = self._rows
        # An identity column needs no grant on its sequence as long as it is left out.
        names = [name for name in rows.columns if not self._is_never_stated(name)]
        self._session.rows(
            f"INSERT INTO {self._bound.table} {f'({quoted(names)})' if names else ''} "
            f"SELECT {', '.join(map(self._inserted, names))} FROM {rows.table} r WHERE {is_new} ORDER BY r.{NUMBER}"
        )

    def _is_never_stated(self, name: str) -> bool:
        stated = f"SELECT 1 FROM {self._rows.table} r WHERE NOT ({self._takes_default(name)}) LIMIT 1"
        return name in self._rows.silent and not self._session.rows(stated)

    def _takes_default(self, name: str) -> str:
        return f"{self._rows.is_silent(name)} AND r.{quote(name)} IS NULL"

    def _inserted(self, name: str) -> str:
        column, value = self._bound.column(name), self._rows.value(name)
        if name not in self._rows.silent or column.default is None:
            return value
        return f"CASE WHEN {self._takes_default(name)} THEN {column.stored_form(column.default)} ELSE {value} END"

    def _updated(self, name: str) -> str:
        """What the load says nothing of stays as it is now, whoever has written it since the load looked."""
        column, rows = self._bound.column(name), self._rows
        if name not in rows.silent:
            return rows.value(name)
        has_no_new_default = "true" if column.counts_up else f"{column.of('t')} IS NULL"
        stays = f"NOT r.{RESTARTS} OR (r.{quote(name)} IS NULL AND {has_no_new_default})"
        otherwise = rows.value(name) if column.counts_up else self._inserted(name)
        return f"CASE WHEN {rows.is_silent(name)} AND ({stays}) THEN {column.of('t')} ELSE {otherwise} END"
