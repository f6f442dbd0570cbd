"""Dates and timestamps of one fixed width, read by arithmetic on their bytes. For long columns."""

import re
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flow_defs.transform.conversion.outcome import TEXT

_SECOND = 1_000_000
# So many rows' bytes fit the processor's cache.
_ROWS_AT_ONCE = 16_384
# A `#` is a digit. The P of PM lies 15 letters after the A.
_SLOTS = {"%Y": "####", "%p": "AM"}
_PM = ord("P") - ord("A")


def read_digits(text: pl.Series, date_format: str) -> pl.Series:
    """Microseconds since 1970; null unless the text has every digit of the format, and is a real timestamp."""
    template, starts = "", {}
    for token in re.findall("%.|.", date_format):
        starts[token] = len(template)
        template += _SLOTS.get(token, "##") if token.startswith("%") else token
    least = np.frombuffer(template.replace("#", "0").encode(), np.uint8)[:, None]
    spans = np.array([9 * (mark == "#") for mark in template], np.uint8)[:, None]
    if "%p" in starts:
        spans[starts["%p"]] = _PM
    rows = _as_bytes(text, len(template))
    seconds, valid = np.empty(len(rows), np.int64), np.empty(len(rows), np.bool_)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        # One contiguous row for each place in the text.
        places = np.subtract(rows[part].T, least, order="C")
        seconds[part], valid[part] = _seconds(places, starts)
        valid[part] &= (places <= spans).all(axis=0)
    return pl.Series(seconds * _SECOND).set(pl.Series(~valid), None)


def _as_bytes(text: pl.Series, width: int) -> NDArray[np.uint8]:
    fitting = pl.when(TEXT.str.len_bytes() == width).then(TEXT).otherwise(pl.lit("?" * width))
    rows = text.to_frame("text").select(fitting.cast(pl.Binary).bin.reinterpret(dtype=pl.Array(pl.UInt8, width)))
    return rows.to_series().to_numpy()


def _seconds(places: NDArray[np.uint8], starts: dict[str, int]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    def pair(directive: str, offset: int = 0) -> NDArray[np.uint8]:
        at = starts[directive] + offset
        number: NDArray[np.uint8] = places[at] * 10 + places[at + 1]
        return number

    year, month, day = pair("%Y").astype(np.int32) * 100 + pair("%Y", 2), pair("%m") - 1, pair("%d") - 1
    valid = (year > 1) & (year < 10_000) & (month < 12)
    months = (year * 12 + month) * valid
    first_days, lengths = _calendar()
    valid &= day < lengths.take(months)
    seconds = (first_days.take(months) + day) * 86_400
    if "%M" not in starts:
        return seconds, valid
    if "%I" in starts:
        half = places[starts["%p"]]
        valid &= (pair("%I") - 1 < 12) & (half % _PM == 0)
        hour = pair("%I") % 12 + half // _PM * 12
    else:
        hour = pair("%H")
    minute, second = pair("%M"), pair("%S") if "%S" in starts else np.zeros_like(hour)
    valid &= (hour < 24) & (minute < 60) & (second < 60)
    return seconds + (hour.astype(np.int32) * 60 + minute) * 60 + second, valid


@cache
def _calendar() -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """For each month since the year 0, its first day since 1970 and its length."""
    first_days = np.arange("0000-01", "10000-02", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int64)
    return first_days, np.diff(first_days).astype(np.uint8)
