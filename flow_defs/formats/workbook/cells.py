"""A sheet's cells as text."""

import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from python_calamine import CellError

# Past this a cell no longer holds every whole number, so the digits that were typed are gone.
_LARGEST_EXACT = 2**53


class Uncomputed:
    """A formula saved without its result, as libraries write them."""


def cell_text(cell: Any, every_digit: bool = False) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < _LARGEST_EXACT:
            return str(int(cell))
        # A spreadsheet works to 15 digits: what it shows as 0.3 may be stored as 0.30000000000000004.
        return repr(cell) if every_digit or cell.is_integer() else _without_exponent(f"{cell:.15g}")
    if isinstance(cell, datetime | date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(cell).total_seconds(), 60)
        return f"{'-' * (cell < timedelta())}{minutes // 60:.0f}:{minutes % 60:02.0f}:{round(seconds, 3):02g}"
    if isinstance(cell, CellError):
        return cell.value
    return "" if isinstance(cell, Uncomputed) else str(cell)


def _without_exponent(number: str) -> str:
    return format(Decimal(number), "f") if "e" in number else number


def cell_json(cell: Any) -> str:
    text = cell_text(cell)
    return text if isinstance(cell, int | float) else json.dumps(text, ensure_ascii=False)


def cell_flaw(cell: Any, field_type: str) -> tuple[str, str] | None:
    """Why the cell's text must not be taken for its value."""
    if isinstance(cell, CellError):
        return "cell_error", "the cell holds a spreadsheet error. Correct it, or list it in content.null_values."
    if isinstance(cell, Uncomputed):
        return "cell_error", "the cell's formula was saved without its result. Open the workbook and save it again."
    if isinstance(cell, float) and abs(cell) >= _LARGEST_EXACT and field_type != "float":
        return "inexact", "the number is too long for a cell to hold exactly. Have the column sent as text."
    return None
