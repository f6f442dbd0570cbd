"""Calls the user's functions in this process.

A worker runs this too, among the user's pins. So it and its imports use only pandas, NumPy and Arrow.
"""

import inspect
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from flow_defs.problems import FlowError
from flow_defs.usercode.failures import describe
from flow_defs.usercode.frames import RECORD, columns_of, in_column, origins_of, refuse_rounded, to_frame, to_table
from flow_defs.usercode.modules import ProjectModules, import_failure
from flow_defs.usercode.values import Unconvertible, to_json

_BLOCK_BYTES = 1 << 20
_ROWS_AT_ONCE = 2000


class Host:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._modules = ProjectModules(root)
        self._readings: dict[int, tuple[str, Generator[bytes, None, None]]] = {}
        self._handles = itertools.count()

    def call(self, reference: str, frame: pa.Table, lookups: Mapping[str, pa.Table]) -> tuple[pa.Table, Any]:
        """The result and its origins."""
        given = to_frame(frame, RECORD)
        keywords = {name: to_frame(table) for name, table in lookups.items()}
        with self._modules.entered(reference) as function:
            _require_signature(function, reference, "frame", list(lookups))
            with self._blaming(reference):
                result = function(given, **keywords)
            if not isinstance(result, pd.DataFrame):
                found = "nothing" if result is None else f"a {type(result).__name__}"
                raise FlowError(f"{reference} returned {found}. It must return a pandas DataFrame.")
            try:
                return to_table(result, frame, list(lookups.values())), origins_of(result, frame.num_rows)
            except Unconvertible as error:
                raise FlowError(f"{reference} returned {error}.") from None

    def open_reading(self, reference: str, path: str) -> int:
        with self._modules.entered(reference) as function:
            _require_signature(function, reference, "file", [])
        handle = next(self._handles)
        self._readings[handle] = reference, _lines(function, Path(path))
        return handle

    def next_block(self, handle: int) -> bytes:
        """The next whole lines of a reading; empty at its end."""
        reference, lines = self._readings[handle]
        block = bytearray()
        try:
            with self._modules.entered(reference), self._blaming(reference):
                for line in lines:
                    block += line
                    if len(block) >= _BLOCK_BYTES:
                        break
        except Unconvertible as error:
            raise FlowError(f"{reference} gave {error}.") from None
        return bytes(block)

    def close_reading(self, handle: int) -> None:
        reference, lines = self._readings.pop(handle)
        with self._modules.entered(reference), self._blaming(reference):
            lines.close()

    @contextmanager
    def _blaming(self, reference: str) -> Iterator[None]:
        file = reference.rpartition(":")[0]
        try:
            yield
        except Unconvertible:
            raise
        except ImportError as error:
            # An import inside the function fails for every record alike.
            raise import_failure(error, self._root, file) from None
        except (Exception, SystemExit) as error:
            raise describe(error, self._root, file) from None


def _require_signature(function: Callable[..., Any], reference: str, first: str, keywords: list[str]) -> None:
    wanted = f"def {reference.rpartition(':')[2]}({', '.join([first, *keywords])})"
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise FlowError(f"{reference} is async. Write it as `{wanted}`.")
    try:
        inspect.signature(function, follow_wrapped=False).bind(None, **dict.fromkeys(keywords))
    except (TypeError, ValueError) as error:
        raise FlowError(f"{reference} cannot be called: {error}. Write it as `{wanted}`.") from None


def _lines(reader: Callable[..., Any], path: Path) -> Generator[bytes, None, None]:
    with path.open("rb") as file:
        result = reader(file)
        if isinstance(result, pd.DataFrame):
            result = [result]
        if not isinstance(result, Iterable) or isinstance(result, Mapping | str | bytes):
            found = "nothing" if result is None else f"one {type(result).__name__}"
            raise Unconvertible(f"{found}. A reader yields dicts or DataFrames")
        for item in result:
            if not isinstance(item, Mapping | pd.DataFrame):
                raise Unconvertible(f"a {type(item).__name__} as a record. A reader yields dicts or DataFrames")
            records = _records(item) if isinstance(item, pd.DataFrame) else [item]
            for record in records:
                yield f"{to_json(record)}\n".encode()


def _records(frame: pd.DataFrame) -> Iterator[dict[str, Any]]:
    columns = columns_of(frame)
    for name, column in columns.items():
        with in_column(name):
            refuse_rounded(column, [])
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        values = {name: column.iloc[start : start + _ROWS_AT_ONCE].tolist() for name, column in columns.items()}
        for row in range(min(_ROWS_AT_ONCE, len(frame) - start)):
            yield {name: column[row] for name, column in values.items()}
