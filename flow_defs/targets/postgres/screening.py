"""Tries a load's rows against a PostgreSQL table's types and constraints, in a transaction that is rolled back."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from flow_defs.records.hidden_columns import TOMBSTONE
from flow_defs.storage.sql import Sql, quote, quoted
from flow_defs.targets.change import Match
from flow_defs.targets.postgres import trial_writes
from flow_defs.targets.postgres.binding import BoundTable
from flow_defs.targets.postgres.candidates import INHERITS_FROM, IS_STORED, CandidateQuery
from flow_defs.targets.postgres.columns import RowTest
from flow_defs.targets.postgres.duplicates import DuplicateSearch
from flow_defs.targets.postgres.entry import ForeignKey
from flow_defs.targets.postgres.incoming import IncomingRows, is_among
from flow_defs.targets.postgres.row_tests import failing_rows
from flow_defs.targets.postgres.session import Session
from flow_defs.targets.screen import IS_REPLACED, NUMBER, OfferedRows, RefusedRow, Screen

_Failures = list[tuple[int, RowTest]]


class PostgresScreen(Screen):
    def __init__(
        self, session: Session, bound: BoundTable, sql: Sql, offered: OfferedRows, others: dict[int, "PostgresScreen"]
    ) -> None:
        """`others` has the open screens of the session by their table's oid, for foreign keys within the load."""
        self._session = session
        self._bound = bound
        self._sql = sql
        self._offered = offered
        self._others = others
        self._withdrawn: list[int] = []
        self._misfits: _Failures = []
        self._candidates: str | None = None
        self._is_first_look = True
        # By a foreign key's name, the rows for which it could not be tried.
        self._untried: dict[str, list[int]] = {}
        if not others:
            session.begin()
            session.rows("SET LOCAL jit = off")
        others[bound.entry.oid] = self

    def close(self) -> None:
        if self._others:
            self._others.clear()
            self._session.roll_back()

    @cached_property
    def _rows(self) -> IncomingRows:
        """Copied on first use: a table that refuses nothing is needed only if another refers to it."""
        offered = self._offered
        columns = [name for name in offered.columns if name in self._bound.types]
        silent = [name for name in offered.silent if name in columns]
        rows = IncomingRows(self._session, self._bound, columns, silent, [f"{TOMBSTONE} bool", f"{IS_REPLACED} bool"])
        listed = quoted([NUMBER, TOMBSTONE, IS_REPLACED, *columns, *rows.marks])
        rows.add_frames(self._sql.frames(f"SELECT {listed} FROM {offered.relation}"))
        self._misfits = rows.take_out_misfits()
        self._session.rows(f"ANALYZE {rows.table} ({quoted([NUMBER, *self._bound.key])})")
        return rows

    @cached_property
    def _query(self) -> CandidateQuery:
        return CandidateQuery(self._bound, self._rows, self._offered)

    def withdraw(self, numbers: Sequence[int]) -> None:
        self._withdrawn += numbers

    def candidates(self) -> str:
        """A table of the rows that are still to come."""
        session = self._session
        if self._withdrawn:
            if self._query.inherited:
                self._candidates = None
            session.delete_numbers(self._candidates or self._rows.table, NUMBER, self._withdrawn)
            self._withdrawn = []
        if self._candidates is None:
            self._candidates = session.temporary_from(self._query.text())
            session.rows(f"ANALYZE {self._candidates}")
        return self._candidates

    def invalid_rows(self) -> list[RefusedRow]:
        if self._bound.is_plain:
            return []
        is_first_look, self._is_first_look = self._is_first_look, False
        self.candidates()
        found, self._misfits = self._misfits, []
        may_differ = is_first_look or bool(self._query.inherited)
        if may_differ:
            found += self._withdraw_failing(failing_rows(self._session, self.candidates(), list(self._row_tests())))
        for key in self._bound.entry.foreign_keys:
            if may_differ or key.parent_oid in self._others:
                found += self._withdraw_failing(self._without_parent(key))
        return _as_refused(found or self._withdraw_failing(self._refused_deletes()))

    def _withdraw_failing(self, found: _Failures) -> _Failures:
        """A row that may owe its fault to another of these is tried again without that one."""
        if found and self._query.inherited:
            heirs = self._session.rows(
                f"""SELECT {NUMBER} FROM {self._candidates}, unnest({INHERITS_FROM}) AS __giver
                    WHERE __giver IN (SELECT unnest(%s::bigint[]))""",
                [[number for number, _ in found]],
            )
            spared = {number for (number,) in heirs}
            found = [(number, test) for number, test in found if number not in spared]
        self.withdraw([number for number, _ in found])
        return found

    def _row_tests(self) -> Iterator[RowTest]:
        entry, rows = self._bound.entry, self._rows
        for name, column in entry.columns.items():
            if not column.is_required or name in self._bound.key:
                continue
            is_null = f"NOT {TOMBSTONE} AND r.{quote(name)} IS NULL"
            if column.counts_up:
                if name not in rows.columns:
                    continue
                stated = (
                    f"SELECT {NUMBER} FROM {rows.table} r WHERE r.{quote(name)} IS NULL AND NOT {rows.is_silent(name)}"
                )
                is_null += f" AND {NUMBER} IN ({stated})"
            yield RowTest(is_null, name, "null_value", f"The column {name} of {entry.name} does not allow a null.")
        for check in entry.checks:
            passes = check.expression
            if check.is_of_domain:
                passes = f"SELECT {passes} FROM (SELECT r.{quote(check.columns[0])} AS value) domain_value"
            is_refused = f"CASE WHEN NOT {TOMBSTONE} THEN ({passes}) IS FALSE END"
            message = f"The constraint {check.name} of {entry.name} refuses this record."
            yield RowTest(is_refused, _only(check.columns), "check_violation", message)

    def _without_parent(self, key: ForeignKey) -> _Failures:
        def lacks(parents: str, condition: str = "true") -> str:
            pairs = zip(key.parent_columns, key.columns, strict=True)
            is_parent = " AND ".join(f"p.{quote(theirs)} = r.{quote(ours)}" for theirs, ours in pairs)
            return f"NOT EXISTS (SELECT FROM {parents} p WHERE {is_parent} AND {condition})"

        nulls = f"num_nulls({quoted(key.columns, 'r')})"
        tests = [
            f"NOT (r.{TOMBSTONE} OR r.{IS_REPLACED})",
            f"{nulls} < {len(key.columns)}" if key.is_full else f"{nulls} = 0",
        ]
        if parent := self._others.get(key.parent_oid):
            tests.append(lacks(parent.candidates(), f"NOT p.{TOMBSTONE}"))
        if key.is_parent_readable:
            tests.append(lacks(key.parent))
        elif key.is_validated:
            # What a stored row refers to is there.
            is_same = self._bound.is_same(key.columns, "t", "r")
            tests.append(f"NOT EXISTS (SELECT FROM {self._bound.table} t WHERE {is_same})")
        suspects = f"(SELECT * FROM {self.candidates()} r WHERE {' AND '.join(tests)})"
        if key.is_parent_readable:
            numbers = [number for (number,) in self._session.rows(f"SELECT {NUMBER} FROM {suspects} s")]
        else:
            numbers, self._untried[key.name] = trial_writes.without_parent(
                self._session, self._bound, key, suspects, self._tried_columns
            )
        message = f"The foreign key {key.name} of {self._bound.entry.name} finds no such row in {key.parent}."
        test = RowTest("", _only(key.columns), "foreign_key_violation", message)
        return [(number, test) for number in numbers]

    @property
    def _tried_columns(self) -> list[str]:
        left_to_count = [name for name in self._rows.silent if self._bound.column(name).counts_up]
        return [name for name in self._rows.columns if name not in left_to_count]

    def _refused_deletes(self) -> _Failures:
        bound = self._bound
        if not (bound.key and self._offered.has_deletes and bound.entry.is_referred_to):
            return []
        deletes = f"(SELECT * FROM {self._last_rows()} r WHERE {TOMBSTONE} AND {IS_STORED})"
        found = []
        for number, key, table in trial_writes.still_referred_to(self._session, bound, deletes, self._others):
            message = f"This deletes a row that {table} refers to, which its constraint {key} refuses."
            found.append((number, RowTest("", _only(bound.key), "foreign_key_violation", message)))
        return found

    def duplicate_rows(self) -> list[RefusedRow]:
        if not self._bound.other_unique_indexes:
            return []
        found = []
        for number, index in DuplicateSearch(self._session, self._bound, self._last_rows(), self._stays).find().items():
            message = f"Another row has this value, which {index.name} of {self._bound.entry.name} refuses."
            field = _only(index.columns) or _only(index.used_columns)
            found.append((number, RowTest("", field, "unique_violation", message)))
        return _as_refused(self._withdraw_failing(found or self._untried_rows()))

    def rows_refused_on_trial(self) -> list[RefusedRow]:
        if self._bound.is_plain or not self._offered.needs_trial:
            return []
        rows, columns = self._last_rows(), self._tried_columns
        found = trial_writes.refused_in_turn(self._session, self._bound, rows, columns, self._stays)
        return _as_refused(self._withdraw_failing(found))

    def _untried_rows(self) -> _Failures:
        """They take a unique value that the load frees. If they lacked their parent, the whole load would fail."""
        for key in self._bound.entry.foreign_keys:
            listed = ", ".join(map(str, self._untried.get(key.name, ())))
            query = f"SELECT {NUMBER} FROM {self._last_rows()} r WHERE {NUMBER} IN ({listed})"
            if listed and (rows := self._session.rows(query)):
                message = (
                    f"A stored row has this record's unique value until this load commits, so {key.name} cannot be "
                    f"tried. Replay it, or have SELECT on {key.parent} granted."
                )
                return [(number, RowTest("", None, "unique_violation", message)) for (number,) in rows]
        return []

    def _last_rows(self) -> str:
        """Each key's last row: only that is written."""
        rows, key = f"{self.candidates()} WHERE NOT {IS_REPLACED}", quoted(self._bound.key)
        if self._offered.repeats_keys:
            return f"(SELECT DISTINCT ON ({key}) * FROM {rows} ORDER BY {key}, {NUMBER} DESC)"
        return f"(SELECT * FROM {rows})"

    @cached_property
    def _stays(self) -> str:
        """A test of the stored row `t`."""
        offered = self._offered
        if not offered.leaving:
            return "true"
        is_named = self._is_among(offered.named_keys) if offered.named_keys else "false"
        return f"{is_named} OR NOT ({' OR '.join(map(self._is_among, offered.leaving))})"

    def _is_among(self, match: Match) -> str:
        if not match.columns:
            return "true"
        frames = self._sql.frames(f"SELECT DISTINCT {quoted(match.columns)} FROM {match.relation}")
        return is_among(self._session, self._bound, match.columns, frames=frames)


def _only(columns: Sequence[str | None]) -> str | None:
    return columns[0] if len(columns) == 1 else None


def _as_refused(found: _Failures) -> list[RefusedRow]:
    return [RefusedRow(number, test.field, test.code, test.message) for number, test in found]
