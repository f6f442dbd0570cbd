"""Tries a foreign key by writing a row and taking it back. That needs no right to read the key's other table."""

from collections.abc import Collection, Sequence

from flow_defs.storage.sql import literal, quoted
from flow_defs.targets.postgres.binding import BoundTable
from flow_defs.targets.postgres.candidates import IS_STORED
from flow_defs.targets.postgres.entry import OWN_KEY_COMMENT, ForeignKey
from flow_defs.targets.postgres.row_tests import VALUE_ERRORS
from flow_defs.targets.postgres.session import Session
from flow_defs.targets.screen import NUMBER

_UNIQUE_VIOLATION = "23505"


def without_parent(
    session: Session, bound: BoundTable, key: ForeignKey, suspects: str, columns: Sequence[str]
) -> tuple[list[int], list[int]]:
    """The NUMBERs of the `suspects` that the key refuses, and of those that a unique index keeps from being tried.

    One row settles it for all that have its value.
    """
    write = f"INSERT INTO {bound.table} ({quoted(columns)}) VALUES ({quoted(columns, '__row')});"
    if bound.key:
        update = f"UPDATE {bound.table} t SET ({quoted(columns)}) = ROW({quoted(columns, '__row')})"
        is_same_key = bound.is_same(bound.key, "t", "__row")
        write = f"IF __row.{IS_STORED} THEN {update} WHERE {is_same_key}; ELSE {write} END IF;"
    rows = f"(SELECT *, ROW({quoted(key.columns)})::text AS __reference FROM {suspects} s) referring"
    outcomes = session.temporary(["__reference text", "__is_refused boolean"])
    session.rows("SET CONSTRAINTS ALL IMMEDIATE")
    session.run_block(
        f"""DECLARE __row record; __constraint text; __settled text;
            BEGIN FOR __row IN SELECT * FROM {rows} ORDER BY __reference COLLATE "C" LOOP
                CONTINUE WHEN __row.__reference = __settled;
                BEGIN
                    {write}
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
