"""Trying a write again."""

import time
from collections.abc import Callable
from typing import TypeVar

import duckdb

from flow_defs.spec.problems import OutageError

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 10


def with_retries(retries: int, attempt: Callable[[], T]) -> T:
    """Only an outage is tried again. One that a library reports in its own way becomes an OutageError."""
    tried = 0
    while True:
        try:
            return attempt()
        except Exception as error:
            outage = as_outage(error)
            if outage is None:
                raise
            if tried == retries:
                raise outage from None
        time.sleep(min(_FIRST_PAUSE_SECONDS * 2 ** min(tried, 10), _LONGEST_PAUSE_SECONDS))
        tried += 1


def as_outage(error: Exception) -> OutageError | None:
    if isinstance(error, OutageError):
        return error
    lines = str(error).splitlines() or [""]
    # DuckDB retells an exception from a store with its traceback.
    told = (line for line in lines[1:] if line[:1].strip())
    first_line = next(told, "") if "Traceback (most recent call last)" in lines[0] else lines[0]
    # DuckDB and Polars wrap what the operating system, or a store that they called, has raised.
    wrapped = any(sign in first_line for sign in ("OutageError", "FileNotFoundError", "IO Error", "os error"))
    if wrapped or isinstance(error, OSError | duckdb.IOException):
        return OutageError(f"Reading or writing failed: {first_line}")
    if isinstance(error, MemoryError | duckdb.OutOfMemoryException):
        return OutageError("There was not enough memory, or not enough disk to spill to.")
    return None
