"""Empty DuckDB databases, kept for their next user: making one takes 20 ms, and a small load needs several."""

import os
import threading
from collections import defaultdict, deque
from contextlib import suppress

import duckdb

_MOST_KEPT = 2
# By process, since a forked child has none of a database's threads, and can neither use it nor close it.
_idle: defaultdict[int, deque[duckdb.DuckDBPyConnection]] = defaultdict(lambda: deque(maxlen=_MOST_KEPT))


def take_instance() -> duckdb.DuckDBPyConnection:
    """A database that nobody else is using, with no folder to spill to."""
    with suppress(IndexError):
        return _idle[os.getpid()].pop()
    return _new_instance()


def give_back(instance: duckdb.DuckDBPyConnection) -> None:
    """Keeps it if it can be made as new. One that has spilled cannot, and refuses to give up its folder."""
    try:
        instance.execute(
            "SET temp_directory = ''; RESET memory_limit; "
            "SET enable_external_file_cache = false; RESET enable_external_file_cache"
        )
    except duckdb.Error:
        instance.close()
    else:
        _idle[os.getpid()].append(instance)


def make_instance_ahead() -> None:
    """On another core, while the caller goes on with its imports."""
    threading.Thread(target=lambda: _idle[os.getpid()].append(_new_instance()), name="duckdb-ahead").start()


def _new_instance() -> duckdb.DuckDBPyConnection:
    instance = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": ""}
    )
    # The first call of a function is slow, whichever it is.
    instance.execute("SELECT current_setting('threads')").fetchall()
    return instance
