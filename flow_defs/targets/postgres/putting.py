"""Writes the rows of a Change to a PostgreSQL table, within the session's transaction."""

from flow_defs.records.hidden_columns import RESTARTS
from flow_defs.storage.sql import quote, quoted
from flow_defs.targets.change import Change
from flow_defs.targets.postgres.binding import BoundTable
from flow_defs.targets.postgres.incoming import IncomingRows
from flow_defs.targets.postgres.removing import delete_where, skipped_rows
from flow_defs.targets.postgres.session import Session
from flow_defs.targets.screen import NUMBER
from flow_defs.targets.table import CannotCommitError


def put_rows(session: Session, bound: BoundTable, change: Change, *, in_turn: bool) -> None:
    """`in_turn` is slow, but lets a row take a unique value that another gives up."""
    run, table = session.rows, bound.table
    # Updating in place, rather than deleting first, sets off no ON DELETE rule for a key that stays.
    in_place = bool(change.key and (change.replaces_keys or change.wipe) and run(f"SELECT 1 FROM {table} LIMIT 1"))
    is_plain = bound.is_plain and not change.silent_columns
    if is_plain and not in_place:
        session.copy_blobs(table, change.rows)
        return
    rows = IncomingRows(session, bound, bound.types, change.silent_columns, [f"{RESTARTS} boolean"])
    rows.add_blobs(change.rows)
    for _, test in rows.take_out_misfits():
        raise CannotCommitError(f"The table {bound.entry.name} refuses a row. {test.message}")
    if change.wipe and in_place:
        delete_where(session, bound, f"NOT {rows.is_match(change.key)}")
    if is_plain:
        _upsert_whole_rows(session, bound, rows)
    elif in_place or change.merges:
        # Someone else may have added one of the keys since the load looked.
        _Putter(session, bound, rows).upsert(in_turn=in_turn)
    else:
        _Putter(session, bound, rows).insert()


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

    def insert(self) -> None:
        self._insert_where("true")

    def _insert_where(self, condition: str) -> None:
        due = self._count_if_rows_may_be_skipped(f"{self._rows.table} r WHERE {condition}")
        if self._session.write(self._insertion(condition)) < due:
            raise skipped_rows(self._bound)

    def _count_if_rows_may_be_skipped(self, rows: str) -> int:
        return self._session.value(f"SELECT count(*) FROM {rows}") if self._bound.entry.may_skip_rows else 0

    def upsert(self, *, in_turn: bool) -> None:
        session = self._session
        session.rows(f"ANALYZE {self._rows.table} ({quoted(self._bound.key)})")
        is_new = f"NOT EXISTS (SELECT FROM {self._bound.table} t WHERE {self._is_same_key})"
        names = [name for name in self._rows.columns if name not in self._bound.key]
        if not names:
            self._insert_where(is_new)
            return
        values = ", ".join(map(self._updated, names))
        table, rows = f"{self._bound.table} t", f"{self._rows.table} r"
        changes = f"{self._is_same_key} AND ROW({quoted(names, 't')})::text <> ROW({values})::text"
        update = f"UPDATE {table} SET ({quoted(names)}) = ROW({values}) FROM {rows} WHERE {changes}"
        if in_turn:
            self._update_in_turn(update)
        due = self._count_if_rows_may_be_skipped(f"{table}, {rows} WHERE {changes}")
        due += self._count_if_rows_may_be_skipped(f"{rows} WHERE {is_new}")
        # One statement, as an updated row may refer to a new one. The count makes the updates free their values first.
        after_updates = "(SELECT count(*) FROM __updated) >= 0"
        insert = self._insertion(f"{after_updates} AND {is_new}")
        both = f"WITH __updated AS ({update} RETURNING 1), __inserted AS ({insert} RETURNING 1)"
        if session.value(f"{both} SELECT (SELECT count(*) FROM __updated) + (SELECT count(*) FROM __inserted)") < due:
            raise skipped_rows(self._bound)

    def _update_in_turn(self, update: str) -> None:
        """Goes back and forth over the rows that are refused, for as long as any of them gets through."""
        self._session.run_block(
            f"""DECLARE __waiting tid[] := ARRAY(SELECT ctid FROM {self._rows.table}); __refused tid[];
                BEGIN LOOP
                    __refused := ARRAY[]::tid[];
                    FOR __at IN REVERSE cardinality(__waiting)..1 LOOP
                        BEGIN {update} AND r.ctid = __waiting[__at];
                        EXCEPTION WHEN integrity_constraint_violation THEN __refused := __refused || __waiting[__at];
                        END;
                    END LOOP;
                    EXIT WHEN cardinality(__refused) = cardinality(__waiting);
                    __waiting := __refused;
                END LOOP; END"""
        )

    def _insertion(self, condition: str) -> str:
        rows = self._rows
        # An identity column needs no grant on its sequence as long as it is left out.
        names = [name for name in rows.columns if not self._is_never_stated(name)]
        listed = f"({quoted(names)})" if names else ""
        values = ", ".join(map(self._inserted, names))
        selected = f"SELECT {values} FROM {rows.table} r WHERE {condition} ORDER BY r.{NUMBER}"
        return f"INSERT INTO {self._bound.table} {listed} {selected}"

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
        has_no_new_default = "true" if column.counts_up else f"r.{RESTARTS} IS NULL AND {column.of('t')} IS NULL"
        stays = f"r.{RESTARTS} IS FALSE OR (r.{quote(name)} IS NULL AND {has_no_new_default})"
        otherwise = rows.value(name) if column.counts_up else self._inserted(name)
        return f"CASE WHEN {rows.is_silent(name)} AND ({stays}) THEN {column.of('t')} ELSE {otherwise} END"
