"""A target as a PostgreSQL table.

A load's changes are written before its decision, in a transaction that stays open: so every constraint has been
checked when the decision is made, and the commit is only COMMIT. After a crash they are written again from staging.
"""

import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from flow_defs.spec.systems import PostgresSystem
from flow_defs.storage.blobs import write_query
from flow_defs.storage.local import LocalStore
from flow_defs.storage.sql import Sql, quote
from flow_defs.targets.catalog import Catalog, TableStores
from flow_defs.targets.change import Change, Declaration, Marker, Match
from flow_defs.targets.postgres.binding import BoundTable, bind
from flow_defs.targets.postgres.catalog import changes_for, foreign_key_changes
from flow_defs.targets.postgres.commits import Commits
from flow_defs.targets.postgres.entry import CatalogEntry
from flow_defs.targets.postgres.evidence import Evidence, Witnessed
from flow_defs.targets.postgres.holding import held_version
from flow_defs.targets.postgres.putting import put_rows
from flow_defs.targets.postgres.reading import rows_query
from flow_defs.targets.postgres.removing import Removal
from flow_defs.targets.postgres.requirements import Requirements
from flow_defs.targets.postgres.screening import PostgresScreen
from flow_defs.targets.postgres.session import Session, TakenValueError
from flow_defs.targets.screen import OfferedRows, Screen
from flow_defs.targets.snapshot import DataFile, Snapshot
from flow_defs.targets.table import (
    CannotCommitError,
    Refusals,
    RowAction,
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
        self.session = Session(name, system, stores.staging)
        self.open_screens: dict[int, PostgresScreen] = {}

    def table(self, name: str) -> "PostgresTarget":
        return PostgresTarget(name, self, None)

    def declared_table(self, name: str, declared: Declaration | None) -> "PostgresTarget":
        kind = PostgresTarget if declared is None or declared.is_managed else UnmanagedTarget
        return kind(name, self, declared)

    def close(self) -> None:
        self.session.close()


class PostgresTarget(Table):
    # Whether others write to it as a matter of course.
    _is_shared = False

    def __init__(self, name: str, catalog: PostgresCatalog, declared: Declaration | None) -> None:
        self.name = name
        self._catalog = catalog
        self._session = catalog.session
        self._scratch = catalog.stores.scratch
        self._declared = declared
        self._table_name = declared.table if declared else name
        self._table = self._session.qualified(self._table_name)

    def state(self) -> TableState | None:
        entry = CatalogEntry(self._session, self._table_name)
        if not entry.columns:
            return None
        commits = self._commits()
        bound = self._bind(entry, commits)
        return TableState(commits.table_id, commits.version(), bound.types, bound.key)

    def _bound(self) -> BoundTable | None:
        entry = CatalogEntry(self._session, self._table_name)
        return self._bind(entry, self._commits()) if entry.columns else None

    def _bind(self, entry: CatalogEntry, commits: Commits) -> BoundTable:
        is_all_declared = self._declared and entry.columns.keys() <= self._declared.columns.keys()
        evidence = None if is_all_declared else commits.last_evidence()
        return bind(entry, self._declared, evidence.columns if evidence else None)

    def refusals(self) -> Refusals | None:
        bound = self._bound()
        return None if bound is None or bound.is_plain else Refusals(needs_screen=True, adds_values=bound.adds_values)

    def screen(self, sql: Sql, offered: OfferedRows) -> Screen | None:
        bound = self._bound()
        if bound is None or lossy_differences(TableState("", 0, bound.types, bound.key), self._as_declared(bound)):
            # The load makes the table anew.
            return None
        widened = bound.widened_to(self._declared.columns if self._declared else {})
        return PostgresScreen(self._session, widened, sql, offered, self._catalog.open_screens)

    def _as_declared(self, bound: BoundTable) -> TableDefinition:
        declared = self._declared
        return TableDefinition(
            columns=declared.columns if declared else bound.types, key=declared.key if declared else bound.key
        )

    def marker(self, pipeline: str) -> int | None:
        return self._commits().marker(pipeline) if self.state() else None

    def _commits(self) -> Commits:
        return Commits(self._session, self._table_name)

    def _witnessed(self) -> Witnessed:
        state = self.state()
        assert state is not None
        return Witnessed(self._session, self._table_name, list(state.columns))

    def undone_loads(self, pipeline: str, since_version: int) -> set[int]:
        # One snapshot, since another pipeline may commit meanwhile.
        with self._session.transaction("ISOLATION LEVEL REPEATABLE READ"):
            if self.state() is None:
                return set()
            commits = self._commits()
            held = held_version(commits, self._witnessed(), is_shared=self._is_shared)
            return commits.undone_loads(pipeline, since_version, held)

    def marked_loads(self, pipeline: str) -> set[int]:
        return self._commits().loads(pipeline) if self.state() else set()

    def has_only_loaded_rows(self) -> bool:
        return self._commits().began_empty() and not self.is_ahead_of_its_markers()

    def is_ahead_of_its_markers(self) -> bool:
        evidence = self._commits().last_evidence()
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
        evidence = commits.last_evidence()
        if evidence and table.is_in_place(evidence):
            return True
        try:
            commits.undo_after(held_version(commits, table, is_shared=self._is_shared))
        except UnknownContentError as doubt:
            raise CannotCommitError(
                f"Nobody can tell which loads the table {self.name} holds: {doubt}. "
                "Run flow recover for a pipeline that has loaded it."
            ) from None
        return False

    def snapshot(self, sql: Sql, folder: str | None = None, matching: Match | None = None) -> Snapshot | None:
        return self._exported(sql, folder, matching)

    def first_rows(self, sql: Sql, count: int) -> Snapshot | None:
        return self._exported(sql, None, None, count)

    def _exported(
        self, sql: Sql, folder: str | None, matching: Match | None, count: int | None = None
    ) -> Snapshot | None:
        self._session.begin("ISOLATION LEVEL REPEATABLE READ")
        state, bound = self.state(), self._bound()
        if state is None or bound is None:
            self._session.rows("COMMIT")
            return None
        query = rows_query(self._session, bound, sql, matching) + (f" LIMIT {count}" if count else "")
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
        mine = [(self._catalog.declared_table(c.target, c.declared), c) for c in changes if c.system == session.name]
        for table, _ in mine:
            table._evict_stale_writers(marker)
        self._prepare_markers()
        try:
            self._write(mine, marker, in_turn=False)
        except TakenValueError:
            # PostgreSQL checks a unique index row by row, in an order of its own.
            self._write(mine, marker, in_turn=True)
        session.prepared = marker

    def _write(self, changes: Sequence[tuple["PostgresTarget", Change]], marker: Marker, *, in_turn: bool) -> None:
        session = self._session
        session.begin()
        session.rows("SELECT set_config('application_name', %s, true)", [f"flow_defs {marker.load}"])
        writes = _parents_first([write for table, change in changes if (write := table._begin_write(change, marker))])
        loaded = [write.bound for write in writes]
        removals = [Removal(session, write.bound, write.change, loaded) for write in reversed(writes)]
        for removal in removals:
            removal.before_the_rows()
        for write in writes:
            put_rows(session, write.bound, write.change, in_turn=in_turn)
        for removal in removals:
            removal.after_the_rows()
        for write in writes:
            after = write.target._witnessed()
            write.target._commits().add(marker, after.evidence(write.evidence, after.growth() - write.growth))
        session.rows("SET CONSTRAINTS ALL IMMEDIATE")

    def _begin_write(self, change: Change, marker: Marker) -> "_OpenWrite | None":
        """None if the table has this load already."""
        # Readers are not held up; a second writer waits here, and then sees the marker.
        self._session.rows("SELECT pg_advisory_xact_lock(%s, hashtext(%s))", [_SCHEMA_LOCK, self._table])
        bound, commits = self._bound(), self._commits()
        if bound is None or commits.table_id != change.table_id:
            self._session.close()
            raise CannotCommitError(f"The table {self.name} was dropped, or replaced by another.")
        if (commits.marker(marker.pipeline) or 0) >= marker.load:
            return None
        self._require_rights(change)
        is_as_left = not change.wipe and self._note_undone(commits)
        evidence = commits.last_evidence() if is_as_left else None
        return _OpenWrite(self, bound, change, evidence, self._witnessed().growth())

    def _require_rights(self, change: Change) -> None:
        """The owner of a table has them all."""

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


class _OpenWrite(NamedTuple):
    target: PostgresTarget
    bound: BoundTable
    change: Change
    # Before the write: the last commit's evidence if that still held, and `Witnessed.growth`.
    evidence: Evidence | None
    growth: int


def _parents_first(writes: list[_OpenWrite]) -> list[_OpenWrite]:
    """By the foreign keys that others have made. Those from `references` are checked only at the end."""
    if len(writes) < 2:
        return writes
    by_oid = {write.bound.entry.oid: write for write in writes}
    parents = {
        oid: [key.parent_oid for key in write.bound.entry.foreign_keys if key.parent_oid in by_oid.keys() - {oid}]
        for oid, write in by_oid.items()
    }
    try:
        return [by_oid[oid] for oid in TopologicalSorter(parents).static_order()]
    except CycleError:
        return writes


class UnmanagedTarget(PostgresTarget):
    """`managed: false`: its definition is its owner's, and others add, change and delete rows."""

    _is_shared = True

    def obstacles(self, definition: TableDefinition, actions: Collection[RowAction]) -> list[str]:
        return Requirements(self._session, self._table_name).unmet(definition, actions)

    def ensure(self, definition: TableDefinition, *, emptied: bool) -> TableState:
        if found := self.obstacles(definition, ()):
            raise CannotCommitError("\n".join(found))
        self._evict_stale_writers()
        self._prepare_markers()
        with self._session.transaction():
            commits = self._commits()
            if not commits.table_id:
                commits.start_afresh(self._witnessed().evidence())
        state = self.state()
        assert state is not None
        return state

    def _require_rights(self, change: Change) -> None:
        """A corrected file, say, may take a grant that the write mode alone does not."""
        needed: dict[RowAction, object] = {
            "DELETE": change.wipe or change.deletes,
            "UPDATE": change.nulls or change.replaces_keys,
        }
        actions = [action for action, is_needed in needed.items() if is_needed]
        declared = self._declared
        assert declared is not None
        if found := self.obstacles(TableDefinition(columns=declared.columns, key=declared.key), actions):
            self._session.close()
            raise CannotCommitError("\n".join(found))

    def quick_row_count(self) -> None:
        """No count is expected of it."""

    def compact(self) -> int:
        return 0
