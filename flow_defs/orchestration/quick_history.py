"""Spares `flow run` the work that Dagster's SQLite storage repeats for every event and every database it opens."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from alembic.script import ScriptDirectory
from dagster._core.storage.event_log.sqlite import sqlite_event_log
from sqlalchemy import NullPool, event


@contextmanager
def quick_history() -> Iterator[None]:
    with ExitStack() as stack:
        # Alembic would load all of Dagster's migrations again for each look at a database's version.
        stack.enter_context(
            _remembering(ScriptDirectory, "from_config", lambda config: config.get_main_option("script_location"))
        )
        # A new engine for each event would compile each statement again.
        stack.enter_context(_remembering(sqlite_event_log, "create_engine", lambda url: url))
        stack.enter_context(_logs_kept_open())
        yield


@contextmanager
def _remembering(owner: Any, name: str, key_of: Callable[[Any], Any]) -> Iterator[None]:
    original, function = vars(owner)[name], getattr(owner, name)
    results: dict[Any, Any] = {}

    def remembered(argument: Any, **options: Any) -> Any:
        if (key := key_of(argument)) not in results:
            results[key] = function(argument, **options)
        return results[key]

    setattr(owner, name, remembered)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def _logs_kept_open() -> Iterator[None]:
    """SQLite flushes and removes its log whenever the last connection closes, so one stays open to each database.

    A power cut may cost the history its last events, but never a row or a ledger entry: the ledger has its own pool.
    """
    idle: dict[str, sqlite3.Connection] = {}

    def on_connect(connection: object, record: object) -> None:
        if isinstance(connection, sqlite3.Connection):
            connection.execute("PRAGMA synchronous = NORMAL")
            file = connection.execute("PRAGMA database_list").fetchone()[2]
            if file not in idle and connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
                idle[file] = sqlite3.connect(file, check_same_thread=False)
                idle[file].execute("PRAGMA schema_version")

    event.listen(NullPool, "connect", on_connect)
    try:
        yield
    finally:
        event.remove(NullPool, "connect", on_connect)
        for connection in idle.values():
            connection.close()
