"""The type that reads all of a column's values. In doubt it is string, which loses nothing."""

import re
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from flow_defs.cli.drafting.date_formats import DAY_AND_MONTH, format_groups
from flow_defs.formats.looks import NULL_WORDS, NUMBER
from flow_defs.spec.column_types import MAX_PRECISION, kind_of
from flow_defs.spec.fields import NUMBER_KINDS, SchemaField
from flow_defs.transform.conversion.columns import Cleanup, Column, read_columns, value_format_of

_CODE_NAMES = re.compile(
    r"(?:^|_)(?:zip|zipcode|postcode|postal|plz|phone|fax|mobile|ssn|iban|code|sku|ean|upc)(?:_|$)"
)
_NUMBER = r"^-?(?:[0-9.,]*[0-9](?:[eE][+-]?[0-9]+)?|[0-9][0-9 \u{a0}\u{202f}']*[.,][0-9]+)$"
_NOT_FINITE = ["NaN", "Infinity", "-Infinity"]
_MOST_DECIMAL_PLACES = 8
_USUAL_PRECISION = 18


@dataclass(frozen=True)
class Guess:
    settings: dict[str, Any]
    # What could not be decided, to follow the field's name.
    doubt: str | None = None

    def with_type(self, column_type: str) -> "Guess":
        """For a column that exists. It keeps how the values are written, if that means anything for this type."""
        guessed, wanted = kind_of(self.settings["type"]), kind_of(column_type)
        if any({guessed, wanted} <= set(alike) for alike in (NUMBER_KINDS, ("date", "timestamp"))):
            return Guess(self.settings | {"type": column_type}, self.doubt)
        if self.doubt and wanted not in ("string", "json"):
            doubt = f"is {column_type}, as in the table, but the sample does not show how it is written: check that."
            return Guess({"type": column_type}, doubt)
        return Guess({"type": column_type})


TWO_READINGS = Guess(
    {"type": "string"}, "is a string, since its numbers have two readings. Set a `type` and `decimal_mark`."
)


@dataclass(frozen=True)
class Values:
    """A column's distinct values, trimmed and without nulls."""

    text: pl.Series
    native: pl.Series
    semicolons: bool
    several_files: bool = False

    def where(self, kept: pl.Series) -> "Values":
        return replace(self, text=self.text.filter(kept), native=self.native.filter(kept))

    def all_match(self, pattern: str) -> bool:
        return bool(self.text.str.contains(pattern).all())

    def any_match(self, pattern: str) -> bool:
        return bool(self.text.str.contains(pattern).any())

    def fit(self, **settings: Any) -> bool:
        value_format = value_format_of(SchemaField(**settings), self.semicolons)
        native = None if settings["type"] == "json" else self.native
        # Most wrong guesses fail on the first few.
        for size in sorted({min(50, len(self.text)), len(self.text)}):
            column = Column(self.text.head(size), value_format, None if native is None else native.head(size))
            if read_columns([column], Cleanup(trim=True, null_values=()))[0].faults:
                return False
        return True


def guess_field(name: str, values: Values, formats: set[str], own_type: str | None = None) -> Guess:
    """The settings for a column. `formats` are those of the files, and `own_type` is what they declare it to be."""
    # Doubles that happen to be round are no promise for the next file.
    if own_type == "float" or (own_type and values.text.is_empty()):
        return Guess({"type": own_type})
    if values.text.is_empty():
        return Guess({"type": "string"}, "has no values in the sample, so it is a string.")
    # Where numbers can be written as numbers, digits in quotes are meant as text.
    has_types = formats <= {"json", "jsonl", "parquet", "avro"}
    if (values.text.is_in(_NOT_FINITE) & values.native).any() and values.native.all() and values.fit(type="float"):
        return Guess({"type": "float"})
    if guess := _typed(name, values, has_types):
        return guess
    return Guess({"type": "string"}, _null_words_doubt(name, values, has_types) or _signs_doubt(values))


def _null_words_doubt(name: str, values: Values, has_types: bool) -> str | None:
    """The note for a column that would have a type, but for words such as N/A."""
    is_word = values.text.str.to_lowercase().is_in(NULL_WORDS)
    if not is_word.any() or is_word.all():
        return None
    guess = _typed(name, values.where(~is_word), has_types)
    if guess is None or guess.settings["type"] == "string":
        return None
    words = " and ".join(f"'{word}'" for word in values.text.filter(is_word).sort())
    return f"is a string, but would be {guess.settings['type']} with {words} in content.null_values."


def _signs_doubt(values: Values) -> str | None:
    """The note for a column of numbers with signs such as $ or %."""
    if values.all_match("[0-9]") and values.all_match(NUMBER) and values.all_match('[$£€¥₹₩%"]'):
        return "is a string, but could be a number with the signs around it in `strip`."
    return None


def _typed(name: str, values: Values, has_types: bool) -> Guess | None:
    if values.all_match(r"^[\[{]") and (values.native.all() or not has_types) and values.fit(type="json"):
        advice = " `path` takes one value out of it." if has_types else ""
        return Guess({"type": "json"}, f"is kept whole, as json.{advice}")
    if values.all_match("^(?i:true|false|yes|no)$") and not values.all_match("^NO$"):
        return Guess({"type": "bool"})
    if values.all_match(_NUMBER) and (guess := _numeric(name, values, has_types)):
        return guess
    if values.all_match("^[0-9A-Za-z].{4,40}$") and values.all_match("[0-9]") and not values.any_match("^[0-9]+$"):
        return _date_or_timestamp(values)
    return None


def _numeric(name: str, values: Values, has_types: bool) -> Guess | None:
    has_leading_zeros = values.any_match("^-?0[0-9]")
    if has_leading_zeros and values.all_match("^[0-9]+$"):
        return Guess({"type": "string"})
    if values.all_match("^-?[0-9]+$"):
        is_text = not values.native.all() and (has_types or values.any_match("^-?0[0-9]|[0-9]{16}"))
        is_code = _CODE_NAMES.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())
        if is_text or is_code or not values.fit(type="int"):
            return Guess({"type": "string"})
        return Guess({"type": "int"})
    return None if has_leading_zeros else _fractional(values)


def _fractional(values: Values) -> Guess | None:
    marks = [mark for mark in ".," if values.fit(type="float", decimal_mark=mark)]
    if len(marks) == 2 and not values.fit(type="float"):
        return TWO_READINGS
    if not marks:
        return None
    mark = marks[0]
    needs_mark = mark == "," or values.any_match(",") or values.semicolons
    mark_setting = {"decimal_mark": mark} if needs_mark else {}
    written = values.text.zip_with(~values.native, values.text.str.replace(".", mark, literal=True))
    places = int(written.str.extract(f"[{mark}]([0-9]*)$").str.len_bytes().fill_null(0).sort()[-1])
    # A float keeps 17 digits; more than that were not written from one.
    exact = places <= _MOST_DECIMAL_PLACES or values.any_match("[1-9](?:[.,]?[0-9]){17}")
    if exact and not values.any_match("[eE]"):
        return _decimal(values, places, mark_setting)
    return Guess({"type": "float", **mark_setting})


def _decimal(values: Values, places: int, mark_setting: dict[str, str]) -> Guess:
    """A decimal of the usual precision, or else of the widest; a string if neither holds the values."""
    for precision in (_USUAL_PRECISION, MAX_PRECISION):
        settings = {"type": f"decimal({precision},{max(places, 2)})", **mark_setting}
        if places <= precision and values.fit(**settings):
            return Guess(settings)
    return Guess({"type": "string"})


def _date_or_timestamp(values: Values) -> Guess | None:
    kind = "timestamp" if values.any_match("[0-9]:[0-9]") else "date"
    doubt = _timezone_doubt(values) if kind == "timestamp" else None
    written = values.where(~values.native)
    fits_without_format = values.fit(type=kind)
    formats: list[str] = []
    for choices, texts in format_groups(written.text):
        alike = replace(written, text=texts, native=pl.repeat(False, len(texts), eager=True))
        fitting = [date_format for date_format in choices if alike.fit(type=kind, format=date_format)]
        if _have_two_readings(fitting):
            return _ambiguous_dates(kind, fitting)
        if fitting:
            formats += fitting
        elif _order_differs_by_file(alike, kind, choices):
            formats += choices
            doubt = "is day-first in some files and month-first in others, so 01/02 is a bad value."
        elif not fits_without_format:
            return None
        elif len(choices) > 1:
            return Guess({"type": "string"}, "is a string, since some of its dates are day-first and some month-first.")
        else:
            return Guess({"type": kind}, doubt)
    if setting := _format_setting(values, kind, list(dict.fromkeys(formats))):
        return Guess({"type": kind, "format": setting}, doubt)
    return Guess({"type": kind}, doubt) if fits_without_format else None


def _timezone_doubt(values: Values) -> str | None:
    if values.all_match("(?i:z|utc|gmt|:[0-9.]+ ?[+-][0-9:]+)$"):
        return None
    return "has times without an offset, which are read as UTC. Set `timezone` if they are local."


def _have_two_readings(fitting: list[str]) -> bool:
    """Whether dates fit several formats, or one with a two-digit year."""
    return len(fitting) > 1 or any("%y" in date_format for date_format in fitting)


def _ambiguous_dates(kind: str, fitting: list[str]) -> Guess:
    named = " or ".join(f'"{date_format}"' for date_format in fitting)
    advice = f"Set `type: {kind}` and `format`, such as {named}."
    return Guess({"type": "string"}, f"is a string, since its dates have two readings. {advice}")


def _order_differs_by_file(values: Values, kind: str, choices: list[str]) -> bool:
    """Whether dates that no one format reads come from several files, and the formats read them together."""
    return values.several_files and bool(choices) and values.fit(type=kind, format=choices)


def _format_setting(values: Values, kind: str, formats: list[str]) -> str | list[str] | None:
    """The field's `format`, if it needs one and these formats read all its values."""
    # Even if each of these dates has one reading, those of the next file may not.
    has_day_and_month = values.where(~values.native).any_match(DAY_AND_MONTH)
    is_iso = all(date_format.startswith("%Y-") for date_format in formats)
    needs_format = has_day_and_month or (len(formats) > 1 and not is_iso)
    if not needs_format or not values.fit(type=kind, format=formats):
        return None
    return formats if len(formats) > 1 else formats[0]
