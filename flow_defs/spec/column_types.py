"""The types of fields and columns. A type is its canonical spelling, such as `int` or `decimal(12,2)`."""

import re
from typing import Annotated

from pydantic import AfterValidator, WithJsonSchema

from flow_defs.problems import suggest

PLAIN_TYPES = ("string", "int", "float", "bool", "date", "timestamp", "json")
MAX_PRECISION = 38
_DECIMAL = r"decimal\(\s*(\d+)\s*,\s*(\d+)\s*\)"


def kind_of(column_type: str) -> str:
    """`decimal` for any decimal; otherwise the type itself."""
    return column_type.partition("(")[0]


def decimal_digits(column_type: str) -> tuple[int, int]:
    """Precision and scale."""
    precision, scale = column_type.removeprefix("decimal(").removesuffix(")").split(",")
    return int(precision), int(scale)


def _canonical(text: str) -> str:
    spelling = text.strip().lower()
    if spelling in PLAIN_TYPES:
        return spelling
    if match := re.fullmatch(_DECIMAL, spelling):
        precision, scale = map(int, match.groups())
        if not 1 <= precision <= MAX_PRECISION or scale > precision:
            raise ValueError(f"a decimal has 1 to {MAX_PRECISION} digits, and no more than that after the point")
        return f"decimal({precision},{scale})"
    if spelling.startswith("decimal"):
        raise ValueError('write a decimal with its digits, and in quotes inside {...}: "decimal(12,2)"')
    raise ValueError(f"unknown type '{text}'. {suggest(spelling, [*PLAIN_TYPES, 'decimal(p,s)'])}")


ColumnType = Annotated[
    str,
    AfterValidator(_canonical),
    WithJsonSchema({"anyOf": [{"enum": list(PLAIN_TYPES)}, {"type": "string", "pattern": f"^{_DECIMAL}$"}]}),
]
