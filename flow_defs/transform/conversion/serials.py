"""Dates and times that are written as a number: so many units since a certain day."""

import polars as pl

from flow_defs.transform.conversion.numbers import NUMBERS
from flow_defs.transform.conversion.outcome import ValueFormat, first_code

_DAY = 86_400_000_000
# The decimal places that a unit can have, and the microseconds in its last place.
_EPOCHS = {"epoch_seconds": (6, 1), "epoch_millis": (3, 1), "epoch_micros": (0, 1), "epoch_days": (0, _DAY)}
EPOCH_MICROSECONDS = {name: 10**places for name, (places, step) in _EPOCHS.items() if step == 1}
_EXCEL_1970 = 25_569
# Excel counts a 29 February 1900, which never was.
_EXCEL_LEAP_DAY = 60
_TOO_FAR = 10**18


def serial_times(texts: pl.Series, serial_format: str, kind: str) -> pl.DataFrame:
    """`local` and `offset` in microseconds, and a `code`. A count of days has no offset: it is in the field's zone."""
    if serial_format not in _EPOCHS:
        return _excel_times(texts, kind)
    places, step = _EPOCHS[serial_format]
    numbers = NUMBERS.thorough(texts, ValueFormat(f"decimal(20,{places})", decimal_mark="."))
    limit = _TOO_FAR // step
    return numbers.select(
        _as_code_of(kind),
        local=pl.col("value").to_physical().clip(-limit, limit).cast(pl.Int64) * step,
        offset=pl.lit(None if step == _DAY else 0, pl.Int64),
    )


def _as_code_of(kind: str) -> pl.Expr:
    return pl.col("code").str.replace("^invalid_number(?:(/word)|.*)$", f"invalid_{kind}${{1}}")


def _excel_times(texts: pl.Series, kind: str) -> pl.DataFrame:
    numbers = NUMBERS.thorough(texts.str.replace(",", ".", literal=True), ValueFormat("float", decimal_mark="."))
    serial = pl.col("value").fill_nan(None)
    impossible = serial.is_null() | (serial < 1) | (serial.floor() == _EXCEL_LEAP_DAY)
    days = (serial + (serial < _EXCEL_LEAP_DAY)).clip(0, _TOO_FAR // _DAY) - _EXCEL_1970
    return numbers.select(
        pl.coalesce(_as_code_of(kind), first_code((impossible, "impossible_date"))),
        # A spreadsheet keeps times to the millisecond, and the rest is the float's noise.
        local=(days * (_DAY // 1000)).round().cast(pl.Int64) * 1000,
        offset=pl.lit(None, pl.Int64),
    )
