"""What the converters of all types share.

Each type has a quick expression, which reads the usual formats and leaves null where it is not certain, and a
thorough function for the rest. Where both give a value, it is the same one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import polars as pl
import polars.selectors as cs

TEXT = pl.col("text")
_FULL_WIDTH = {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}
_TYPOGRAPHY = {
    **dict.fromkeys("\u00a0\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u2212\u2010\u2011\u2013", "-"),
    "’": "'",
}


@dataclass(frozen=True)
class ValueFormat:
    """What is known about how a field's values are written."""

    type: str
    formats: tuple[str, ...] = ()
    timezone: str | None = None
    decimal_mark: Literal[".", ","] | None = None
    semicolons: bool = False
    # The column is long enough to earn back the import of NumPy.
    is_long: bool = False


@dataclass(frozen=True)
class Converter:
    # From the text and a sample of it. The sample may change what is quick, never what is read.
    quick: Callable[[pl.Expr, str, ValueFormat], pl.Expr]
    # From trimmed text without nulls, to the columns `value`, `code` and, if it tells them apart, `convention`.
    # After a slash, a code may say which of several messages it gets.
    thorough: Callable[[pl.Series, ValueFormat], pl.DataFrame]
    message: Callable[[str, ValueFormat], str]
    # The decimal mark that `quick` takes from a sample, if the field leaves that open.
    assumed_mark: Callable[[str, ValueFormat], str | None] = lambda sample, value_format: None


def in_ascii(text: pl.Expr) -> pl.Expr:
    """The text with full-width and typographic characters in ASCII. Not NFKC, which would turn 10² into 102."""
    return text.str.replace_many(_FULL_WIDTH | _TYPOGRAPHY)


def first_code(*checks: tuple[pl.Expr, str]) -> pl.Expr:
    return pl.coalesce(pl.when(failed).then(pl.lit(code)) for failed, code in checks).alias("code")


def only_valid(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.select(
        pl.when(pl.col("code").is_null()).then("value").alias("value"), "code", cs.matches("^convention$")
    )
