"""Giving the rows of a SQL or Python step their identity back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from flow_defs.problems import UsageError
from flow_defs.records.hidden_columns import ABSENT, BAD, DERIVED, LINE, SPLIT, TIME
from flow_defs.spec.model import repeated
from flow_defs.spec.runtime import ERRORS_COLUMN
from flow_defs.transform.record_batch import RecordBatch, marked

ORIGIN = "__origin"
# For each new field of a step's result, the fields that it may come from.
MadeFrom = Mapping[str, Sequence[str]]


def check_names(columns: list[str]) -> None:
    if again := repeated(columns):
        raise UsageError(f"the result has two columns named '{again[0]}'")
    if hidden := [name for name in columns if name.startswith("__")]:
        raise UsageError(f"the result's column '{hidden[0]}' starts with two underscores, which are reserved")


def reattach(batch: RecordBatch, result: pl.DataFrame, made_from: MadeFrom) -> None:
    """Puts a step's rows in the place of those it was given. ORIGIN is each one's row among those."""
    given = batch.rows
    carried = [c for c in given.columns if c.startswith("__") or (c == ERRORS_COLUMN and c not in result.columns)]
    rows = result if result[ORIGIN].is_sorted() else result.sort(ORIGIN, maintain_order=True)
    batch.repeats = batch.repeats or bool((rows[ORIGIN].diff() == 0).any())
    rows = rows.drop(ORIGIN).hstack(given.select(carried)[rows[ORIGIN]])
    marks = [
        (marked(rows, prefix, sources) & pl.col(name).is_null()).alias(prefix + name)
        for name, sources in made_from.items()
        for prefix in (ABSENT, BAD)
        if any(prefix + source in rows.columns for source in sources)
    ]
    batch.keep(rows.with_columns(marks))


@dataclass(frozen=True)
class Given:
    """What is still known of a step's input once its rows cannot be traced."""

    # The hidden columns of its last row.
    last: pl.DataFrame
    absent: frozenset[str]
    has_flags: bool

    @staticmethod
    def of(frames: Iterable[pl.DataFrame]) -> "Given":
        absent: set[str] = set()
        has_flags = False
        for rows in frames:
            absent |= {c.removeprefix(ABSENT) for c in rows.columns if c.startswith(ABSENT) and rows[c].any()}
            has_flags = has_flags or (ERRORS_COLUMN in rows.columns and rows[ERRORS_COLUMN].count() > 0)
        return Given(rows.tail(1), frozenset(absent), has_flags)


def untraced(result: pl.DataFrame, given: Given, made_from: MadeFrom, first_number: int) -> pl.DataFrame:
    """The rows that a step made, placed in the order where the last record that it was given stood.

    Where the input lacked some of a field's values, its nulls count as absent: the safe guess clears nothing.
    """
    if given.has_flags and ERRORS_COLUMN not in result.columns:
        raise UsageError(
            "some records are flagged, and this step makes new rows without `_errors`, so they would pass for valid. "
            "Keep `_errors` in its result, filter on it first, or use forgiving mode"
        )
    place = given.last.row(0, named=True)
    unknown = [name for name in result.columns if given.absent & {name, *made_from.get(name, ())}]
    added = [
        pl.lit(place[SPLIT], dtype=pl.Int32).alias(SPLIT),
        pl.lit(place[LINE], dtype=pl.Int64).alias(LINE),
        (pl.int_range(pl.len(), dtype=pl.Int64) + place[DERIVED] + first_number).alias(DERIVED),
        *(pl.col(name).is_null().alias(ABSENT + name) for name in unknown),
    ]
    if TIME in place:
        added.append(pl.lit(place[TIME], dtype=pl.Int64).alias(TIME))
    if ERRORS_COLUMN in place and ERRORS_COLUMN not in result.columns:
        added.append(pl.lit(None, dtype=pl.String).alias(ERRORS_COLUMN))
    return result.with_columns(added)


def count_growth(batch: RecordBatch, growth: int) -> None:
    batch.counts["added" if growth > 0 else "filtered"] += abs(growth)


def refuse_replay() -> UsageError:
    return UsageError(
        "this step combines records, so replaying some of them alone would give a wrong result. "
        "Fix the source or the pipeline, and load it again with reprocess.reset"
    )


def joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Results of several calls as one. A column whose type differs between them goes on as text, which is exact."""
    kinds: dict[str, set[pl.DataType]] = {}
    for frame in frames:
        for column in frame:
            if column.null_count() < len(column):
                kinds.setdefault(column.name, set()).add(column.dtype)
    mixed = {name for name, found in kinds.items() if len(found) > 1 and any(kind.is_float() for kind in found)}
    inexact = {name for name in mixed if not all(fits_a_float(frame[name]) for frame in frames if name in frame)}
    as_text = (frame.with_columns(pl.col(inexact & set(frame.columns)).cast(pl.String)) for frame in frames)
    return pl.concat(as_text, how="diagonal_relaxed")


def fits_a_float(column: pl.Series) -> bool:
    if column.dtype.is_integer():
        return bool(column.is_between(-(2**53), 2**53).all())
    return column.dtype.is_float() or column.null_count() == len(column)
