"""A target as a PostgreSQL table.

A load's changes are written before its decision, in a transaction that stays open: so every constraint has been
checked when the decision is made, and the commit is only COMMIT. After a crash they are written again from staging.
"""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from flow_defs.records.dtypes import stored_type
from flow_defs.spec.systems import PostgresSystem
from flow_defs.storage.blobs import write_query
from flow_defs.storage.local import LocalStore
from flow_defs.storage.sql import Sql, quote, quoted
from flow_defs.targets.catalog import Catalog, TableStores
from flow_defs.targets.change import Change, Marker, Match, StagedMatch
from flow_defs.targets.postgres.catalog import changes_for, foreign_key_changes, read_state
from flow_defs.targets.postgres.commits import Commits
from flow_defs.targets.postgres.evidence import Witnessed
from flow_defs.targets.postgres.holding import held_version
from flow_defs.targets.postgres.session import Session
from flow_defs.targets.snapshot import DataFile, Snapshot
from flow_defs.targets.table import (
    CannotCommitError,
    Table,
    TableDefinition,
    TableState,
    UnknownContentError,
    lossy_differences,
)

_SCHEMA_LOCK = 0x666C6F78
_LOCK_SECONDS = 3
_LARGEST_COUNTED_BYTES = 256 << 20


class PostgresCatalog(Catalog):
    """The tables of one system share a session, so that they commit in one transaction."""

    def __init__(self, name: str, system: PostgresSystem, stores: TableStores) -> None:
        super().__init__(name, system, stores)
        self._session = Session(name, system, stores.staging)

    def table(self, name: str) -> "PostgresTarget":
        return PostgresTarget(name, self._session, self.stores.scratch)

    def close(self) -> None:
        self._session.close()


class PostgresTarget(Table):
    def __init__(self, name: str, session: Session, scratch: Path) -> None:
        self.name = name
        self._session = session
        self._scratch = scratch
        self._table = session.qualified(name)

    def state(self) -> TableState | None:
        return read_state(self._session, self.name)

    def marker(self, pipeline: str) -> int | None:
        return self._commits().marker(pipeline) if self.state() else None

    def _commits(self) -> Commits:
        return Commits(self._session, self.name)

    def _witnessed(self) -> Witnessed:
        state = self.state()
        assert state is not None
        return Witnessed(self._session, self.name, list(state.columns))

    def undone_loads(self, pipeline: str, since_version: int) -> set[int]:
        # One snapshot, since another pipeline may commit meanwhile.
        with self._session.transaction("ISOLATION LEVEL REPEATABLE READ"):
            if self.state() is None:
                return set()
            commits = self._commits()
            held = held_version(commits, self._witnessed())
            return commits.undone_loads(pipeline, since_version, held)

    def marked_loads(self, pipeline: str) -> set[int]:
        return self._commits().loads(pipeline) if self.state() else set()

    def has_only_loaded_rows(self) -> bool:
        return self._commits().began_empty() and not self.is_ahead_of_its_markers()

    def is_ahead_of_its_markers(self) -> bool:
        evidence = next((commit.evidence for commit in self._commits().in_effect(1)), None)
        return evidence is not None and self.row_count() > evidence.rows

    def accept_content(self, *, holds_loads: bool) -> None:
        self._prepare_markers()
        with self._session.transaction():
            commits = self._commits()
            if not commits.table_id:
                return
            if not holds_loads:
                commits.undo_after(0)
            commits.renew_evidence(self._witnessed().evidence())

    def ensure(self, definition: TableDefinition, *, emptied: bool) -> TableState:
        """An ordinary load finds nothing to do here, and changes no definition."""
        self._evict_stale_writers()
        self._prepare_markers()
        with self._altering():
            state = self.state()
            if state and emptied and lossy_differences(state, definition):
                self._session.rows(f"DROP TABLE {self._table}")
                state = None
            statements = changes_for(self._session, self.name, definition, state)
            if state and statements and not emptied:
                # The evidence is renewed below, and would then hide what has happened to the table.
                self._note_undone(self._commits())
            for statement in statements:
                self._session.rows(statement)
            for statement in foreign_key_changes(self._session, self.name, definition.references):
                self._session.rows(statement)
            if state is None or not state.id:
                self._commits().start_afresh(self._witnessed().evidence())
            elif statements:
                self._commits().renew_evidence(self._witnessed().evidence())
        state = self.state()
        assert state is not None
        return state

    def _prepare_markers(self) -> None:
        session = self._session
        if self._commits().is_up_to_date:
            return
        with self._altering():
            session.rows(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")
            if not session.rows("SELECT 1 FROM pg_namespace WHERE nspname = %s", [session.schema]):
                session.rows(f"CREATE SCHEMA {quote(session.schema)}")
            self._commits().bring_up_to_date()

    @contextmanager
    def _altering(self) -> Iterator[None]:
        """While ALTER TABLE waits for a long query, every other user of the table waits behind it."""
        with self._session.transaction():
            self._session.rows(f"SET LOCAL lock_timeout = '{_LOCK_SECONDS}s'")
            yield

    def _note_undone(self, commits: Commits) -> bool:
        """Before a commit's evidence takes the place of the last. True if the last still holds as it was."""
        table = self._witnessed()
        evidence = next((commit.evidence for commit in commits.in_effect(1)), None)
        if evidence and table.is_in_place(evidence):
            return True
        try:
            commits.undo_after(held_version(commits, table))
        except UnknownContentError as doubt:
            raise CannotCommitError(
                f"Nobody can tell which loads the table {self.name} holds: {doubt}. "
                "Run flow recover for a pipeline that has loaded it."
            ) from None
        return False

    def snapshot(self, sql: Sql, folder: str | None = None, matching: Match | None = None) -> Snapshot | None:
        self._session.begin("ISOLATION LEVEL REPEATABLE READ")
        state = self.state()
        if state is None:
            self._session.rows("COMMIT")
            return None
        query = f"SELECT {quoted(state.columns)} FROM {self._table} t"
        if matching and set(matching.columns) <= set(state.columns):
            wanted = self._session.temporary(self._table, matching.columns)
            # The table may still have the narrower type of a column that this load widens.
            values = (
                f"TRY_CAST({quote(c)} AS {stored_type(state.columns[c])}) AS {quote(c)}" for c in matching.columns
            )
            for frame in sql.frames(f"SELECT DISTINCT {', '.join(values)} FROM {matching.relation}"):
                self._session.copy_frame(wanted, frame)
            query += f" WHERE {self._found(wanted, matching.columns)}"
        text = self._scratch / f"{uuid.uuid4().hex}.csv"
        rows = self._session.export(sql, query, state.columns, text)
        self._session.rows("COMMIT")
        blob = write_query(sql, self._session.staging if folder else LocalStore(self._scratch), folder or "", rows)
        text.unlink()
        return Snapshot(
            table_id=state.id,
            version=state.version,
            columns=state.columns,
            store="staging" if folder else "scratch",
            files=[DataFile(**blob.model_dump())],
        )

    def row_count(self) -> int:
        return self._witnessed().count() if self.state() else 0

    def quick_row_count(self) -> int | None:
        size = self._session.rows("SELECT coalesce(pg_relation_size(to_regclass(%s)), 0)", [self._table])[0][0]
        return None if size > _LARGEST_COUNTED_BYTES else self.row_count()

    def estimated_rows(self) -> int:
        query = "SELECT n_live_tup FROM pg_stat_user_tables WHERE relid = to_regclass(%s)"
        # This session's own commit is in the statistics only once it has been flushed.
        self._session.close()
        (live,) = next(iter(self._session.rows(query, [self._table])), (0,))
        return int(live) or self.row_count()

    def prepare(self, changes: Sequence[Change], marker: Marker) -> None:
        session = self._session
        if session.prepared == marker:
            return
        mine = [(PostgresTarget(c.target, session, self._scratch), c) for c in changes if c.system == session.name]
        for table, _ in mine:
            table._evict_stale_writers(marker)
        self._prepare_markers()
        session.begin()
        session.rows("SELECT set_config('application_name', %s, true)", [f"flow_defs {marker.load}"])
        for table, change in mine:
            # Readers are not held up; a second writer waits here, and then sees the marker.
            session.rows("SELECT pg_advisory_xact_lock(%s, hashtext(%s))", [_SCHEMA_LOCK, table._table])
            state = table.state()
            if state is None or state.id != change.table_id:
                session.close()
                raise CannotCommitError(f"The table {table.name} was dropped, or replaced by another.")
            if (table.marker(marker.pipeline) or 0) < marker.load:
                table._apply_and_mark(change, state, marker)
        session.rows("SET CONSTRAINTS ALL IMMEDIATE")
        session.prepared = marker

    def commit(self, changes: Sequence[Change], marker: Marker) -> int:
        if self._session.prepared == marker or (self.marker(marker.pipeline) or 0) < marker.load:
            self.prepare(changes, marker)
            self._session.rows("COMMIT")
            self._session.prepared = None
        state = self.state()
        return state.version if state else 0

    def compact(self) -> int:
        self._session.rows(f"VACUUM (ANALYZE) {self._table}")
        return 0

    def _evict_stale_writers(self, marker: Marker | None = None) -> None:
        """Ends the open transaction of a runner that lost its lease but is only paused.

        The caller holds the target's lock in the ledger. With a `marker`, a caller that is itself stale ends nobody.
        """
        if marker and (self.marker(marker.pipeline) or 0) >= marker.load:
            return
        self._session.rows(
            """SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
               WHERE locktype = 'advisory' AND granted AND classid = %s::int::oid AND objid = hashtext(%s)::oid
                 AND datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()
                 AND application_name LIKE 'flow_defs %%'""",
            [_SCHEMA_LOCK, self._table],
        )

    def _apply_and_mark(self, change: Change, state: TableState, marker: Marker) -> None:
        commits, before = self._commits(), self._witnessed()
        is_as_left = not change.wipe and self._note_undone(commits)
        growth = before.growth()
        self._apply(change, state)
        after = self._witnessed()
        last = commits.in_effect(1)[0].evidence if is_as_left else None
        commits.add(marker, after.evidence(last, after.growth() - growth))

    def _apply(self, change: Change, state: TableState) -> None:
        run = self._session.rows
        for match in change.deletes:
            run(f"DELETE FROM {self._table} t WHERE {self._found(self._staged(match), match.columns)}")
        for match in change.nulls:
            found = self._found(self._staged(match), match.columns)
            run(f"UPDATE {self._table} t SET {quote(match.columns[0])} = NULL WHERE {found}")
        # Updating in place, rather than deleting first, sets off no ON DELETE rule for a key that stays.
        in_place = change.key and (change.replaces_keys or change.wipe) and run(f"SELECT 1 FROM {self._table} LIMIT 1")
        if not in_place:
            if change.wipe:
                # TRUNCATE would show an empty table to a reader who began before the commit.
                run(f"DELETE FROM {self._table}")
            self._session.copy_blobs(self._table, change.rows)
            return
        incoming = self._staged(StagedMatch(columns=tuple(state.columns), blobs=change.rows))
        if change.wipe:
            run(f"DELETE FROM {self._table} t WHERE NOT {self._found(incoming, change.key)}")
        updates = ", ".join(
            f"{quote(name)} = excluded.{quote(name)}" for name in state.columns if name not in change.key
        )
        # A row that stays as it is would be no witness of this load. As text, since json has no equality.
        differs = f"ROW({quoted(state.columns, 't')})::text <> ROW({quoted(state.columns, 'excluded')})::text"
        action = f"DO UPDATE SET {updates} WHERE {differs}" if updates else "DO NOTHING"
        run(
            f"INSERT INTO {self._table} AS t ({quoted(state.columns)}) SELECT * FROM {incoming} "
            f"ON CONFLICT ({quoted(change.key)}) {action}"
        )

    def _staged(self, match: StagedMatch) -> str:
        name = self._session.temporary(self._table, match.columns)
        self._session.copy_blobs(name, match.blobs)
        return name

    def _found(self, matches: str, columns: Sequence[str]) -> str:
        self._session.rows(f"ANALYZE {matches} ({quoted(columns)})")
        any_null = " OR ".join(f"{quote(name)} IS NULL" for name in columns)
        # Arrays hold null equal to null and, unlike IS NOT DISTINCT FROM, can be hashed; plain = can use an index.
        wrap = "ARRAY[{}]" if self._session.rows(f"SELECT 1 FROM {matches} WHERE {any_null} LIMIT 1") else "{}"
        equal = (f"{wrap.format(f'm.{quote(name)}')} = {wrap.format(f't.{quote(name)}')}" for name in columns)
        return f"EXISTS (SELECT 1 FROM {matches} m WHERE {' AND '.join(equal)})"
