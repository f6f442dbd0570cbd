"""Giving the rows of a SQL or Python step their identity back."""

import polars as pl

from flow_defs.records.batch import LINE, PART
from flow_defs.records.rejects import ABSENT, DERIVED, TIME
from flow_defs.spec.model import repeated
from flow_defs.spec.problems import UsageError
from flow_defs.spec.runtime import ERRORS_COLUMN


def check_names(columns: list[str]) -> None:
    if again := repeated(columns):
        raise UsageError(f"the result has two columns named '{again[0]}'")
    if hidden := [name for name in columns if name.startswith("__")]:
        raise UsageError(f"the result's column '{hidden[0]}' starts with two underscores, which are reserved")


def carried_along(columns: list[str], result: list[str]) -> list[str]:
    """The input's columns that a traced row keeps, whatever the step returned."""
    return [name for name in columns if name.startswith("__") or (name == ERRORS_COLUMN and name not in result)]


def untraced(result: pl.DataFrame, last: pl.DataFrame, absent: list[str], first_number: int) -> pl.DataFrame:
    """Rows that a step made take the place in the order of the `last` record that it was given.

    Where the input lacked some of a field's values, its nulls count as absent: the safe guess clears nothing.
    """
    place = last.row(0, named=True) if last.height else {PART: 0, LINE: 0}
    added = [
        pl.lit(place[PART], dtype=pl.Int32).alias(PART),
        pl.lit(place[LINE], dtype=pl.Int64).alias(LINE),
        (pl.int_range(pl.len(), dtype=pl.Int64) + first_number).alias(DERIVED),
        *(pl.col(name).is_null().alias(ABSENT + name) for name in absent if name in result.columns),
    ]
    if TIME in last.columns:
        added.append(pl.lit(place.get(TIME), dtype=pl.Int64).alias(TIME))
    if ERRORS_COLUMN in last.columns and ERRORS_COLUMN not in result.columns:
        added.append(pl.lit(None, dtype=pl.String).alias(ERRORS_COLUMN))
    return result.with_columns(added)


def fields_with_absences(rows: pl.DataFrame) -> list[str]:
    return [name.removeprefix(ABSENT) for name in rows.columns if name.startswith(ABSENT) and rows[name].any()]


def joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Results of several calls as one. A column whose type differs between them goes on as text, which is exact."""
    kinds: dict[str, set[pl.DataType]] = {}
    for frame in frames:
        for column in frame:
            if column.null_count() < len(column):
                kinds.setdefault(column.name, set()).add(column.dtype)
    mixed = {name for name, found in kinds.items() if len(found) > 1 and any(kind.is_float() for kind in found)}
    inexact = {name for name in mixed if not all(_fits_a_float(frame[name]) for frame in frames if name in frame)}
    as_text = (frame.with_columns(pl.col(inexact & set(frame.columns)).cast(pl.String)) for frame in frames)
    return pl.concat(as_text, how="diagonal_relaxed")


def _fits_a_float(column: pl.Series) -> bool:
    if column.dtype.is_integer():
        return bool(column.is_between(-(2**53), 2**53).all())
    return column.dtype.is_float() or column.null_count() == len(column)
