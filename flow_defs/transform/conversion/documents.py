"""Values of the type json: checked, and kept as written."""

import polars as pl

from flow_defs.formats.limits import MAX_NESTING
from flow_defs.formats.objects.syntax import flaw_in, levels_of, value_pattern
from flow_defs.transform.conversion.outcome import Converter, ValueFormat, only_valid

_QUICK_LEVELS = 3


def _quick(text: pl.Expr, sample: str, value_format: ValueFormat) -> pl.Expr:
    levels = () if flaw_in(sample) else levels_of(sample)[:_QUICK_LEVELS]
    return pl.when(text.str.contains(f"^{value_pattern(levels)}$")).then(text)


def _thorough(texts: pl.Series, value_format: ValueFormat) -> pl.DataFrame:
    codes = pl.Series([flaw_in(text) and "invalid_json" for text in texts.to_list()], dtype=pl.String)
    return only_valid(pl.DataFrame({"value": texts, "code": codes}))


def _message(code: str, value_format: ValueFormat) -> str:
    return f"this is not valid JSON of at most {MAX_NESTING} levels. For free text, give the field the `type` string."


DOCUMENTS = Converter(_quick, _thorough, _message)
