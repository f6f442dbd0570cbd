"""ISO dates and timestamps of one fixed width, read by arithmetic on their bytes. For long columns."""

from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flow_defs.transform.conversion.outcome import TEXT

_SECOND = 1_000_000


def read_iso(text: pl.Series, template: str) -> pl.Series:
    """Microseconds since 1970; null unless the text is the template with a digit for each `#`, and a real timestamp.

    The template starts with ####-##-##, and any time of day is at the usual places after that.
    """
    width = len(template)
    fitting = pl.when(TEXT.str.len_bytes() == width).then(TEXT).otherwise(pl.lit("?" * width))
    rows = text.to_frame("text").select(fitting.cast(pl.Binary).bin.reinterpret(dtype=pl.Array(pl.UInt8, width)))
    # One contiguous row for each place in the text.
    places = rows.to_series().to_numpy().T.copy()
    places -= np.frombuffer(template.replace("#", "0").encode(), np.uint8)[:, None]
    valid = (places <= np.array([9 * (mark == "#") for mark in template], np.uint8)[:, None]).all(axis=0)

    def pair(at: int) -> NDArray[np.uint8]:
        number: NDArray[np.uint8] = places[at] * 10 + places[at + 1]
        return number

    year, month, day = pair(0).astype(np.int32) * 100 + pair(2), pair(5) - 1, pair(8) - 1
    valid &= (year > 1) & (month < 12)
    months = (year * 12 + month) * valid
    first_days, lengths = _calendar()
    valid &= day < lengths.take(months)
    seconds = (first_days.take(months) + day) * 86_400
    if width > len("####-##-##"):
        hour, minute, second = pair(11), pair(14), pair(17)
        valid &= (hour < 24) & (minute < 60) & (second < 60)
        seconds += (hour.astype(np.int32) * 60 + minute) * 60 + second
    return pl.Series(seconds * _SECOND).set(pl.Series(~valid), None)


@cache
def _calendar() -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """For each month since the year 0, its first day since 1970 and its length."""
    first_days = np.arange("0000-01", "10000-02", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int64)
    return first_days, np.diff(first_days).astype(np.uint8)
