"""A sheet's cells, and their text."""

import json
import re
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from python_calamine import CellError

from flow_defs.formats.columns import fold
from flow_defs.problems import suggest
from flow_defs.records.batch import FileFault

# Past this a cell no longer holds every whole number, so the digits that were typed are gone.
_LARGEST_EXACT = 2**53
# A cell that shows only a time, and holds more days than this, holds a date of our own era.
_LONGEST_DURATION_DAYS = 10_000
_NOT_A_PLACEHOLDER = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|am/pm|a/p')


class Grid(NamedTuple):
    name: str
    rows: list[list[Any]]
    # The top row, bottom row and left column of each merged range, from 0.
    merged: list[tuple[int, int, int]]


class Uncomputed:
    """A formula saved without its result, as libraries write them."""


def not_a_workbook() -> FileFault:
    return FileFault(
        "the file is damaged, has a password or is not an Excel workbook. Save it again, or set serialization.format."
    )


def chosen_sheets(is_visible: Mapping[str, bool], chosen: str | None) -> list[str]:
    """The sheets that may hold the table."""
    names = list(is_visible)
    if chosen is None:
        return [name for name in names if is_visible[name]]
    if found := [name for name in names if name == chosen] or [name for name in names if fold(name) == fold(chosen)]:
        return found
    raise FileFault(f"the workbook has no sheet '{chosen}'. Check serialization.sheet. {suggest(chosen, names)}")


def shows_only_time(number_format: str) -> bool:
    placeholders = set(_NOT_A_PLACEHOLDER.sub("", number_format.lower()))
    return bool(placeholders & set("hs")) and not placeholders & set("dye")


def as_duration(days: float, counts_hours: bool = False) -> timedelta | None:
    """The duration in a cell that shows only a time. None if it holds a time of day, or a whole timestamp."""
    is_duration = counts_hours or not (0 <= days < 1 or days >= _LONGEST_DURATION_DAYS)
    return timedelta(milliseconds=round(days * 86_400_000)) if is_duration and abs(days) < 1e8 else None


def is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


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
        minutes, millis = divmod(round(abs(cell).total_seconds() * 1000), 60_000)
        seconds = f"{millis // 1000:02}" + f".{millis % 1000:03}".rstrip("0").rstrip(".")
        sign = "-" if cell < timedelta() else ""
        return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds}"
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
