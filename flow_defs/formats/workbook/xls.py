"""The cells of an .xls workbook. Calamine reads those too, but only xlrd tells a time's format from a date's."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import time
from pathlib import Path
from typing import Any

import xlrd
from python_calamine import CellError, CellErrorType

from flow_defs.formats.workbook.cells import Grid, as_duration, chosen_sheets, not_a_workbook, shows_only_time


def xls_grids(path: Path, chosen: str | None) -> Iterator[Grid]:
    content = path.read_bytes()
    with _faults():
        book = xlrd.open_workbook(file_contents=content, formatting_info=True, logfile=io.StringIO())
    for name in chosen_sheets({sheet.name: not sheet.visibility for sheet in book.sheets()}, chosen):
        sheet = book.sheet_by_name(name)
        with _faults():
            rows = [[_value(book, cell) for cell in row] for row in sheet.get_rows()]
        yield Grid(name, rows, [(top, end - 1, left) for top, end, left, _ in sheet.merged_cells])


@contextmanager
def _faults() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception:
        # On damaged bytes the library raises whatever its parsing runs into.
        raise not_a_workbook() from None


def _value(book: Any, cell: Any) -> Any:
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return bool(cell.value)
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return CellError(CellErrorType.Other, xlrd.error_text_from_code.get(cell.value, "#ERROR!"))
    if cell.ctype != xlrd.XL_CELL_DATE:
        return cell.value
    number_format = book.format_map[book.xf_list[cell.xf_index].format_key].format_str or ""
    if shows_only_time(number_format):
        duration = as_duration(cell.value, "[h" in number_format.lower())
        if duration is not None:
            return duration
    if cell.value < 0:
        return cell.value
    try:
        timestamp = xlrd.xldate_as_datetime(cell.value, book.datemode)
    except OverflowError:
        return cell.value
    if 0 <= cell.value < 1:
        return timestamp.time()
    return timestamp.date() if timestamp.time() == time() else timestamp
