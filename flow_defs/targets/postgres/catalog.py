"""Making PostgreSQL tables, and finding out what they are."""

import hashlib
import json
import uuid
from typing import Any

from flow_defs.spec.column_types import kind_of
from flow_defs.storage.sql import quote, quoted
from flow_defs.targets.postgres.session import Session
from flow_defs.targets.table import Layout, TableState

MARKERS = "_flow_commits"
# The comment on this constraint holds the table's id and version. Unlike the markers, it travels with a dump of
# the table, so a table that was restored alone is noticed; and unlike the table's comment, nobody else writes it.
STAMP = "flow_defs_stamp"
_OWN_KEY = "From references in flow.yaml."

# json keeps a document's text as it came; jsonb would rewrite it.
_TYPES = {
    "string": "text",
    "int": "bigint",
    "float": "double precision",
    "bool": "boolean",
    "date": "date",
    "timestamp": "timestamp with time zone",
    "json": "json",
}
_FLOW_TYPES = {postgres: flow for flow, postgres in _TYPES.items()} | {"character varying": "string"}


def postgres_type(column_type: str) -> str:
    return column_type.replace("decimal", "numeric") if kind_of(column_type) == "decimal" else _TYPES[column_type]


def read_state(session: Session, name: str) -> TableState | None:
    """The id is empty for a table that someone else made and that has not been loaded yet."""
    table = [session.qualified(name)]
    described = session.rows(
        """SELECT attname, format_type(atttypid, atttypmod), array_position(key.conkey, attnum)
           FROM pg_attribute LEFT JOIN pg_constraint key ON key.conrelid = attrelid AND key.contype = 'p'
           WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped ORDER BY attnum""",
        table,
    )
    if not described:
        return None
    stamps = session.rows(
        "SELECT obj_description(oid, 'pg_constraint') FROM pg_constraint "
        f"WHERE conrelid = to_regclass(%s) AND conname = '{STAMP}'",
        table,
    )
    stamp: dict[str, Any] = json.loads(stamps[0][0]) if stamps and stamps[0][0] else {"id": "", "version": 0}
    columns = {column: _FLOW_TYPES.get(kind, kind.replace("numeric(", "decimal(")) for column, kind, _ in described}
    key = tuple(column for column, _, place in sorted(described, key=lambda row: row[2] or 0) if place)
    return TableState(stamp["id"], stamp["version"], columns, key)


def has_markers(session: Session) -> bool:
    return session.rows("SELECT to_regclass(%s)", [session.qualified(MARKERS)])[0][0] is not None


def write_stamp(session: Session, name: str, table_id: str, version: int) -> None:
    stamp = json.dumps({"id": str(uuid.UUID(table_id)), "version": version})
    session.rows(f"COMMENT ON CONSTRAINT {STAMP} ON {session.qualified(name)} IS '{stamp}'")


def bring_to(session: Session, name: str, layout: Layout, state: TableState | None) -> None:
    table = session.qualified(name)
    if state is None:
        if not session.rows("SELECT 1 FROM pg_namespace WHERE nspname = %s", [session.schema]):
            session.rows(f"CREATE SCHEMA {quote(session.schema)}")
        parts = [f"{quote(column)} {postgres_type(kind)}" for column, kind in layout.columns.items()]
        parts += [f"PRIMARY KEY ({quoted(layout.key)})"] if layout.key else []
        session.rows(f"CREATE TABLE {table} ({', '.join(parts)})")
    for column, kind in layout.columns.items() if state else ():
        assert state is not None
        if column not in state.columns:
            session.rows(f"ALTER TABLE {table} ADD COLUMN {quote(column)} {postgres_type(kind)}")
        elif state.columns[column] != kind:
            session.rows(f"ALTER TABLE {table} ALTER COLUMN {quote(column)} TYPE {postgres_type(kind)}")
    # A dump of one table does not bring the markers. Even IF NOT EXISTS would need the right to create tables.
    if not has_markers(session):
        session.rows(
            f"CREATE TABLE {session.qualified(MARKERS)} (table_id text, version bigint, target text, "
            "pipeline text NOT NULL, load bigint NOT NULL, PRIMARY KEY (table_id, version))"
        )
    if state is None or not state.id:
        # NOT VALID spares a scan of rows that are already there.
        session.rows(
            f"ALTER TABLE {table} DROP CONSTRAINT IF EXISTS {STAMP}, ADD CONSTRAINT {STAMP} CHECK (true) NOT VALID"
        )
        write_stamp(session, name, str(uuid.uuid4()), 0)


def align_foreign_keys(session: Session, name: str, references: dict[str, str]) -> None:
    """Adds those that are declared, and drops those of Flow Defs' own making that no longer are."""
    table = session.qualified(name)
    found = session.rows(
        """SELECT conname, attname, relname, obj_description(key.oid, 'pg_constraint')
           FROM pg_constraint key JOIN pg_class entity ON entity.oid = confrelid
           JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey)
           WHERE conrelid = to_regclass(%s) AND contype = 'f'""",
        [table],
    )
    linked = set()
    for constraint, column, entity, comment in found:
        if comment == _OWN_KEY and references.get(column) != entity:
            session.rows(f"ALTER TABLE {table} DROP CONSTRAINT {quote(constraint)}")
        else:
            linked.add(column)
    for column, entity in references.items():
        if column not in linked and read_state(session, entity):
            suffix = hashlib.sha256(f"{name}/{column}".encode()).hexdigest()[:8]
            constraint, index = (quote(f"{column[:10]}_{suffix}_{kind}") for kind in ("fkey", "idx"))
            session.rows(
                f"ALTER TABLE {table} ADD CONSTRAINT {constraint} FOREIGN KEY ({quote(column)}) "
                f"REFERENCES {session.qualified(entity)} DEFERRABLE INITIALLY DEFERRED"
            )
            session.rows(f"COMMENT ON CONSTRAINT {constraint} ON {table} IS '{_OWN_KEY}'")
            # Without it, deleting one entity reads all of this table.
            session.rows(f"CREATE INDEX IF NOT EXISTS {index} ON {table} ({quote(column)})")
