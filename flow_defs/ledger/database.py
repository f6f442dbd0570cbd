"""The ledger's database: SQLite or PostgreSQL, with one writer at a time on both."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import (
    URL,
    Connection,
    Dialect,
    Engine,
    Executable,
    Table,
    create_engine,
    event,
    insert,
    inspect,
    select,
)
from sqlalchemy.exc import DBAPIError
from sqlalchemy.util import LRUCache

from flow_defs.ledger import tables
from flow_defs.problems import FlowError, OutageError

T = TypeVar("T")

_OLDEST_FORMAT = 2
_WRITER_LOCK = 0x666C6F77
_WAIT_SECONDS = 120
_MOST_PARAMETERS = 5000
_ROWS_IN_A_PAGE = 10_000

_FORMAT_QUERY = select(tables.format_version.c.version_num)

_dialects: dict[object, Dialect] = {}
_compiled_statements: LRUCache[Any, Any] = LRUCache(500)


def in_groups(items: Iterable[T]) -> Iterator[list[T]]:
    """Groups that fit one SQL `IN`."""
    remaining = iter(items)
    while group := list(islice(remaining, _MOST_PARAMETERS)):
        yield group


class _OpenTransaction(threading.local):
    connection: Connection | None = None


class Database:
    def __init__(self, location: Path | str) -> None:
        self._is_sqlite = isinstance(location, Path)
        self._open_transaction = _OpenTransaction()
        if isinstance(location, Path):
            self._engine = create_engine(
                URL.create("sqlite", database=str(location)),
                connect_args={"timeout": _WAIT_SECONDS, "isolation_level": None},
                hide_parameters=True,
            )
            event.listen(self._engine, "connect", _set_up_sqlite)
        else:
            import psycopg

            # libpq reads the URL, as it does that of a target's system. Prepared statements would not survive a pooler.
            self._engine = create_engine(
                "postgresql+psycopg://",
                creator=lambda: psycopg.connect(location, connect_timeout=10, prepare_threshold=None),
                pool_pre_ping=True,
                hide_parameters=True,
            )
        self.bring_up_to_date()
        _share_compiled_statements(self._engine)

    def close(self) -> None:
        self._engine.dispose()

    def rows(self, query: Executable) -> list[dict[str, Any]]:
        with self._connection() as connection:
            result = connection.execute(query)
            columns = list(result.keys())
            return [dict(zip(columns, row, strict=True)) for row in result.all()]

    def values(self, query: Executable) -> list[Any]:
        """Those of the query's only column."""
        with self._connection() as connection:
            return list(connection.scalars(query))

    def tuples(self, query: Executable) -> Sequence[Any]:
        """For many narrow rows, where a dict for each would cost more than the query."""
        with self._connection() as connection:
            return connection.execute(query).all()

    def pages(self, query: Executable) -> Iterator[Sequence[Any]]:
        """Tuples, some thousands at a time."""
        with self._connection() as connection:
            yield from connection.execute(query).partitions(_ROWS_IN_A_PAGE)

    def execute(self, statement: Executable, parameters: Sequence[Mapping[str, Any]] | None = None) -> None:
        """With `parameters`, once for each of them."""
        if parameters is not None and not parameters:
            return
        with self.transaction():
            assert self._open_transaction.connection is not None
            self._open_transaction.connection.execute(statement, parameters)

    def insert(self, table: Table, rows: Sequence[Mapping[str, Any]], *, if_taken: str = "") -> None:
        """All the rows have the same columns. `if_taken` is the SQL after `ON CONFLICT DO`, for a key that is there.

        SQLAlchemy's own way with each row's parameters takes twice as long as the database does to store them.
        """
        if not rows:
            return
        dialect = self._engine.dialect
        columns = {}
        for name in rows[0]:
            values = [row[name] for row in rows]
            to_stored = table.c[name].type.dialect_impl(dialect).bind_processor(dialect)
            columns[name] = [value if value is None else to_stored(value) for value in values] if to_stored else values
        self.insert_as_stored(table, columns, if_taken=if_taken)

    def insert_as_stored(self, table: Table, columns: Mapping[str, list[Any]], *, if_taken: str = "") -> None:
        """The values go to the driver as they are."""
        names = ", ".join(f'"{name}"' for name in columns)
        marks = ", ".join("?" if self._is_sqlite else "%s" for _ in columns)
        statement = f"INSERT INTO {table.name} ({names}) VALUES ({marks})"
        if if_taken:
            statement += f" ON CONFLICT ({', '.join(table.primary_key.columns.keys())}) DO {if_taken}"
        with self.transaction():
            assert self._open_transaction.connection is not None
            self._open_transaction.connection.exec_driver_sql(statement, list(zip(*columns.values(), strict=True)))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Whatever this thread does with the ledger inside the block joins it, inner blocks too."""
        if self._open_transaction.connection:
            yield
            return
        with self._begin() as connection:
            self._open_transaction.connection = connection
            try:
                yield
            finally:
                self._open_transaction.connection = None

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        if self._open_transaction.connection:
            yield self._open_transaction.connection
        else:
            with self._outages(), self._engine.connect() as connection:
                yield connection

    @contextmanager
    def _begin(self) -> Iterator[Connection]:
        with self._outages(), self._engine.begin() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                # A writer that is paused here must not hold up the others for ever.
                connection.exec_driver_sql(
                    "SELECT set_config('idle_in_transaction_session_timeout', '20s', true), "
                    f"pg_advisory_xact_lock({_WRITER_LOCK})"
                )
            yield connection

    @contextmanager
    def _outages(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            reason = str(error.orig).partition("\n")[0]
            if getattr(error.orig, "sqlite_errorname", None) in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                advice = "Move .flow/ledger.sqlite* away, then run flow recover for each pipeline."
                raise FlowError(f"The ledger is damaged: {reason}. {advice}") from None
            raise OutageError(f"The ledger cannot be used: {reason}") from None

    def bring_up_to_date(self) -> None:
        # It fails if there is no such table yet. Any other failure comes again below.
        with self._outages(), self._engine.connect() as connection, suppress(DBAPIError):
            if connection.scalar(_FORMAT_QUERY) == tables.FORMAT:
                return
        with self._begin() as connection:
            found = _format(connection)
            if found is None:
                tables.metadata.create_all(connection)
                connection.execute(insert(tables.format_version).values(version_num=tables.FORMAT))
            elif int(found) > int(tables.FORMAT):
                raise FlowError(f"The ledger has format {found}, from a newer Flow Defs. Upgrade Flow Defs to open it.")
            elif int(found) < _OLDEST_FORMAT:
                raise FlowError(f"The ledger has format {found}, which no release of Flow Defs has written.")
            elif found != tables.FORMAT:
                _migrate(connection)


def _share_compiled_statements(engine: Engine) -> None:
    """Each step and each tick opens the ledger anew. SQLAlchemy reuses a statement only for the same dialect object."""
    engine.dialect = _dialects.setdefault((engine.name, engine.dialect.server_version_info), engine.dialect)
    engine.update_execution_options(compiled_cache=_compiled_statements)


def _set_up_sqlite(connection: sqlite3.Connection, record: object) -> None:
    # The default rollback journal, unlike WAL, leaves the ledger in one file that can be copied or restored.
    connection.execute("PRAGMA synchronous = FULL")
    # In KiB. A transaction that outgrows the cache flushes its journal again and again.
    connection.execute("PRAGMA cache_size = -32000")


def _format(connection: Connection) -> str | None:
    if not inspect(connection).has_table(tables.format_version.name):
        return None
    return str(connection.scalar(_FORMAT_QUERY))


def _migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "flow_defs.ledger:migrations")
    command.upgrade(config, "head")
