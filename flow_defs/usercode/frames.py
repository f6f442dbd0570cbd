"""Arrow tables into a step, and its DataFrame back out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from flow_defs.usercode.exact_array import FIRST_INEXACT, ExactArray
from flow_defs.usercode.exact_pandas import DataFrame
from flow_defs.usercode.values import Unconvertible, column_array
from flow_defs.usercode.wire import in_common_types

RECORD = "_record"
# What reset_index, and a merge after it, make of the index.
_RECORD_COLUMNS = {RECORD, f"{RECORD}_x", f"{RECORD}_y"}


def to_frame(table: pa.Table, index_name: str | None = None) -> pd.DataFrame:
    """The table as a step's DataFrame. Arrow's memory is immutable, so a change to it never reaches the table."""
    table = in_common_types(table)
    columns = {name: ExactArray(table[name]) for name in table.column_names}
    return DataFrame(columns, index=pd.RangeIndex(table.num_rows, name=index_name), copy=False)


def origins_of(result: pd.DataFrame, records: int) -> pa.Array | None:
    if list(result.index.names).count(RECORD) != 1:
        return None
    index = result.index.get_level_values(RECORD)
    if len(index) and (index.dtype.kind not in "iu" or index.hasnans or index.min() < 0 or index.max() >= records):
        return None
    return pa.array(index.to_numpy(dtype="int64"))


def to_table(result: pd.DataFrame, given: pa.Table, lookups: Sequence[pa.Table]) -> pa.Table:
    arrays = {}
    for name, column in columns_of(result).items():
        if name in _RECORD_COLUMNS and name not in given.column_names:
            continue
        with in_column(name):
            array = _to_array(column)
            refuse_rounded(column, [given, *lookups])
        # pandas' type for a column without values is an accident.
        if array.null_count == len(array) and not isinstance(column.dtype, pd.ArrowDtype):
            array = pa.nulls(len(array), given[name].type if name in given.column_names else pa.null())
        arrays[name] = array
    if not arrays and len(result):
        raise Unconvertible("rows without columns")
    return pa.table(arrays) if arrays else given.slice(0, 0)


def columns_of(frame: pd.DataFrame) -> dict[str, pd.Series]:
    """The frame's columns, after the named levels of its index, as groupby and set_index leave keys there."""
    frame = pd.DataFrame(frame)
    columns = [(name, column.reset_index(drop=True)) for name, column in frame.items()]
    columns = _index_keys(frame, columns) + columns
    _check_column_names([name for name, _ in columns])
    return {str(name): column for name, column in columns}


def _index_keys(frame: pd.DataFrame, columns: list[tuple[Any, pd.Series]]) -> list[tuple[Any, pd.Series]]:
    """The named levels of the index, except those that are columns too."""
    keys = []
    for position, name in enumerate(frame.index.names):
        if name in (None, RECORD):
            continue
        key = pd.Series(frame.index.get_level_values(position))
        if not any(name == other and key.equals(column) for other, column in columns):
            keys.append((name, key))
    return keys


def _check_column_names(names: list[Any]) -> None:
    for name in names:
        if not isinstance(name, str | int | np.integer):
            # A pivot names its columns after values, so only their type is given.
            raise Unconvertible(f"a column whose name is a {type(name).__name__}; give each column one name, as text")
    seen: set[str] = set()
    for name in map(str, names):
        if name.casefold() in seen:
            raise Unconvertible(f"more than one column named '{name}', in any letter case")
        seen.add(name.casefold())


@contextmanager
def in_column(name: str) -> Iterator[None]:
    try:
        yield
    except Unconvertible as error:
        raise Unconvertible(f"column '{name}' with {error}") from None


def _to_array(column: pd.Series) -> pa.Array | pa.ChunkedArray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        return _to_array(pd.Series(column.cat.categories)).take(pa.array(codes, mask=codes < 0))
    if column.dtype == object:
        return _in_plain_type(column_array(column.tolist()))
    if isinstance(column.dtype, pd.PeriodDtype | pd.IntervalDtype):
        raise Unconvertible(f"{column.dtype} values; turn them into text with astype(str)")
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError):
        raise Unconvertible(f"{column.dtype} values") from None
    return _in_plain_type(array)


def _in_plain_type(array: Any) -> Any:
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _in_plain_type(array.cast(kind.value_type))
    if pa.types.is_floating(kind):
        return pc.if_else(pc.is_nan(array), pa.scalar(None, kind), array)
    if pa.types.is_timestamp(kind):
        try:
            return array.cast(pa.timestamp("us", kind.tz and "UTC"))
        except pa.ArrowInvalid:
            raise Unconvertible("timestamps finer than a microsecond; round them with .dt.round('us')") from None
    if pa.types.is_decimal256(kind):
        # Later stages hold 38 digits. As text, a longer number is judged by its target column.
        texts = [None if value is None else format(value, "f") for value in array.to_pylist()]
        return pa.array(texts, pa.string())
    return array


def refuse_rounded(column: pd.Series, inputs: Sequence[pa.Table]) -> None:
    """Refuses floats that look like 64-bit integers, which have probably lost digits in spite of exact_pandas."""
    if column.dtype.kind != "f" or isinstance(column.dtype, pd.Float64Dtype):
        return
    values = column.to_numpy(dtype="float64", na_value=np.nan)
    suspects = values[(np.abs(values) >= FIRST_INEXACT) & (np.abs(values) <= 2.0**64)]
    if not len(suspects):
        return
    given = [array for table in inputs for array in table.columns]
    for floats in (array for array in given if pa.types.is_floating(array.type)):
        suspects = suspects[~np.isin(suspects, floats.to_numpy())]
    if isinstance(column.dtype, pd.ArrowDtype):
        # Arithmetic on floats gives this type, so it is in doubt only if there were large integers to round.
        in_doubt = any(map(_has_large_integers, given))
    else:
        in_doubt = bool((np.nan_to_num(values) % 1 == 0).all())
    if in_doubt and len(suspects):
        raise Unconvertible(
            "floats beyond 2^53, which is what pandas makes of large integers next to a null, losing digits. "
            "Build it with dtype='Int64'; or, if floats are meant, say so with .astype('Float64')"
        )


def _has_large_integers(array: pa.ChunkedArray) -> bool:
    if not pa.types.is_integer(array.type):
        return False
    sizes = np.abs(array.drop_null().to_numpy().astype("float64"))
    return bool((sizes >= FIRST_INEXACT).any())
