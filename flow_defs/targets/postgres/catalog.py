"""The statements that make and alter a managed PostgreSQL table."""

import hashlib

from flow_defs.storage.sql import quote, quoted
from flow_defs.targets.postgres.columns import postgres_type
from flow_defs.targets.postgres.entry import OWN_KEY_COMMENT, CatalogEntry
from flow_defs.targets.postgres.session import Session
from flow_defs.targets.table import TableDefinition, TableState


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
        if comment == OWN_KEY_COMMENT and references.get(column) != entity:
            statements.append(f"ALTER TABLE {table} DROP CONSTRAINT {quote(constraint)}")
        else:
            linked.add(column)
    for column, entity in references.items():
        if column not in linked and CatalogEntry(session, entity).columns:
            suffix = hashlib.sha256(f"{name}/{column}".encode()).hexdigest()[:8]
            constraint, index = (quote(f"{column[:10]}_{suffix}_{kind}") for kind in ("fkey", "idx"))
            statements += [
                f"ALTER TABLE {table} ADD CONSTRAINT {constraint} FOREIGN KEY ({quote(column)}) "
                f"REFERENCES {session.qualified(entity)} DEFERRABLE INITIALLY DEFERRED",
                f"COMMENT ON CONSTRAINT {constraint} ON {table} IS '{OWN_KEY_COMMENT}'",
                # Without it, deleting one entity reads all of this table.
                f"CREATE INDEX IF NOT EXISTS {index} ON {table} ({quote(column)})",
            ]
    return statements
