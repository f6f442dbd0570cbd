"""True and false."""

import polars as pl

from flow_defs.transform.conversion.outcome import TEXT, Converter, ValueFormat, first_code, in_ascii

_PAIRS = [("true", "false"), ("t", "f"), ("yes", "no"), ("y", "n"), ("on", "off"), ("1", "0"), ("1.0", "0.0")]
_MEANINGS = {word: word == pair[0] for pair in _PAIRS for word in pair}
_PAIR_BY_WORD = {
    case(word): (case(true), case(false))
    for true, false in _PAIRS
    for word in (true, false)
    for case in (str.lower, str.upper, str.title)
}


def _quick(text: pl.Expr, sample: str, value_format: ValueFormat) -> pl.Expr:
    true, false = _PAIR_BY_WORD.get(sample, _PAIRS[0])
    return pl.when(text == true).then(True).when(text == false).then(False)


def _thorough(texts: pl.Series, value_format: ValueFormat) -> pl.DataFrame:
    word = in_ascii(TEXT).str.to_lowercase()
    frame = texts.to_frame("text").select(value=word.replace_strict(_MEANINGS, default=None, return_dtype=pl.Boolean))
    return frame.with_columns(first_code((pl.col("value").is_null(), "invalid_bool")))


def _message(code: str, value_format: ValueFormat) -> str:
    return (
        "this is not true/false, yes/no, on/off, t/f, y/n or 1/0. If it means no value, list it in content.null_values."
    )


BOOLEANS = Converter(_quick, _thorough, _message)
