"""Sends columns down the quick path together, and only the values that miss it down the thorough one."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import polars as pl

from flow_defs.spec.column_types import kind_of
from flow_defs.spec.fields import SchemaField
from flow_defs.transform.conversion.booleans import BOOLEANS
from flow_defs.transform.conversion.documents import DOCUMENTS
from flow_defs.transform.conversion.numbers import GROUPED_SAMPLE, NUMBERS
from flow_defs.transform.conversion.outcome import ValueFormat
from flow_defs.transform.conversion.timestamps import TIMESTAMPS

_CONVERTERS = {
    **dict.fromkeys(("int", "float", "decimal"), NUMBERS),
    **dict.fromkeys(("date", "timestamp"), TIMESTAMPS),
    "bool": BOOLEANS,
    "json": DOCUMENTS,
}
_SPACES = " \t\r\n\u00a0\u202f"
_SAMPLE = 64
_FEW_TEXTS = 32
# A second thread with the same words waits for the answer, and does not work it out again.
_FEW_LOCK = threading.Lock()
LONG_COLUMN = 30_000


@dataclass(frozen=True)
class Reading:
    values: pl.Series
    # Frames of FAULT_SCHEMA.
    faults: list[pl.DataFrame]
    # For each convention that the field leaves open ("." or ",", "day" or "month" first), true where a value shows it.
    # Of one file's values, the first such is marked, and later ones may not be.
    conventions: dict[str, pl.Series]


@dataclass(frozen=True)
class Column:
    text: pl.Series
    value_format: ValueFormat
    # True where the value had a type of its own, and so is written the ISO way.
    native: pl.Series | None = None
    is_of_one_file: bool = False


@dataclass(frozen=True)
class Cleanup:
    """What is done to text before it is converted: trimming, and taking some words for null."""

    trim: bool
    null_values: tuple[str, ...]
    # Whether people wrote the text. If not, even an empty text is a value, and not the lack of one.
    by_hand: bool = True

    def is_null(self, text: pl.Expr) -> pl.Expr:
        words = [word.strip() if self.trim else word for word in self.null_values]
        return text == words[0] if len(words) == 1 else text.is_in(pl.Series(words, dtype=pl.String).implode())

    def apply(self, text: pl.Expr) -> pl.Expr:
        return self.nulled(text.str.strip_chars() if self.trim else text)

    def nulled(self, text: pl.Expr) -> pl.Expr:
        return pl.when(~self.is_null(text)).then(text) if self.null_values else text


def value_format_of(field: SchemaField, semicolons: bool = False) -> ValueFormat:
    mark = "." if field.scale else field.decimal_mark
    return ValueFormat(field.type, field.format or (), field.timezone, mark, semicolons)


def stripped(column: Column, characters: str | None, cleanup: Cleanup) -> Column:
    """The column without its field's `strip` at the ends. A sign or bracket outside those stays: -£5 is -5."""
    if not characters:
        return column
    text = pl.col("text")
    is_number = _CONVERTERS.get(kind_of(column.value_format.type)) is NUMBERS
    ends = characters + (_SPACES if cleanup.trim or is_number else "")
    bare = text.str.strip_chars(ends)
    if is_number:
        some = f"(?:{'|'.join(map(pl.escape_regex, ends))})+"
        bare = bare.str.replace(f"^([-+(]){some}", "${1}").str.replace(f"{some}([-+)])$", "${1}")
    if is_number and {".", ","} & set(characters):
        # The point in Rs.50 is the currency's, but the one in .50 is the number's.
        mark = text.str.extract(r"^(?:[^0-9]*[^\p{L}0-9])?([.,])[0-9]").fill_null("")
        digits = bare.str.extract_groups(r"^([-+(]?)(.*)$").struct
        bare = pl.when(digits[1].str.contains("^[0-9]")).then(digits[0] + mark + digits[1]).otherwise(bare)
    untouched = cleanup.apply(text).is_null() | (False if column.native is None else pl.lit(column.native))
    result = column.text.to_frame("text").select(pl.when(untouched).then(text).otherwise(bare))
    return replace(column, text=result.to_series().alias(column.text.name))


def scaled(column: Column, scale: int | None, cleanup: Cleanup) -> Column:
    """The column with a point before the last `scale` digits. A number that has a point of its own stays as it is."""
    if not scale:
        return column
    text, bare, digits = pl.col("text"), pl.col("bare"), pl.col("digits")
    with_point = pl.concat_str(pl.col("sign"), digits.str.head(-scale), pl.lit("."), digits.str.tail(scale))
    # Grouped or spaced digits would pass for a whole number.
    unreadable = pl.when(bare.str.contains("^[^.]*[0-9][^.]*$")).then(bare + "?").otherwise(text)
    written = pl.when(pl.col("is_whole")).then(with_point).otherwise(unreadable)
    result = (
        column.text.to_frame("text")
        .with_columns(bare=text.str.strip_chars())
        .with_columns(
            is_whole=bare.str.contains("^(?:[+-]? *[0-9]+|[0-9]+ *[+-])$"),
            sign=pl.when(bare.str.contains("-", literal=True)).then(pl.lit("-")).otherwise(pl.lit("")),
            digits=bare.str.strip_chars("+- ").str.zfill(scale + 1),
        )
        .select(pl.when(cleanup.apply(text).is_null()).then(text).otherwise(written))
    )
    return replace(column, text=result.to_series().alias(column.text.name))


def iso(value_format: ValueFormat) -> ValueFormat:
    return ValueFormat(value_format.type, timezone=value_format.timezone, decimal_mark=".")


def read_columns(columns: Sequence[Column], cleanup: Cleanup) -> list[Reading]:
    groups = [_separate_native(column) if column.text.dtype == pl.String else [] for column in columns]
    readings = iter(_read([column for group in groups for column in group], cleanup))
    merged = []
    for column, group in zip(columns, groups, strict=True):
        reading = next(readings) if group else Reading(column.text, [], {})
        if len(group) > 1:
            native = next(readings)
            values = reading.values.fill_null(native.values)
            reading = Reading(values, reading.faults + native.faults, reading.conventions)
        merged.append(reading)
    return merged


def _separate_native(column: Column) -> list[Column]:
    """The column; or, if their formats differ, one of its written values and one of those that had a type."""
    text, value_format, native = column.text, column.value_format, column.native
    if native is None or not (value_format.formats or value_format.decimal_mark == "," or value_format.semicolons):
        return [column]
    if value_format.formats:
        # A number is no date, so it is for `format` to say what 20260131 or 1769817600 means.
        native = native & ~text.str.contains(r"^-?[0-9.]+(?:[eE][+-]?[0-9]+)?$").fill_null(False)
    return [Column(text.set(native, None), value_format), Column(text.set(~native, None), iso(value_format))]


def _read(columns: Sequence[Column], cleanup: Cleanup) -> list[Reading]:
    """Reads all columns in one call, so that Polars spreads them over its threads while Python is free."""
    if not columns:
        return []
    texts = pl.DataFrame([column.text.alias(str(at)) for at, column in enumerate(columns)])
    expressions = [_quick(pl.col(str(at)), column, cleanup).alias(str(at)) for at, column in enumerate(columns)]
    # In a step of its own: inside the test for null, Polars would strip each value twice.
    trimmed = pl.col([str(at) for at, c in enumerate(columns) if cleanup.trim and c.value_format.type == "string"])
    quick = texts.lazy().with_columns(trimmed.str.strip_chars()).select(expressions).collect(engine="in-memory")
    return [
        _read_missed(values.alias(column.text.name), column, cleanup)
        for column, values in zip(columns, quick, strict=True)
    ]


def _conventions_in(values: pl.Series, column: Column) -> dict[str, pl.Series]:
    """The conventions shown by the values that the quick path has read."""
    converter = _CONVERTERS.get(kind_of(column.value_format.type))
    mark = converter and converter.assumed_mark(_sample_of(column.text), column.value_format)
    if not mark:
        return {}
    if column.is_of_one_file and column.native is None:
        # Nothing further down could add to a value at the top whose mark cannot be one that groups thousands.
        top, is_read = column.text.head(_SAMPLE), values.head(_SAMPLE).is_not_null()
        if (top.str.contains(f"[{mark}][0-9]{{1,2}}$") & is_read).any():
            shown = top.str.contains(mark, literal=True) & is_read
            return {mark: shown.extend_constant(False, len(values) - len(shown))}
    return {mark: column.text.str.contains(mark, literal=True) & values.is_not_null()}


def _quick(text: pl.Expr, column: Column, cleanup: Cleanup) -> pl.Expr:
    value_format = column.value_format
    if value_format.type == "string":
        return cleanup.nulled(text)
    if value_format.type == "json" and column.native is not None and column.native.sum() == column.text.count():
        value = text  # The format has checked it.
    else:
        sample = _sample_of(column.text)
        bare = text
        if cleanup.by_hand and sample != sample.strip():
            bare, sample = text.str.strip_chars(), sample.strip()
            text = bare if cleanup.trim else text
        value = _CONVERTERS[kind_of(value_format.type)].quick(
            bare, sample, replace(value_format, is_long=len(column.text) >= LONG_COLUMN)
        )
    # A text that means null may also be a valid value, such as -999.
    return pl.when(~cleanup.is_null(text)).then(value) if any(cleanup.null_values) else value


def _sample_of(text: pl.Series) -> str:
    """A number with groups of digits; or else a value of middling length, which passes over the odd blank or word."""
    samples = sorted(filter(None, text.head(_SAMPLE).to_list()), key=len)
    typical = samples[len(samples) // 2] if samples else ""
    return str(next(filter(GROUPED_SAMPLE.fullmatch, samples), typical))


def _outcomes(texts: pl.Series, value_format: ValueFormat) -> pl.DataFrame:
    return _CONVERTERS[kind_of(value_format.type)].thorough(texts, value_format).with_columns(text=texts)


@lru_cache(maxsize=256)
def _outcomes_of_few(texts: frozenset[str], value_format: ValueFormat) -> pl.DataFrame:
    """Cached outcomes: words such as "unknown" come back in every chunk, and the thorough path is slow to set up."""
    return _outcomes(pl.Series(list(texts), dtype=pl.String), value_format)


def _read_missed(values: pl.Series, column: Column, cleanup: Cleanup) -> Reading:
    """Completes the quick path's `values`, by sending the texts that it missed down the thorough one."""
    value_format, name = column.value_format, column.text.name
    conventions = _conventions_in(values, column)
    if value_format.type == "string" or values.null_count() == column.text.null_count():
        return Reading(values, [], conventions)
    text = pl.col("text")
    rows = (values.is_null() & (column.text != "" if cleanup.by_hand else column.text.is_not_null())).arg_true()
    cleaned = pl.LazyFrame({"row": rows, "text": column.text.gather(rows)}).with_columns(cleanup.apply(text))
    # Spaces are never part of a number or a date, and an empty cell is not one, whatever `trim` and `null_values`.
    cleaned = (
        cleaned.with_columns(text.str.strip_chars()).filter(text != "") if cleanup.by_hand else cleaned.drop_nulls()
    )
    missed = cleaned.collect(engine="in-memory")
    if missed.is_empty():
        return Reading(values, [], conventions)
    converter = _CONVERTERS[kind_of(value_format.type)]
    distinct = missed["text"].unique()
    if len(distinct) <= _FEW_TEXTS and distinct.str.len_bytes().sum() <= _FEW_TEXTS * 64:
        with _FEW_LOCK:
            outcomes = _outcomes_of_few(frozenset(distinct), value_format)
    else:
        outcomes = _outcomes(distinct, value_format)
    missed = missed.join(outcomes, on="text", maintain_order="left")
    if outcomes["value"].count():
        values = values.clone().scatter(missed["row"], missed["value"])
    for shown in outcomes.get_column("convention", default=pl.Series()).drop_nulls().unique():
        flags = conventions.get(shown, pl.repeat(False, len(values), eager=True))
        conventions[shown] = flags.scatter(missed.filter(convention=shown)["row"], True)
    messages = {code: converter.message(code, value_format) for code in outcomes["code"].drop_nulls().unique()}
    if not messages:
        return Reading(values, [], conventions)
    code = pl.col("code")
    faults = missed.drop_nulls("code").select(
        "row",
        field=pl.lit(name),
        code=code.replace_strict({variant: variant.partition("/")[0] for variant in messages}),
        message=code.replace_strict(messages),
    )
    return Reading(values, [faults], conventions)
