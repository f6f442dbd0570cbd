"""A workbook's sheets, as rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flow_defs.formats.workbook.cells import Grid, cell_text, is_blank
from flow_defs.formats.workbook.xlsx import xlsx_grids

# A row's number, from 1, and its cells.
Row = tuple[int, list[Any]]
_XLS_SIGNATURE = bytes.fromhex("d0cf11e0")


def read_sheets(path: Path, chosen: str | None) -> Iterator[tuple[str, list[Row]]]:
    """The name of each sheet that may hold the table, and its rows that are not blank."""
    with path.open("rb") as file:
        is_xls = file.read(len(_XLS_SIGNATURE)) == _XLS_SIGNATURE
    if is_xls:
        from flow_defs.formats.workbook.xls import xls_grids

        grids = xls_grids(path, chosen)
    else:
        grids = xlsx_grids(path, chosen)
    for grid in grids:
        yield grid.name, _rows(grid)


def texts_of(cells: list[Any]) -> list[str]:
    return [cell_text(cell) for cell in cells]


def line_of(cells: list[Any]) -> str:
    """A row as a line of text, for control patterns and the copy of skipped lines."""
    return ",".join(texts_of(cells)).strip(",")


def _rows(grid: Grid) -> list[Row]:
    rows = {row: cells for row, cells in enumerate(grid.rows) if not all(map(is_blank, cells))}
    # A cell merged down over several rows belongs to each of them.
    for top, bottom, left in grid.merged:
        if top in rows and left < len(rows[top]):
            for cells in grid.rows[top + 1 : bottom + 1]:
                cells[left] = rows[top][left]
    return [(row + 1, cells) for row, cells in rows.items()]
