"""Finds the table in a workbook, and accounts for the rows around it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path

import polars as pl

from flow_defs.formats import looks
from flow_defs.formats.columns import Binding
from flow_defs.formats.footer import FooterLine, skip_footer
from flow_defs.formats.header import (
    HeaderSearch,
    bind_by_position,
    check_above,
    check_after_header,
    check_replaced,
    is_underline,
)
from flow_defs.formats.input_file import InputFile, match_control_line
from flow_defs.formats.limits import HEADER_SEARCH_LINES
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.row_form import Cells, Neighbours, RowForm
from flow_defs.formats.totals import LAST_ROWS, RowsAbove, is_footnote, is_totals_row
from flow_defs.formats.workbook.cells import is_blank
from flow_defs.formats.workbook.sheets import Row, line_of, read_sheets, texts_of
from flow_defs.problems import some
from flow_defs.records.batch import FileFault

_ROWS_AT_ONCE = 50_000


@dataclass(frozen=True)
class SheetTable:
    binding: Binding
    form: RowForm
    records: list[Row]
    totals_row: int | None = None


def find_table(path: Path, file: InputFile, options: ReadOptions) -> SheetTable:
    csv = options.runtime.csv
    search = HeaderSearch(options.matcher)
    sheets = dict(read_sheets(path, options.runtime.serialization.sheet))
    tops = {name: top for name, rows in sheets.items() if (top := _top(rows, search, options)) is not None}
    if len(tops) > 1:
        raise FileFault(f"the sheets {some(list(tops))} could each hold the records. Set serialization.sheet.")
    if not tops:
        rows = next(filter(None, sheets.values()), [])
        if csv.header and not _is_only_a_trailer(rows, options):
            raise search.failure("Check serialization.sheet; for a sheet without a header, set csv.header to false.")
        return _empty_table(rows, file, options)
    [(name, top)] = tops.items()
    rows = sheets.pop(name)
    above = _without_control_header(rows[:top], file, options)
    _skip(above, file)
    if csv.header and not csv.header_override:
        table = _by_name(rows[top], rows[top + 1 :], options)
        titles = ((line, texts_of(cells)) for line, cells in above if line > csv.skip_rows)
        check_above(titles, table.form, _sample(table.records), rows[top][0], search)
        _check_other_sheets(sheets, name, table, options)
    else:
        table = _by_position(rows[top:], options)
    if csv.header:
        table = _without_subheadings(table, rows[top][0], file, csv.skip_after_header)
    table = _without_footer(table, file, options)
    return _with_totals_row(_with_columns_checked(table, options), options)


def _top(rows: list[Row], search: HeaderSearch, options: ReadOptions) -> int | None:
    """The index of the header, or of the first record if there is none."""
    csv = options.runtime.csv
    by_name = csv.header and not csv.header_override
    first = bool(options.complete.header)
    below = ((at, cells) for at, (line, cells) in enumerate(rows) if line > csv.skip_rows and (at >= first or by_name))
    heads = islice(below, HEADER_SEARCH_LINES)
    return next((at for at, cells in heads if not by_name or search.score(texts_of(cells))), None)


def _is_only_a_trailer(rows: list[Row], options: ReadOptions) -> bool:
    if not options.complete.trailer or len(rows) != len(options.complete.patterns):
        return False
    return match_control_line("trailer", line_of(rows[-1][1]), options) is not None


def _empty_table(rows: list[Row], file: InputFile, options: ReadOptions) -> SheetTable:
    rows = _without_control_header(rows, file, options)
    if options.complete.trailer:
        file.check_control_line("trailer", line_of(rows[-1][1]) if rows else "", options)
    _skip(rows, file)
    binding = bind_by_position((), options.matcher)
    return SheetTable(binding, RowForm.of(binding, options), [])


def _without_control_header(rows: list[Row], file: InputFile, options: ReadOptions) -> list[Row]:
    if not options.complete.header:
        return rows
    file.check_control_line("header", line_of(rows[0][1]) if rows else "", options)
    _skip(rows[:1], file)
    return rows[1:]


def _skip(rows: list[Row], file: InputFile) -> None:
    for line, cells in rows:
        file.skip(line, line_of(cells))


def _sample(rows: list[Row]) -> Neighbours:
    return cache(lambda: [texts_of(cells) for _, cells in rows[:LAST_ROWS]])


def _by_name(header: Row, rows: list[Row], options: ReadOptions) -> SheetTable:
    binding = options.matcher.bind(texts_of(header[1]))
    return SheetTable(binding, RowForm.of(binding, options), rows)


def _by_position(rows: list[Row], options: ReadOptions) -> SheetTable:
    csv = options.runtime.csv
    binding = bind_by_position(csv.header_override, options.matcher)
    if not csv.header:
        return SheetTable(binding, RowForm.of(binding, options), rows)
    _fit(rows[:1], len(binding.names))
    header = texts_of(rows[0][1])
    check_replaced(header, binding, options)
    return SheetTable(binding, RowForm.of(binding, options, header), rows[1:])


def _check_other_sheets(sheets: dict[str, list[Row]], chosen: str, table: SheetTable, options: ReadOptions) -> None:
    """Fails the file if another sheet holds records too, under a renamed column or without a header."""
    form = table.form
    most = min(len(options.fields) // 2 + 1, max(len(options.fields) - 1, 1))
    for name, rows in sheets.items():
        sample = _sample(rows)()
        full = [cells for cells in sample if len(form.filled(cells)) == form.named > 1]
        is_renamed = any(len(options.matcher.find(cells)) >= most for cells in full)
        if is_renamed or (sample and _goes_on(sample, table)):
            raise FileFault(
                f"the sheet '{name}' seems to hold records too, but lacks the header of '{chosen}'. "
                "Set serialization.sheet to read just one of them."
            )


def _goes_on(rows: Sequence[Cells], table: SheetTable) -> bool:
    form = table.form
    first = form.filled(rows[0])
    has_columns = max(at for cells in rows for at in (0, *form.filled(cells))) == form.width - 1 > 0
    if not has_columns or any(map(looks.is_footer_label, first.values())) or form.fit(rows[0]).misfits:
        return False
    return form.is_like(rows[0], _sample(table.records))


def _without_subheadings(table: SheetTable, header_line: int, file: InputFile, count: int) -> SheetTable:
    rows, names = table.records, table.binding.names
    skipped = [row for row in rows[:count] if row[0] <= header_line + count]
    for line, cells in skipped:
        check_after_header(line, texts_of(cells), table.form, _sample(rows[len(skipped) :]))
    if not count and rows:
        cells = texts_of(rows[0][1])
        # A header merged down over two rows appears in both.
        is_merged = len(table.binding.positions) > 1 and all(
            cells[at : at + 1] == [names[at]] for _, at in table.binding.positions
        )
        skipped = rows[:1] if is_merged or is_underline(cells, names) else []
    _skip(skipped, file)
    return replace(table, records=rows[len(skipped) :])


def _without_footer(table: SheetTable, file: InputFile, options: ReadOptions) -> SheetTable:
    last = table.records[-1][0] - options.footer_lines if table.records else 0
    records = [row for row in table.records if row[0] <= last]
    footer = [FooterLine(line, line_of(cells), texts_of(cells)) for line, cells in table.records[len(records) :]]
    skip_footer(footer, table.form, _above(records, len(table.binding.names)), len(records), file, options)
    return replace(table, records=records)


def _with_columns_checked(table: SheetTable, options: ReadOptions) -> SheetTable:
    """The table with its nameless columns counted as extra ones, if they hold something."""
    binding, rows = table.binding, table.records
    _fit(rows, len(binding.names))
    filled = [binding.names[at] for at in binding.nameless if not all(is_blank(cells[at]) for _, cells in rows)]
    options.matcher.check_extra(filled)
    return replace(table, binding=replace(binding, extra=(*binding.extra, *filled)))


def _fit(rows: list[Row], width: int) -> None:
    """Pads or cuts the rows to the named columns. Names by position start at column A."""
    for line, cells in rows:
        if len(cells) == width:
            continue
        if not all(map(is_blank, cells[width:])):
            raise FileFault(
                f"row {line} has cells past the {width} columns that are named. "
                "Check csv.skip_rows and csv.header_override, which starts at column A."
            )
        cells[:] = cells[:width] + [""] * (width - len(cells))


def _with_totals_row(table: SheetTable, options: ReadOptions) -> SheetTable:
    if options.runtime.csv.totals_row != "reject":
        return table
    rows = table.records
    for at in islice(reversed(range(len(rows))), LAST_ROWS):
        cells = texts_of(rows[at][1])
        if not is_footnote(cells, table.form):
            is_total = is_totals_row(cells, table.form, _above(rows[:at], len(cells)))
            return replace(table, totals_row=rows[at][0] if is_total else None)
    return table


def _above(rows: list[Row], width: int) -> RowsAbove:
    def frames() -> Iterator[pl.DataFrame]:
        schema = {str(position): pl.String for position in range(width)}
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some_rows = (texts_of(cells[:width]) for _, cells in rows[start : start + _ROWS_AT_ONCE])
            yield pl.DataFrame([cells + [""] * (width - len(cells)) for cells in some_rows], schema, orient="row")

    return RowsAbove(lambda: (texts_of(cells) for _, cells in reversed(rows)), frames)
