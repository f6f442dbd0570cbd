"""Dates and timestamps."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Literal
from zoneinfo import ZoneInfo

import polars as pl

from flow_defs.records.dtypes import polars_type
from flow_defs.transform.conversion import date_patterns as patterns
from flow_defs.transform.conversion.outcome import TEXT, Converter, ValueFormat, first_code, in_ascii, only_valid
from flow_defs.transform.conversion.serials import EPOCH_MICROSECONDS, serial_times

_SECOND = 1_000_000
_DAY = 86_400 * _SECOND
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_FIRST, _LAST = ((timestamp - _EPOCH) // _MICROSECOND for timestamp in (datetime.min, datetime.max))
# Polars knows no daylight saving from here on.
_END_OF_ZONE_TABLES = (datetime(2099, 12, 1) - _EPOCH) // _MICROSECOND
_ISO = re.compile(r"[0-9-]{10}([T ])[0-9:]{8}(\.[0-9]+)?(Z|\+00|[+-][0-9]{2}:[0-9]{2})?")
_ALL_DIGITS = re.compile(r"(?:%[Ymd][-/.]?){3}(?P<time>[T ](?:%H:%M(?::%S)?(?:Z|\+00|\+00:00)?|%I:%M(?::%S)? %p))?")
_PARTS = ("year", "short_year", "month", "day", "day_of_year", "first", "next", "weekday", "epoch")
_TIME_PARTS = ("hour", "minute", "second", "fraction", "half", "zone")


def _iso_format(sample: str) -> str:
    iso = _ISO.fullmatch(sample)
    if not iso:
        return "%Y-%m-%d"
    fraction = "%.f" if iso[2] else ""
    zone = iso[3] or ""
    if zone not in ("", "Z", "+00", "+00:00"):
        zone = "%:z"
    return f"%Y-%m-%d{iso[1]}%H:%M:%S{fraction}{zone}"


def _quick(text: pl.Expr, sample: str, value_format: ValueFormat) -> pl.Expr:
    formats = value_format.formats or (_iso_format(sample),)
    if any(date_format in patterns.SERIAL_FORMATS for date_format in formats):
        return _quick_serial(text, value_format)
    if len(formats) == 1:
        return _quick_in(text, formats[0], value_format)
    # Only what no other format could read.
    readers = pl.sum_horizontal(text.str.contains(f"(?i){patterns.pattern_of(one)}") for one in formats)
    return pl.when(readers == 1).then(pl.coalesce(_quick_in(text, one, value_format) for one in formats))


def _quick_serial(text: pl.Expr, value_format: ValueFormat) -> pl.Expr:
    step = EPOCH_MICROSECONDS.get(value_format.formats[0]) if len(value_format.formats) == 1 else None
    if step is None or value_format.type != "timestamp":
        return pl.repeat(None, pl.len(), dtype=polars_type(value_format.type))
    count = text.cast(pl.Int64, strict=False)
    instant: pl.Expr = pl.when(count.is_between(_FIRST // step, _LAST // step)).then(count) * step
    return instant.cast(polars_type("timestamp"))


def _quick_in(text: pl.Expr, date_format: str, value_format: ValueFormat) -> pl.Expr:
    """The quick path for one date format."""
    guard = patterns.fixed_width_guard(date_format)
    is_date, in_utc = value_format.type == "date", _is_in_utc(date_format, value_format)
    in_digits = value_format.is_long and _ALL_DIGITS.fullmatch(date_format)
    if in_digits and in_utc and not (is_date and in_digits["time"]):
        return _quick_by_digits(text, date_format, value_format.type)
    if guard is None or (is_date and not _is_only_a_date(date_format)):
        return pl.repeat(None, pl.len(), dtype=polars_type(value_format.type))
    # Polars would take 26 for a year, and the 60th second for the next minute.
    sure = text.str.contains(guard)
    if is_date:
        date = text.str.to_date(date_format, strict=False, cache=False)
        return pl.when(sure & (date.to_physical() >= _FIRST // _DAY)).then(date)
    timestamp = text.str.to_datetime(date_format, time_unit="us", strict=False, cache=False)
    if "%:z" in date_format or in_utc:
        instant, last = timestamp.to_physical(), _LAST
    else:
        zoned = timestamp.dt.replace_time_zone(value_format.timezone, ambiguous="null", non_existent="null")
        instant, last = zoned.to_physical(), _END_OF_ZONE_TABLES - _DAY
    return pl.when(sure & instant.is_between(_FIRST + 2 * _DAY, last)).then(instant).cast(polars_type("timestamp"))


def _is_only_a_date(date_format: str) -> bool:
    return "H" not in date_format and re.fullmatch("(%[Ymd][^%]*)+", date_format) is not None


def _is_in_utc(date_format: str, value_format: ValueFormat) -> bool:
    """Whether a time without an offset is in UTC, by the format's last characters or by the field's zone."""
    if patterns.says_utc(date_format) or (not value_format.formats and date_format.endswith("+00")):
        return True
    return value_format.timezone in (None, "UTC")


def _quick_by_digits(text: pl.Expr, date_format: str, column_type: str) -> pl.Expr:
    from flow_defs.transform.conversion.fixed_digits import read_digits

    instant = text.map_batches(partial(read_digits, date_format=date_format), pl.Int64)
    return (instant // _DAY if column_type == "date" else instant).cast(polars_type(column_type))


def _thorough(texts: pl.Series, value_format: ValueFormat) -> pl.DataFrame:
    text = texts.to_frame("text").select(in_ascii(TEXT).str.to_lowercase()).to_series()
    readings = [_read(text, date_format, value_format) for date_format in value_format.formats or (None,)]
    return readings[0] if len(readings) == 1 else _agreed(readings)


def _read(text: pl.Series, date_format: str | None, value_format: ValueFormat) -> pl.DataFrame:
    if date_format in patterns.SERIAL_FORMATS:
        frame = serial_times(text, date_format, value_format.type)
    else:
        parts = _take_apart_by(text, date_format) if date_format else _take_apart_freely(text)
        frame = _local_times(parts.with_columns(text), value_format)
    outcomes = only_valid(_dates(frame) if value_format.type == "date" else _instants(frame, value_format.timezone))
    return outcomes if date_format else outcomes.with_columns(frame["convention"])


def _agreed(readings: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The one value that the formats give. Without any, the code is that of the first format which fits the text."""
    values = [pl.lit(reading["value"]) for reading in readings]
    codes = [pl.lit(reading["code"]) for reading in readings]
    value = pl.coalesce(values)
    differ = pl.any_horizontal(other != value for other in values)
    telling = pl.coalesce(*(pl.when(~code.str.starts_with("invalid")).then(code) for code in codes), codes[0])
    code = pl.when(differ).then(pl.lit("ambiguous_date/formats")).when(value.is_null()).then(telling)
    return only_valid(pl.select(value=value, code=code))


def _take_apart_by(text: pl.Series, date_format: str) -> pl.DataFrame:
    parts = _take_apart(text, [patterns.pattern_of(date_format)], (*_PARTS, *_TIME_PARTS))
    return parts.with_columns(pl.col("zone").fill_null("z")) if patterns.says_utc(date_format) else parts


def _take_apart(text: pl.Series, choices: Sequence[str], names: Sequence[str]) -> pl.DataFrame:
    """The parts of each text, by the first pattern that matches. `matched` is false where none does."""
    rest = text.to_frame("text").with_row_index()
    frames = [pl.DataFrame(schema={"index": pl.UInt32, "matched": pl.Boolean, **dict.fromkeys(names, pl.String)})]
    for pattern in choices:
        fits = rest["text"].str.contains(pattern).fill_null(False)
        if fits.any():
            frames.append(
                rest.filter(fits).select("index", TEXT.str.extract_groups(pattern).struct.unnest(), matched=True)
            )
            rest = rest.filter(~fits)
    frames.append(rest.select("index", matched=pl.repeat(False, pl.len())))
    return pl.concat(frames, how="diagonal").sort("index").drop("index")


def _take_apart_once_each(text: pl.Series, choices: Sequence[str], names: Sequence[str]) -> pl.DataFrame:
    """Takes each distinct text apart once: timestamps are mostly distinct, but their dates and times of day repeat."""
    distinct = text.unique()
    parts = _take_apart(distinct, choices, names).with_columns(distinct.alias("key"))
    return text.to_frame("key").join(parts, on="key", how="left", nulls_equal=True, maintain_order="left").drop("key")


def _take_apart_freely(text: pl.Series) -> pl.DataFrame:
    halves = text.str.extract_groups(patterns.DATE_AND_TIME).struct.unnest()
    time = halves.select(pl.coalesce("time", "digits")).to_series()
    dates = _take_apart_once_each(halves["date"], patterns.DATES, _PARTS)
    times = _take_apart_once_each(time, patterns.TIMES, _TIME_PARTS)
    return dates.with_columns(*times.drop("matched"), matched=dates["matched"] & (times["matched"] | time.is_null()))


def _number(part: str) -> pl.Expr:
    return pl.col(part).cast(pl.Int64, strict=False)


def _local_times(parts: pl.DataFrame, value_format: ValueFormat) -> pl.DataFrame:
    """`local` and `offset` in microseconds, and the first `code` that applies."""
    first, second, short = _number("first"), _number("next"), _number("short_year")
    month = pl.col("month")
    named_month = month.replace_strict(patterns.MONTHS, default=0, return_dtype=pl.Int64)
    hour, half, fraction = _number("hour"), pl.col("half"), pl.col("fraction").fill_null("")
    frame = parts.with_columns(
        y=pl.coalesce(_number("year"), short + pl.when(short < 69).then(2000).otherwise(1900), 1970),
        m=pl.coalesce(
            _number("month"),
            pl.when(month.is_not_null()).then(named_month),
            pl.when(first > 12).then(second).otherwise(first),
            1,
        ),
        d=pl.coalesce(_number("day"), pl.when(first > 12).then(first).otherwise(second), 1),
        h=pl.when(half.is_null()).then(hour.fill_null(0)).otherwise(hour % 12 + 12 * (half == "p").cast(pl.Int64)),
        micros=fraction.str.head(6).str.pad_end(6, "0").cast(pl.Int64),
        offset=_offsets(parts["zone"]),
    )
    digits = (pl.col("y") * 10_000 + pl.col("m") * 100 + pl.col("d")).cast(pl.String).str.zfill(8)
    seconds = pl.col("h") * 3600 + _number("minute").fill_null(0) * 60 + _number("second").fill_null(0)
    frame = frame.with_columns(
        date=digits.str.to_date("%Y%m%d", strict=False, cache=False).to_physical()
        + _number("day_of_year").fill_null(1)
        - 1,
        time=seconds * _SECOND + pl.col("micros"),
    )
    date, time, epoch = pl.col("date"), pl.col("time"), pl.col("epoch")
    calendar = date.cast(pl.Int32).cast(pl.Date).dt
    weekday = pl.col("weekday")
    impossible = pl.any_horizontal(
        date.is_null(),
        calendar.year() != pl.col("y"),
        weekday.is_not_null() & (weekday.replace_strict(patterns.WEEKDAYS, default=0) != calendar.weekday()),
        half.is_not_null() & ~hour.is_between(1, 12),
        pl.max_horizontal(_number("minute"), _number("second")) > 59,
        time > _DAY,
        pl.col("zone").is_not_null() & pl.col("offset").is_null(),
    )
    unmatched = ~pl.col("matched")
    unformatted = unmatched & (not value_format.formats)
    from_epoch = _number("epoch") * _SECOND + pl.when(epoch.str.starts_with("-")).then(-time).otherwise(time)
    return frame.select(
        first_code(
            (unformatted & TEXT.str.contains(patterns.BARE_NUMBER), "number_as_date"),
            (unformatted & TEXT.str.contains(patterns.SHORT_YEAR), "ambiguous_year"),
            (unmatched & ~TEXT.str.contains("[0-9]"), f"invalid_{value_format.type}/word"),
            (unmatched, f"invalid_{value_format.type}"),
            ((first != second) & first.is_between(1, 12) & second.is_between(1, 12), "ambiguous_date"),
            (impossible, "impossible_date"),
            (fraction.str.slice(6).str.contains("[1-9]"), "inexact"),
        ),
        local=pl.coalesce(from_epoch, date * _DAY + time),
        offset=pl.when(epoch.is_not_null()).then(0).otherwise("offset"),
        convention=pl.when(~unmatched & ~impossible.fill_null(False) & (pl.max_horizontal(first, second) > 12)).then(
            pl.when(first > 12).then(pl.lit("day")).otherwise(pl.lit("month"))
        ),
    )


def _offsets(zones: pl.Series) -> pl.Series:
    offsets: dict[str, int | None] = {}
    for zone in zones.drop_nulls().unique():
        found = re.search(r"([+-])([0-9]{1,2}):?([0-9]{2})?(?::([0-9]{2}))?(?: utc)?$", zone)
        hours, minutes, seconds = (int(number or 0) for number in found.groups()[1:]) if found else (0, 0, 0)
        size = (hours * 3600 + minutes * 60 + seconds) * _SECOND
        if hours > 18 or max(minutes, seconds) >= 60:
            offsets[zone] = None
        else:
            offsets[zone] = -size if "-" in zone else size
    return zones.replace_strict(offsets, default=None, return_dtype=pl.Int64) if offsets else zones.cast(pl.Int64)


def _dates(frame: pl.DataFrame) -> pl.DataFrame:
    """The dates of local times. Many systems write a date as midnight; at an offset it is still the day it names."""
    local = pl.col("local")
    checks = first_code((local % _DAY != 0, "inexact"), (~local.is_between(_FIRST, _LAST), "out_of_range"))
    return frame.select(pl.coalesce("code", checks), value=(local // _DAY).cast(pl.Int32).cast(pl.Date))


def _instants(frame: pl.DataFrame, timezone: str | None) -> pl.DataFrame:
    local, offset = pl.col("local"), pl.col("offset")
    if timezone in (None, "UTC"):
        frame = frame.with_columns(earliest=local - offset.fill_null(0), latest=local - offset.fill_null(0))
    else:
        frame = frame.with_columns(
            _in_zone(frame["local"], str(timezone), choice)
            .zip_with(frame["offset"].is_null(), frame["local"] - frame["offset"])
            .alias(choice)
            for choice in ("earliest", "latest")
        )
    instant = pl.col("earliest")
    checks = first_code(
        (~local.is_between(_FIRST, _LAST) | ~instant.is_between(_FIRST, _LAST), "out_of_range"),
        (instant.is_null(), "skipped_time"),
        (instant != pl.col("latest"), "ambiguous_time"),
    )
    return frame.select(pl.coalesce("code", checks), value=instant.cast(polars_type("timestamp")))


def _in_zone(local: pl.Series, timezone: str, choice: Literal["earliest", "latest"]) -> pl.Series:
    """The instant at which clocks there showed this time, or null if they skipped it."""
    zoned = local.cast(pl.Datetime("us")).dt.replace_time_zone(timezone, ambiguous=choice, non_existent="null")
    instants = zoned.to_physical()
    far = local.is_between(_END_OF_ZONE_TABLES, _LAST).arg_true()
    if far.is_empty():
        return instants
    known: dict[int, int | None] = {}
    for micros in local.gather(far).unique():
        timestamp = (_EPOCH + micros * _MICROSECOND).replace(tzinfo=ZoneInfo(timezone))
        before, after = (timestamp.replace(fold=fold).utcoffset() or timedelta() for fold in (0, 1))
        offset = before if choice == "earliest" else after
        known[micros] = None if before < after else micros - offset // _MICROSECOND
    return instants.scatter(far, local.gather(far).replace_strict(known, return_dtype=pl.Int64))


_MESSAGES = {
    "ambiguous_date": "this date could be day-first or month-first. "
    'Set `format` on the field, such as "%d/%m/%Y" or "%m/%d/%Y".',
    "ambiguous_year": 'this date has a two-digit year. Set `format` on the field, such as "%d/%m/%y".',
    "number_as_date": "a bare number could count days or seconds, or run the parts of a date together. "
    "Set `format` on the field: epoch_seconds, epoch_millis, epoch_micros or epoch_days since 1970, "
    'excel_serial, or the order of its digits, such as "%d%m%Y".',
    "ambiguous_date/formats": "two of the field's formats read this as different dates. Take one out of `format`.",
    "impossible_date": "there is no such day or time. Check the field's `format`; "
    "if it means no value, list it in content.null_values.",
    "out_of_range": "this lies outside the years 1 to 9999.",
    "skipped_time": "clocks in {timezone} skipped this time when they went forward. Check the field's `timezone`.",
    "ambiguous_time": "clocks in {timezone} showed this time twice when they went back. "
    "The value needs an offset, or the field a `timezone` without daylight saving.",
}


def _message(code: str, value_format: ValueFormat) -> str:
    if code in _MESSAGES:
        return _MESSAGES[code].replace("{timezone}", value_format.timezone or "UTC")
    if code == "inexact" and value_format.type == "date":
        return "this has a time of day, which a date would lose. Give the field the `type` timestamp."
    if code == "inexact":
        return "this is finer than a microsecond, which a timestamp would lose. Give the field the `type` string."
    if code.endswith("/word"):
        return f"this is not a {value_format.type}. If it means no value, list it in content.null_values."
    if value_format.formats:
        formats = " or ".join(f'"{date_format}"' for date_format in value_format.formats)
        return f"this is not a {value_format.type} in the field's `format`, {formats}."
    return f"this is not a {value_format.type} in a known format. Set `format` on the field."


TIMESTAMPS = Converter(_quick, _thorough, _message)
