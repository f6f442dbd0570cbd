"""What a table that someone else owns must have, and what the role must have been granted, for a load to work."""

from collections.abc import Collection, Iterator

from flow_defs.problems import suggest
from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.storage.sql import quote, quoted
from flow_defs.targets.postgres.commits import MARKERS, Commits
from flow_defs.targets.postgres.entry import CatalogEntry
from flow_defs.targets.postgres.session import Session
from flow_defs.targets.table import RowAction, TableDefinition

_ALL_ACTIONS = ("SELECT", "INSERT", "UPDATE", "DELETE")


class Requirements:
    """It reads only the catalog, which takes no grant."""

    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self._entry = CatalogEntry(session, name)
        self._role = session.value("SELECT current_user")

    def unmet(self, definition: TableDefinition, actions: Collection[RowAction]) -> list[str]:
        if obstacle := self.lack_of_the_table():
            return [obstacle]
        return [
            *self._of_columns(definition),
            *self._of_key(definition.key),
            *self._missing_grants(actions),
            *self._of_markers(),
        ]

    def lack_of_the_table(self) -> str | None:
        session, table = self._session, self._entry.qualified
        found = session.rows(
            """SELECT has_schema_privilege(s.oid, 'USAGE'), relkind IN ('r', 'p') FROM pg_namespace s
               JOIN pg_class ON relnamespace = s.oid WHERE nspname = %s AND relname = %s""",
            [session.schema, self._entry.name],
        )
        if not found:
            return f"There is no table {table} in {session.name}. With managed: false, its owner must make it."
        may_use_schema, is_table = found[0]
        if not is_table:
            return f"{table} is a view or the like. Name the table itself."
        return None if may_use_schema else self._lacks(f"USAGE ON SCHEMA {quote(session.schema)}")

    def _of_columns(self, definition: TableDefinition) -> Iterator[str]:
        table, columns = self._entry.name, self._entry.columns
        for name, kind in definition.columns.items():
            column = columns.get(name)
            if column is None and name in ADDED_COLUMNS:
                yield f"The table {table} has no column {name}, which metadata.columns or inline mode would fill."
            elif column is None:
                yield f"The table {table} has no column {name}. {suggest(name, columns)}"
            elif not column.takes(kind):
                fitting = column.nearest_type
                yield f"The column {name} of {table} is {column.type}, but flow.yaml says {kind}. Say {fitting}."
            elif name in definition.key and column.type.endswith("citext"):
                yield f"The column {name} of {table} is citext. It cannot be the key, which tells A from a."
            elif column.is_read_only:
                yield f"The column {name} of {table} is always generated. Take it out of the target's columns."
        for name, column in columns.items():
            if name not in definition.columns and column.is_required and not (column.default or column.generated):
                yield f"The column {name} of {table} is NOT NULL and has no default. Add it to the target's columns."

    def _of_key(self, key: tuple[str, ...]) -> Iterator[str]:
        if key and not any(index.is_on(key) for index in self._entry.unique_indexes):
            yield (
                f"The table {self._entry.name} has no primary key or UNIQUE constraint on just ({', '.join(key)}). "
                f"Change `key`, or have its owner run: ALTER TABLE {self._entry.qualified} ADD UNIQUE ({quoted(key)});"
            )

    def _missing_grants(self, actions: Collection[RowAction]) -> Iterator[str]:
        session, table = self._session, self._entry.qualified
        yield from self._on_table(table, ["SELECT", *actions])
        # Of serial columns. An identity column has no such default, and needs no grant.
        sequences = session.rows(
            """SELECT DISTINCT refobjid::regclass::text FROM pg_attrdef d
               JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
               JOIN pg_sequence ON refclassid = 'pg_class'::regclass AND seqrelid = refobjid
               WHERE adrelid = to_regclass(%s) AND NOT has_sequence_privilege(seqrelid, 'USAGE, UPDATE')""",
            [table],
        )
        for (sequence,) in sequences:
            yield self._lacks(f"USAGE ON SEQUENCE {sequence}")
        database, may_stage = session.rows(
            "SELECT current_database(), has_database_privilege(current_database(), 'TEMP')"
        )[0]
        if not may_stage:
            yield self._lacks(f"TEMPORARY ON DATABASE {quote(database)}")

    def _of_markers(self) -> Iterator[str]:
        session = self._session
        markers = session.qualified(MARKERS)
        if session.value("SELECT to_regclass(%s)", [markers]):
            yield from self._on_table(markers, _ALL_ACTIONS)
        elif not session.value("SELECT has_schema_privilege(%s, 'CREATE')", [session.schema]):
            yield (
                f"There is no table {MARKERS}, in which each load is noted. Have it made: {Commits.creation(markers)}; "
                f"GRANT {', '.join(_ALL_ACTIONS)} ON {markers} TO {quote(self._role)};"
            )

    def _on_table(self, table: str, wanted: Collection[str]) -> Iterator[str]:
        granted = "SELECT action FROM unnest(%s::text[]) action WHERE has_table_privilege(%s, action)"
        held = {action for (action,) in self._session.rows(granted, [list(wanted), table])}
        if missing := [action for action in _ALL_ACTIONS if action in wanted and action not in held]:
            yield self._lacks(f"{', '.join(missing)} ON {table}")

    def _lacks(self, grant: str) -> str:
        return f"The role {self._role} lacks a grant. To give it: GRANT {grant} TO {quote(self._role)};"
