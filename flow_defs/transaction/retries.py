"""Trying a write again."""

import re
import time
from collections.abc import Callable
from typing import TypeVar

import duckdb

from flow_defs.problems import OutageError

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 10
_SYSTEM_ERROR = re.compile(r"\(os error \d+\)$")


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
    first_line = str(error).partition("\n")[0]
    # Polars has one class for a full disk and for bad data, and ends the former with the system's error number.
    is_from_polars = type(error).__module__.startswith("polars") and _SYSTEM_ERROR.search(first_line)
    if is_from_polars or isinstance(error, OSError | duckdb.IOException):
        return OutageError(f"Reading or writing failed: {first_line}")
    if isinstance(error, MemoryError | duckdb.OutOfMemoryException):
        return OutageError("There was not enough memory, or not enough disk to spill to.")
    return None
