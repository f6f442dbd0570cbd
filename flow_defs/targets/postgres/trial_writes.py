"""Tries rows by writing them and taking them back. For a foreign key, that needs no right to read its other table."""

from collections.abc import Collection, Sequence

from flow_defs.records.hidden_columns import TOMBSTONE
from flow_defs.storage.sql import literal, quoted
from flow_defs.targets.postgres.binding import BoundTable
from flow_defs.targets.postgres.candidates import IS_STORED
from flow_defs.targets.postgres.columns import RowTest
from flow_defs.targets.postgres.entry import OWN_KEY_COMMENT, ForeignKey
from flow_defs.targets.postgres.row_tests import VALUE_ERRORS
from flow_defs.targets.postgres.session import Session
from flow_defs.targets.screen import NUMBER

_UNIQUE_VIOLATION, _FOREIGN_KEY_VIOLATION, _CHECK_VIOLATION = "23505", "23503", "23514"
_EXCLUSION_VIOLATION, _SKIPPED = "23P01", "skipped"
# A row may have to wait for a later one, which frees its value or is its parent.
_MOST_PASSES = 10


def _put(bound: BoundTable, columns: Sequence[str]) -> str:
    """PL/pgSQL for the candidate `__row`."""
    insert = f"INSERT INTO {bound.table} ({quoted(columns)}) VALUES ({quoted(columns, '__row')});"
    if not bound.key:
        return insert
    update = f"UPDATE {bound.table} t SET ({quoted(columns)}) = ROW({quoted(columns, '__row')})"
    return f"IF __row.{IS_STORED} THEN {update} WHERE {bound.is_same(bound.key, 't', '__row')}; ELSE {insert} END IF;"


def without_parent(
    session: Session, bound: BoundTable, key: ForeignKey, suspects: str, columns: Sequence[str]
) -> tuple[list[int], list[int]]:
    """The NUMBERs of the `suspects` that the key refuses, and of those that a unique index keeps from being tried.

    One row settles it for all that have its value.
    """
    rows = f"(SELECT *, ROW({quoted(key.columns)})::text AS __reference FROM {suspects} s) referring"
    outcomes = session.temporary(["__reference text", "__is_refused boolean"])
    session.rows("SET CONSTRAINTS ALL IMMEDIATE")
    session.run_block(
        f"""DECLARE __row record; __constraint text; __settled text;
            BEGIN FOR __row IN SELECT * FROM {rows} ORDER BY __reference COLLATE "C" LOOP
                CONTINUE WHEN __row.__reference = __settled;
                BEGIN
                    {_put(bound, columns)}
                    __settled := __row.__reference;
                    RAISE 'taken back';
                EXCEPTION WHEN {VALUE_ERRORS} THEN
                    GET STACKED DIAGNOSTICS __constraint = CONSTRAINT_NAME;
                    IF __constraint = {literal(key.name)} THEN
                        __settled := __row.__reference;
                        INSERT INTO {outcomes} VALUES (__settled, true);
                    ELSIF __settled = __row.__reference THEN
                        INSERT INTO {outcomes} VALUES (__settled, false);
                    ELSIF SQLSTATE = '{_UNIQUE_VIOLATION}' THEN
                        INSERT INTO {outcomes} VALUES (__row.__reference, NULL);
                    END IF;
                END;
            END LOOP; END"""
    )
    settled = f"SELECT __reference, bool_or(__is_refused) AS __is_refused FROM {outcomes} GROUP BY 1"
    joined = f"{rows} JOIN ({settled}) o USING (__reference)"
    found = session.rows(f"SELECT {NUMBER}, __is_refused FROM {joined} WHERE __is_refused IS NOT false")
    return [number for number, is_refused in found if is_refused], [n for n, is_refused in found if not is_refused]


def still_referred_to(
    session: Session, bound: BoundTable, deletes: str, loaded_tables: Collection[int]
) -> list[tuple[int, str, str]]:
    """The NUMBER of each of the `deletes` that a foreign key refuses, with the names of that key and its table.

    The keys of the `loaded_tables` do not count, nor those from `references`: the load may remove those rows too.
    """
    refused = session.temporary([f"{NUMBER} bigint", "key_name text", "table_name text"])
    session.rows("SET CONSTRAINTS ALL IMMEDIATE")
    session.run_block(
        f"""DECLARE __row record; __constraint text; __table text;
            BEGIN FOR __row IN SELECT * FROM {deletes} d LOOP
                BEGIN
                    DELETE FROM {bound.table} t WHERE {bound.is_same(bound.key, "t", "__row")};
                    RAISE 'taken back';
                EXCEPTION WHEN {VALUE_ERRORS} THEN
                    GET STACKED DIAGNOSTICS __constraint = CONSTRAINT_NAME, __table = TABLE_NAME;
                    IF __constraint <> '' THEN
                        INSERT INTO {refused} VALUES (__row.{NUMBER}, __constraint, __table);
                    END IF;
                END;
            END LOOP; END"""
    )
    exempt = """SELECT conname, relname FROM pg_constraint key JOIN pg_class child ON child.oid = conrelid
        WHERE contype = 'f' AND (conrelid = ANY(%s::oid[]) OR obj_description(key.oid, 'pg_constraint') = %s)"""
    query = f"SELECT * FROM {refused} WHERE (key_name::name, table_name::name) NOT IN ({exempt})"
    return session.rows(query, [list(loaded_tables), OWN_KEY_COMMENT])


def refused_in_turn(
    session: Session, bound: BoundTable, rows: str, columns: Sequence[str], stays: str
) -> list[tuple[int, RowTest]]:
    """Writes each of the `rows` after those before it, and gives those that fail for a reason not yet tried."""
    write, is_needless = _put(bound, columns), "false"
    if bound.key:
        stored = f"FROM {bound.table} t WHERE {bound.is_same(bound.key, 't', '__row')}"
        write = f"IF __row.{TOMBSTONE} THEN DELETE {stored}; ELSE {write} END IF;"
        is_same = f"ROW({quoted(columns, 't')})::text = ROW({quoted(columns, '__row')})::text"
        is_needless = (
            f"CASE WHEN __row.{TOMBSTONE} THEN NOT EXISTS (SELECT {stored}) "
            f"ELSE EXISTS (SELECT {stored} AND {is_same}) END"
        )
    session.rows("SAVEPOINT trial; SET CONSTRAINTS ALL IMMEDIATE")
    failed = session.temporary([f"{NUMBER} bigint", "pass int", "state text", "name text", "is_own_delete boolean"])
    session.run_block(
        f"""DECLARE __row record; __state text; __constraint text; __table text; __count bigint;
            BEGIN
                BEGIN DELETE FROM {bound.table} t WHERE NOT ({stays}); EXCEPTION WHEN {VALUE_ERRORS} THEN NULL; END;
                FOR __pass IN 1..{_MOST_PASSES} LOOP
                    FOR __row IN SELECT * FROM {rows} r
                            WHERE __pass = 1 OR {NUMBER} IN (SELECT {NUMBER} FROM {failed}) ORDER BY {NUMBER} LOOP
                        CONTINUE WHEN ({is_needless});
                        BEGIN
                            {write}
                            GET DIAGNOSTICS __count = ROW_COUNT;
                            IF __count = 0 THEN
                                INSERT INTO {failed} VALUES (__row.{NUMBER}, __pass, '{_SKIPPED}', '', false);
                            END IF;
                        EXCEPTION WHEN {VALUE_ERRORS} OR program_limit_exceeded THEN
                            GET STACKED DIAGNOSTICS
                                __state = RETURNED_SQLSTATE, __constraint = CONSTRAINT_NAME, __table = TABLE_NAME;
                            INSERT INTO {failed} VALUES (__row.{NUMBER}, __pass, __state, __constraint,
                                __row.{TOMBSTONE} AND __table = {literal(bound.entry.name)});
                        END;
                    END LOOP;
                    DELETE FROM {failed} WHERE pass < __pass;
                    GET DIAGNOSTICS __count = ROW_COUNT;
                    EXIT WHEN __count = (SELECT count(*) FROM {failed});
                END LOOP;
            END"""
    )
    found = session.rows(f"SELECT {NUMBER}, state, name, is_own_delete FROM {failed}")
    session.rows("ROLLBACK TO SAVEPOINT trial")
    # These may need the load's other tables, or a whole statement.
    tried = {index.name for index in bound.entry.unique_indexes}
    return [
        (number, _as_test(bound.entry.name, state, name))
        for number, state, name, is_own_delete in found
        if (state != _UNIQUE_VIOLATION or name not in tried) and (state != _FOREIGN_KEY_VIOLATION or is_own_delete)
    ]


def _as_test(table: str, state: str, name: str) -> RowTest:
    """The server's own words may quote the row."""
    codes = {
        _UNIQUE_VIOLATION: "unique_violation",
        _FOREIGN_KEY_VIOLATION: "foreign_key_violation",
        _CHECK_VIOLATION: "check_violation",
        _EXCLUSION_VIOLATION: "exclusion_violation",
    }
    if state == _SKIPPED:
        message = f"A trigger, a rule or a row security policy of {table} leaves this change undone."
    elif name:
        message = f"The constraint or index {name} of {table} refuses this record."
    elif state == _CHECK_VIOLATION:
        message = f"No partition of {table} takes this record."
    else:
        message = f"A trigger or an index of {table} refuses this record, with the SQLSTATE {state}."
    return RowTest("", None, codes.get(state, "refused_by_table"), message)
