"""The cells of an .xlsx or .xlsm workbook."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from flow_defs.formats.workbook.cells import Grid, chosen_sheets, not_a_workbook
from flow_defs.formats.workbook.prescan import check_size, prescan_sheet


def xlsx_grids(path: Path, chosen: str | None) -> Iterator[Grid]:
    with _opened(path) as workbook:
        sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        for name in chosen_sheets({sheet.name: sheet.visible == SheetVisibleEnum.Visible for sheet in sheets}, chosen):
            yield _grid(workbook, path, name)


@contextmanager
def _opened(path: Path) -> Iterator[CalamineWorkbook]:
    check_size(path)
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            yield workbook
    except CalamineError:
        raise not_a_workbook() from None
    except BaseException as error:
        # The library's panics have no class that can be imported.
        if type(error).__name__ == "PanicException":
            raise not_a_workbook() from None
        raise


def _grid(workbook: CalamineWorkbook, path: Path, name: str) -> Grid:
    corrected = prescan_sheet(path, name)
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    width = max([len(rows[0]) if rows else 0, *(column + 1 for _, column in corrected)])
    rows += [[] for _ in range(len(rows), max((row + 1 for row, _ in corrected), default=0))]
    for cells in rows:
        cells += [""] * (width - len(cells))
    for (row, column), cell in corrected.items():
        rows[row][column] = cell
    return Grid(name, rows, [(top, bottom, left) for (top, left), (bottom, _) in sheet.merged_cell_ranges])
