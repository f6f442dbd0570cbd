"""Making PostgreSQL tables, and finding out what they are."""

import hashlib

from flow_defs.spec.column_types import kind_of
from flow_defs.storage.sql import quote, quoted
from flow_defs.targets.postgres.commits import Commits
from flow_defs.targets.postgres.session import Session
from flow_defs.targets.table import TableDefinition, TableState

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
    table = [session.qualified(name)]
    described = session.rows(
        """SELECT attname, format_type(atttypid, atttypmod), array_position(key.conkey, attnum)
           FROM pg_attribute LEFT JOIN pg_constraint key ON key.conrelid = attrelid AND key.contype = 'p'
           WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped ORDER BY attnum""",
        table,
    )
    if not described:
        return None
    columns = {column: _FLOW_TYPES.get(kind, kind.replace("numeric(", "decimal(")) for column, kind, _ in described}
    key = tuple(column for column, _, place in sorted(described, key=lambda row: row[2] or 0) if place)
    commits = Commits(session, name)
    return TableState(commits.table_id, commits.version(), columns, key)


def changes_for(session: Session, name: str, definition: TableDefinition, state: TableState | None) -> list[str]:
    """The statements that make the table, or add and widen its columns."""
    table = session.qualified(name)
    if state is None:
        parts = [f"{quote(column)} {postgres_type(kind)}" for column, kind in definition.columns.items()]
        parts += [f"PRIMARY KEY ({quoted(definition.key)})"] if definition.key else []
        return [f"CREATE TABLE {table} ({', '.join(parts)})"]
    statements = []
    for column, kind in definition.columns.items():
        if column not in state.columns:
            statements.append(f"ALTER TABLE {table} ADD COLUMN {quote(column)} {postgres_type(kind)}")
        elif state.columns[column] != kind:
            statements.append(f"ALTER TABLE {table} ALTER COLUMN {quote(column)} TYPE {postgres_type(kind)}")
    return statements


def foreign_key_changes(session: Session, name: str, references: dict[str, str]) -> list[str]:
    """The statements that add those that are declared, and drop those of Flow Defs' own making that no longer are."""
    table = session.qualified(name)
    found = session.rows(
        """SELECT conname, attname, relname, obj_description(key.oid, 'pg_constraint')
           FROM pg_constraint key JOIN pg_class entity ON entity.oid = confrelid
           JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey)
           WHERE conrelid = to_regclass(%s) AND contype = 'f'""",
        [table],
    )
    statements, linked = [], set()
    for constraint, column, entity, comment in found:
        if comment == _OWN_KEY and references.get(column) != entity:
            statements.append(f"ALTER TABLE {table} DROP CONSTRAINT {quote(constraint)}")
        else:
            linked.add(column)
    for column, entity in references.items():
        if column not in linked and read_state(session, entity):
            suffix = hashlib.sha256(f"{name}/{column}".encode()).hexdigest()[:8]
            constraint, index = (quote(f"{column[:10]}_{suffix}_{kind}") for kind in ("fkey", "idx"))
            statements += [
                f"ALTER TABLE {table} ADD CONSTRAINT {constraint} FOREIGN KEY ({quote(column)}) "
                f"REFERENCES {session.qualified(entity)} DEFERRABLE INITIALLY DEFERRED",
                f"COMMENT ON CONSTRAINT {constraint} ON {table} IS '{_OWN_KEY}'",
                # Without it, deleting one entity reads all of this table.
                f"CREATE INDEX IF NOT EXISTS {index} ON {table} ({quote(column)})",
            ]
    return statements
