"""Whole numbers, decimals and floats. Nothing is ever rounded to fit."""

import re
from decimal import Decimal

import polars as pl

from flow_defs.records.dtypes import polars_type
from flow_defs.spec.column_types import decimal_digits, kind_of
from flow_defs.transform.conversion.outcome import TEXT, Converter, ValueFormat, first_code, in_ascii, only_valid

_EXPONENT = "(?:[eE][+-]?[0-9]+)?"
# The dot could as well group thousands.
_GROUP_OR_FRACTION = r"^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}$"
_NOT_FINITE = r"^(?i:[+-]?(?:nan|inf|infinity))$"
# One number with something else before or after it: $5, 5%, ="007".
_NUMBER = "[0-9](?:[0-9., ']*[0-9])?"
_OTHER = r"[^0-9]*[^0-9.,+() '-][^0-9]*"
_WRAPPED = f"^(?:{_OTHER}{_NUMBER}[^0-9]*|[^0-9]*{_NUMBER}{_OTHER})$"
GROUPED_SAMPLE = re.compile(r"-?[0-9]{1,3}(?:([,.])[0-9]{3})+(?!\1)[,.][0-9]+")
_INT_DIGITS = 19
_LARGEST_EXACT_FLOAT = 2.0**53


def _is_plain_int(sample: str, value_format: ValueFormat) -> bool:
    return value_format.type == "int" and "." not in sample and "," not in sample


def _assumed_mark(sample: str, value_format: ValueFormat) -> str | None:
    if value_format.decimal_mark or _is_plain_int(sample, value_format):
        return None
    return "," if sample.rfind(",") > sample.rfind(".") else "."


def _quick(text: pl.Expr, sample: str, value_format: ValueFormat) -> pl.Expr:
    if _is_plain_int(sample, value_format):
        return text.cast(pl.Int64, strict=False)
    comma = "," in (value_format.decimal_mark, _assumed_mark(sample, value_format))
    if value_format.type == "float":
        whole, fraction = "[0-9]{1,15}", "[0-9]{1,30}"
    else:
        scale = 0 if value_format.type == "int" else decimal_digits(value_format.type)[1]
        whole, fraction = "[0-9]{1,38}", f"[0-9]{{1,{scale}}}0{{0,9}}" if scale else "0{1,9}"
    mark, group = (",", ".") if comma else (".", ",")
    pattern, dotted = f"{whole}(?:[{mark}]{fraction})?", text
    if group in sample:
        # Without a fraction, only the field's `decimal_mark` tells that 1,250 is a whole number.
        grouped = f"[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}}){{1,4}}(?:[{mark}]{fraction})"
        pattern += f"|{grouped}?" if value_format.decimal_mark else f"|{grouped}"
        dotted = text.str.replace_all(group, "", literal=True)
    sure = text.str.contains(f"^-?(?:{pattern})$")
    dotted = dotted.str.replace(",", ".", literal=True) if comma else dotted
    if value_format.decimal_mark is None and (comma or value_format.semicolons):
        sure &= ~dotted.str.contains(_GROUP_OR_FRACTION)
    if value_format.type == "int":
        dotted = dotted.str.split_exact(".", 0).struct[0]
    return pl.when(sure).then(dotted.cast(polars_type(value_format.type), strict=False))


def _written_with(mark: str, group: str) -> str:
    groupings = [rf"[1-9][0-9]{{0,2}}(?:[{separator}][0-9]{{3}})+" for separator in (group, " ", "'")]
    if group == ",":
        groupings.append("[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # Lakhs and crores.
    fraction = f"(?:[{mark}][0-9]*)?"
    return f"^[+-]?(?:(?:[0-9]+{fraction}|[{mark}][0-9]+){_EXPONENT}|(?:{'|'.join(groupings)}){fraction})$"


def _thorough(texts: pl.Series, value_format: ValueFormat) -> pl.DataFrame:
    frame = _with_dot(texts.to_frame("text"), value_format)
    numbers = _floats(frame) if value_format.type == "float" else _exact(frame, value_format.type)
    return only_valid(numbers.with_columns(frame["convention"]))


def _with_dot(frame: pl.DataFrame, value_format: ValueFormat) -> pl.DataFrame:
    """Adds `plain`: the number without grouping and with a dot, or null and a `code`."""
    frame = frame.select(in_ascii(TEXT))
    # Ledgers put a negative number in brackets, and mainframes put the sign last.
    if frame["text"].str.contains(r"[)+-]$").any():
        frame = frame.select(
            TEXT.str.replace(r"^\(([0-9.,][^()]*)\)$", "-$1").str.replace(r"^([0-9.,].*)([+-])$", "$2$1")
        )
    dot, comma = pl.col("dot"), pl.col("comma")
    frame = frame.with_columns(
        dot=TEXT.str.contains(_written_with(".", ",")) & (value_format.decimal_mark != ","),
        comma=TEXT.str.contains(_written_with(",", ".")) & (value_format.decimal_mark != "."),
    )
    in_doubt = dot & comma & TEXT.str.contains("[,.]" if value_format.semicolons else ",")
    by_dot = TEXT.str.replace_many({",": "", " ": "", "'": ""})
    by_comma = TEXT.str.replace_many({".": "", " ": "", "'": "", ",": "."})
    is_invalid = ~dot & ~comma
    has_other_mark = TEXT.str.contains(_written_with(".", ",")) | TEXT.str.contains(_written_with(",", "."))
    # 1.250 counts as a fraction, which is how it is read; 1,250 is never read without a `decimal_mark`.
    shows_dot = dot & pl.when(comma).then(TEXT.str.contains(".", literal=True)).otherwise(True)
    shown = pl.when(shows_dot).then(pl.lit(".")).when(comma & ~dot).then(pl.lit(","))
    return frame.select(
        "text",
        first_code(
            (is_invalid & has_other_mark, "invalid_number/mark") if value_format.decimal_mark else (pl.lit(False), ""),
            (is_invalid & TEXT.str.contains("^(?:[^0-9]*|#DIV/0!)$"), "invalid_number/word"),
            (is_invalid & TEXT.str.contains(_WRAPPED), "invalid_number/wrapped"),
            (is_invalid, "invalid_number"),
            (in_doubt, "ambiguous_number"),
        ),
        convention=pl.when(TEXT.str.contains("[0-9]") & (value_format.decimal_mark is None)).then(shown),
        plain=pl.when(dot).then(by_dot).when(comma).then(by_comma),
    )


def _floats(frame: pl.DataFrame) -> pl.DataFrame:
    plain, value = pl.col("plain"), pl.col("value")
    named = TEXT.str.contains(_NOT_FINITE)
    frame = frame.with_columns(
        value=pl.when(named).then(TEXT).otherwise(plain).cast(pl.Float64, strict=False),
        code=pl.when(~named).then("code"),
    )
    # A fraction is read as the nearest float, but a long whole number is often an id, and must keep its digits.
    long = frame.filter(
        (value.abs() >= _LARGEST_EXACT_FLOAT) & value.is_finite() & plain.str.contains(r"^[^.eE]+\.?0*$")
    )
    changed = [
        text for text, near in long.select(plain, value).iter_rows() if Decimal(text) not in (near, Decimal(repr(near)))
    ]
    lost = value.is_infinite() | ((value == 0) & plain.str.contains("^[^eE]*[1-9]"))
    checks = first_code(
        (lost & ~named, "out_of_range"), (plain.is_in(pl.Series(changed, dtype=pl.String).implode()), "inexact")
    )
    return frame.with_columns(pl.coalesce("code", checks))


def _exact(frame: pl.DataFrame, column_type: str) -> pl.DataFrame:
    """Reads whole numbers and decimals. It works on the digits as text, since every cast rounds."""
    precision, scale = (_INT_DIGITS, 0) if column_type == "int" else decimal_digits(column_type)
    parts = pl.col("plain").str.extract_groups(
        r"^(?P<sign>[+-]?)(?P<whole>[0-9]*)(?:\.(?P<fraction>[0-9]*))?(?:[eE](?P<exponent>[+-]?[0-9]+))?$"
    )
    fraction, digits, zeros = pl.col("fraction").fill_null(""), pl.col("digits"), pl.col("zeros")
    exponent = pl.col("exponent").cast(pl.Float64).fill_null(0).clip(-1e9, 1e9).cast(pl.Int64)
    padded = (pl.col("whole") + fraction).str.strip_chars_start("0")
    length = digits.str.len_bytes().cast(pl.Int64)
    frame = (
        frame.select("code", parts.struct.unnest())
        .with_columns(digits=padded.str.strip_chars_end("0"), padded=padded.str.len_bytes())
        .with_columns(
            # The number, in units of its type's last place, is `digits` followed by this many zeros.
            zeros=pl.when(length == 0)
            .then(0)
            .otherwise(exponent + scale + pl.col("padded") - length - fraction.str.len_bytes())
        )
    )
    checks = first_code((zeros < 0, "inexact"), (length + zeros > precision, "out_of_range"))
    units = digits.str.pad_end((length + zeros).clip(0, precision), "0").str.zfill(scale + 1)
    written = pl.col("sign") + (units.str.head(-scale) + "." + units.str.tail(scale) if scale else units)
    frame = frame.select(pl.coalesce("code", checks), value=written.cast(polars_type(column_type), strict=False))
    return frame.with_columns(pl.coalesce("code", first_code((pl.col("value").is_null(), "out_of_range"))))


def _message(code: str, value_format: ValueFormat) -> str:
    kind = kind_of(value_format.type)
    if code == "ambiguous_number":
        return 'the mark could start a fraction or group thousands. Set `decimal_mark` on the field to "." or ",".'
    if code == "out_of_range":
        return f"the number does not fit {value_format.type}. Give the field a wider `type`."
    if code == "inexact" and kind == "float":
        return "a float cannot hold all the digits of this whole number. Give the field the `type` int or decimal."
    if code == "inexact":
        places = "a fraction" if kind == "int" else "more decimal places"
        return f"the number has {places}, which {value_format.type} would lose. Give the field a `type` that holds it."
    if code == "invalid_number/mark":
        return f"this is not a number written with the field's `decimal_mark`, '{value_format.decimal_mark}'."
    if code == "invalid_number/wrapped":
        return "this number has other characters around it. If they can go, list them in the field's `strip`."
    if code == "invalid_number/word":
        return "this is not a number. If it means no value, list it in content.null_values."
    return "this is not a number."


NUMBERS = Converter(_quick, _thorough, _message, _assumed_mark)
