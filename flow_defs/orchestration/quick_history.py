"""Spares `flow run` the work that Dagster's SQLite storage repeats for every event and every database it opens."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self
from weakref import WeakSet

from alembic.script import ScriptDirectory
from dagster._core.storage.event_log.sqlite import consolidated_sqlite_event_log, sqlite_event_log
from dagster._core.storage.runs.sqlite import sqlite_run_storage
from dagster._core.storage.schedules.sqlite import sqlite_schedule_storage
from sqlalchemy import Engine, QueuePool, create_engine, event

_STORAGES = (sqlite_event_log, consolidated_sqlite_event_log, sqlite_run_storage, sqlite_schedule_storage)


@contextmanager
def quick_history() -> Iterator[None]:
    with ExitStack() as stack:

        def lasting_engine(url: str, **options: Any) -> Engine:
            engine = _pooled_engine(url, options.get("connect_args", {}))
            stack.callback(QueuePool.dispose, engine.pool)  # type: ignore[arg-type]
            return engine

        # Alembic would load all of Dagster's migrations again for each look at a database's version.
        scripts = _once(ScriptDirectory.from_config, lambda config: config.get_main_option("script_location"))
        stack.enter_context(_replaced(ScriptDirectory, "from_config", scripts))
        # With a new engine for each event, each would open the database, read its schema and compile its statements.
        engines = _once(lasting_engine, lambda url: url)
        for storage in _STORAGES:
            stack.enter_context(_replaced(storage, "create_engine", engines))
        yield


def _once(function: Callable[..., Any], key_of: Callable[[Any], Any]) -> Callable[..., Any]:
    results: dict[Any, Any] = {}

    def remembered(argument: Any, **options: Any) -> Any:
        if (key := key_of(argument)) not in results:
            results[key] = function(argument, **options)
        return results[key]

    return remembered


@contextmanager
def _replaced(owner: Any, name: str, replacement: object) -> Iterator[None]:
    original = vars(owner)[name]
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


class _LastingPool(QueuePool):
    """Dagster disposes of the engine after each event."""

    def dispose(self) -> None:
        pass

    def recreate(self) -> Self:
        return self


class _ReusedConnection(sqlite3.Connection):
    """A half-read result would keep its next user in the past, and unable to write once another process has."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()

    def cursor(self, *arguments: Any, **options: Any) -> Any:
        self._cursors.add(cursor := super().cursor(*arguments, **options))
        return cursor

    def close_cursors(self) -> None:
        while self._cursors:
            self._cursors.pop().close()


def _pooled_engine(url: str, connect_args: dict[str, Any]) -> Engine:
    engine = create_engine(
        url, poolclass=_LastingPool, max_overflow=-1, connect_args=connect_args | {"factory": _ReusedConnection}
    )
    event.listen(engine, "connect", _flush_less)
    event.listen(engine, "reset", lambda connection, record, state: connection.close_cursors())
    return engine


def _flush_less(connection: sqlite3.Connection, record: object) -> None:
    """A power cut may cost the history its last events, but never a row or a ledger entry."""
    connection.execute("PRAGMA synchronous = NORMAL")
    # Dagster switches a new database to WAL only after it has made each table and index, with three flushes apiece.
    # If another process is in the way, that is left to Dagster.
    with suppress(sqlite3.OperationalError):
        if connection.execute("PRAGMA page_count").fetchone() == (0,):
            connection.execute("PRAGMA journal_mode = WAL")
