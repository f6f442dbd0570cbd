"""Finds the rows of a temporary table that fail a test."""

from collections.abc import Sequence

from flow_defs.targets.postgres.columns import RowTest
from flow_defs.targets.postgres.session import Session
from flow_defs.targets.screen import NUMBER

# The errors that a value can cause: as classes of SQLSTATE, and as PL/pgSQL names them.
_ERROR_CLASSES = ("22", "23", "P0")
VALUE_ERRORS = "data_exception OR integrity_constraint_violation OR plpgsql_error"


def failing_rows(session: Session, table: str, tests: Sequence[RowTest]) -> list[tuple[int, RowTest]]:
    """The NUMBER of each, with the first test that it fails. The tests call the table `r`."""
    if not tests:
        return []
    cases = " ".join(f"WHEN {test.is_refused} THEN {index}" for index, test in enumerate(tests))
    query = f"SELECT * FROM (SELECT {NUMBER}, CASE {cases} END AS test FROM {table} r OFFSET 0) f WHERE test >= 0"
    found = session.attempt(query, _ERROR_CLASSES)
    if found is None:
        return _one_by_one(session, table, tests)
    return [(number, tests[index]) for number, index in found]


def _one_by_one(session: Session, table: str, tests: Sequence[RowTest]) -> list[tuple[int, RowTest]]:
    """A test has raised an error, as a division by zero does. Only a loop in the server can tell for which rows."""
    failed = session.temporary([f"{NUMBER} bigint", "test int", "has_raised boolean"])
    steps = "".join(
        f"""__test := {index};
            IF (SELECT {test.is_refused} FROM (SELECT (__row).*) r) THEN
                INSERT INTO {failed} VALUES (__row.{NUMBER}, __test, false); CONTINUE;
            END IF;"""
        for index, test in enumerate(tests)
    )
    session.run_block(
        f"""DECLARE __row {table}; __test int;
            BEGIN FOR __row IN SELECT * FROM {table} LOOP
                BEGIN {steps}
                EXCEPTION WHEN {VALUE_ERRORS} THEN INSERT INTO {failed} VALUES (__row.{NUMBER}, __test, true); END;
            END LOOP; END""",
    )
    found = session.rows(f"SELECT * FROM {failed}")
    return [(number, _as_raised(tests[index]) if has_raised else tests[index]) for number, index, has_raised in found]


def _as_raised(test: RowTest) -> RowTest:
    if test.code != "inexact":
        return test
    return test._replace(code="invalid_value", message=f"The type of the column {test.field} has no such value.")
