"""Finds the table in a workbook, and cuts it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from flow_defs.formats.columns import Binding, fold, is_nameless
from flow_defs.formats.cutting import damaged_frame
from flow_defs.formats.header import REPEATED_HEADER, HeaderSearch, bind_by_position, check_above, check_replaced
from flow_defs.formats.limits import HEADER_SEARCH_LINES
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.workbook.cells import Uncomputed, cell_flaw, cell_json, cell_text
from flow_defs.formats.workbook.survey import check_size, not_a_workbook, survey
from flow_defs.records.batch import FAULT_SCHEMA, PLACE_SCHEMA, FileFault, TextBatch
from flow_defs.spec.problems import some, suggest

# A row's number, from 1, and its cells.
Row = tuple[int, list[Any]]
_BYTES_PER_CELL = 40


@dataclass
class SheetChunk:
    part: int
    layout: "SheetLayout"
    rows: list[Row] = field(default_factory=list)

    @property
    def records(self) -> int:
        return len(self.rows)

    @property
    def size(self) -> int:
        return self.records * len(self.layout.binding.names) * _BYTES_PER_CELL


@dataclass(frozen=True)
class SheetLayout:
    binding: Binding

    def parse(self, chunks: Sequence[SheetChunk], options: ReadOptions) -> TextBatch:
        rows, places, damaged = [], [], []
        for chunk in chunks:
            for line, cells in chunk.rows:
                if self.is_header(cells):
                    damaged.append((chunk.part, line, *REPEATED_HEADER, self._original(cells)))
                else:
                    rows.append(cells)
                    places.append((chunk.part, line))
        values, native, unreadable = {}, {}, []
        for name, position in self.binding.positions:
            kind = options.fields[name].type
            column = [cells[position] for cells in rows]
            text = [cell_text(cell, every_digit=kind == "float") for cell in column]
            typed = [not isinstance(cell, str) for cell in column]
            for row in (row for row, flag in enumerate(typed) if flag):
                flaw = cell_flaw(column[row], kind)
                if flaw and not (text[row] and text[row] in options.runtime.content.null_values):
                    unreadable.append((row, name, *flaw))
                elif kind == "json" and not flaw:
                    text[row] = cell_json(column[row])
            values[name] = pl.Series(text, dtype=pl.String)
            if any(typed):
                native[name] = pl.Series(typed)
        return TextBatch(
            values=pl.DataFrame(values),
            places=pl.DataFrame(places, PLACE_SCHEMA, orient="row"),
            originals=lambda chosen: pl.Series([self._original(rows[row]) for row in chosen], dtype=pl.String),
            damaged=damaged_frame(damaged),
            native=native,
            unreadable=pl.DataFrame(unreadable, FAULT_SCHEMA, orient="row"),
            extra_columns={chunk.part: self.binding.extra for chunk in chunks if self.binding.extra},
            reading=json.dumps({"format": "xlsx"}),
        )

    def is_header(self, cells: list[Any]) -> bool:
        names = self.binding.names
        return len(self.binding.positions) > 1 and all(cells[at] == names[at] for _, at in self.binding.positions)

    def _original(self, cells: list[Any]) -> str:
        pairs = [
            (name, cell)
            for name, cell in zip(self.binding.names, cells, strict=True)
            if cell != "" or not is_nameless(name)
        ]
        return "{" + ",".join(f"{json.dumps(name, ensure_ascii=False)}:{cell_json(cell)}" for name, cell in pairs) + "}"


@contextmanager
def opened(path: Path) -> Iterator[CalamineWorkbook]:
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


def sheet_names(workbook: CalamineWorkbook, chosen: str | None) -> list[str]:
    """The sheets that may hold the table."""
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if chosen is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    names = [sheet.name for sheet in sheets]
    if found := [name for name in names if name == chosen] or [name for name in names if fold(name) == fold(chosen)]:
        return found
    raise FileFault(f"the workbook has no sheet '{chosen}'. Check serialization.sheet. {suggest(chosen, names)}")


def sheet_rows(workbook: CalamineWorkbook, path: Path, name: str) -> list[Row]:
    """The rows that are not blank."""
    uncomputed = survey(path, name)
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    grid: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    width = max([len(grid[0]) if grid else 0, *(column + 1 for _, column in uncomputed)])
    grid += [[] for _ in range(len(grid), max((row + 1 for row, _ in uncomputed), default=0))]
    for cells in grid:
        cells += [""] * (width - len(cells))
    for row, column in uncomputed:
        grid[row][column] = Uncomputed()
    rows = {row: cells for row, cells in enumerate(grid) if not all(map(_is_blank, cells))}
    # A cell merged down over several rows belongs to each of them.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        if top in rows and left < width:
            for row in range(top + 1, min(bottom + 1, len(grid))):
                grid[row][left] = grid[top][left]
    return [(row + 1, cells) for row, cells in rows.items()]


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def read_workbook(path: Path, part: int, options: ReadOptions) -> Iterator[SheetChunk]:
    with opened(path) as workbook:
        layout, rows = _find_table(workbook, path, options)
    most_records, most_bytes = options.runtime.chunking.limits
    step = max(1, min(most_records, most_bytes // (len(layout.binding.names) * _BYTES_PER_CELL)))
    for start in range(0, len(rows), step):
        yield SheetChunk(part, layout, rows[start : start + step])


def _find_table(workbook: CalamineWorkbook, path: Path, options: ReadOptions) -> tuple[SheetLayout, list[Row]]:
    csv = options.runtime.csv
    search = HeaderSearch(options.matcher)
    by_name = csv.header and not csv.header_override
    tables: dict[str, tuple[list[Row], int]] = {}
    for name in sheet_names(workbook, options.runtime.serialization.sheet):
        rows = [row for row in sheet_rows(workbook, path, name) if row[0] > csv.skip_rows]
        heads = enumerate(islice(rows, HEADER_SEARCH_LINES))
        top = next((at for at, (_, cells) in heads if not by_name or search.score(_texts(cells))), None)
        if top is not None:
            tables[name] = rows, top
    if len(tables) > 1:
        raise FileFault(f"the sheets {some(list(tables))} could each hold the records. Set serialization.sheet.")
    if not tables and csv.header:
        raise search.failure("Check serialization.sheet; for a sheet without a header, set csv.header to false.")
    rows, top = next(iter(tables.values()), ([], 0))
    last = rows[-1][0] - csv.skip_footer if rows else 0
    data = [row for row in rows[top + csv.header :] if row[0] <= last]
    if by_name:
        binding = options.matcher.bind(_texts(rows[top][1]))
        check_above([_texts(cells) for _, cells in rows[:top][-3:]], binding, options.matcher, rows[top][0])
    else:
        binding = bind_by_position(csv.header_override, options.matcher)
        _fit(data, rows[:1] if csv.header else [], len(binding.names))
        if csv.header:
            check_replaced(_texts(rows[0][1]), binding, options.matcher)
    layout = SheetLayout(_with_filled_columns(binding, data, options))
    # A header merged down over two rows appears in both.
    return layout, data[1:] if by_name and data and layout.is_header(data[0][1]) else data


def _texts(cells: list[Any]) -> list[str]:
    return [cell_text(cell) for cell in cells]


def _fit(data: list[Row], header: list[Row], width: int) -> None:
    """Names by position start at column A."""
    for line, cells in header + data:
        if not all(map(_is_blank, cells[width:])):
            raise FileFault(
                f"row {line} has cells past the {width} columns that are named. "
                "Check csv.skip_rows and csv.header_override, which starts at column A."
            )
        cells[:] = cells[:width] + [""] * (width - len(cells))


def _with_filled_columns(binding: Binding, data: list[Row], options: ReadOptions) -> Binding:
    """A column without a name is only an extra one if it holds something."""
    filled = [binding.names[at] for at in binding.nameless if not all(_is_blank(cells[at]) for _, cells in data)]
    options.matcher.check_extra(filled)
    return replace(binding, extra=(*binding.extra, *filled))
