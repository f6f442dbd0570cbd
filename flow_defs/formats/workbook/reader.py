"""Cuts a workbook's table, and turns its cells into text."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from flow_defs.formats.columns import Binding, is_nameless
from flow_defs.formats.cutting import damaged_frame
from flow_defs.formats.header import REPEATED_HEADER, reordered_fault
from flow_defs.formats.input_file import InputFile
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.row_form import RowForm
from flow_defs.formats.totals import TOTALS_ROW
from flow_defs.formats.workbook.cells import cell_flaw, cell_json, cell_text
from flow_defs.formats.workbook.sheets import Row, texts_of
from flow_defs.formats.workbook.table import find_table
from flow_defs.records.batch import FAULT_SCHEMA, PLACE_SCHEMA, TextBatch

_BYTES_PER_CELL = 40


@dataclass
class SheetChunk:
    split: int
    layout: "SheetLayout"
    rows: list[Row]
    totals_row: int | None

    @property
    def records(self) -> int:
        return len(self.rows)

    @property
    def size(self) -> int:
        return self.records * len(self.layout.binding.names) * _BYTES_PER_CELL


class _SeparatedRows(NamedTuple):
    # The cells of each record, and its split and line.
    records: list[list[Any]]
    places: list[tuple[int, int]]
    # The other rows, as `damaged_frame` takes them.
    damaged: list[tuple[int, int, str, str, str]]
    file_faults: dict[int, str]


class _SheetColumn(NamedTuple):
    text: list[str]
    # Whether each cell had a type of its own.
    typed: list[bool]
    # Rows of FAULT_SCHEMA.
    unreadable: list[tuple[int, str, str, str]]


@dataclass(frozen=True)
class SheetLayout:
    binding: Binding
    form: RowForm

    def parse(self, chunks: Sequence[SheetChunk], options: ReadOptions) -> TextBatch:
        rows, places, damaged, file_faults = self._separate_records(chunks)
        values, native, unreadable = {}, {}, []
        for name, position in self.binding.positions:
            column = _read_column(name, [cells[position] for cells in rows], options)
            values[name] = pl.Series(column.text, dtype=pl.String)
            if any(column.typed):
                native[name] = pl.Series(column.typed)
            unreadable += column.unreadable
        return TextBatch(
            values=pl.DataFrame(values),
            places=pl.DataFrame(places, PLACE_SCHEMA, orient="row"),
            originals=lambda chosen: pl.Series([self._original(rows[row]) for row in chosen], dtype=pl.String),
            damaged=damaged_frame(damaged),
            native=native,
            unreadable=pl.DataFrame(unreadable, FAULT_SCHEMA, orient="row"),
            file_faults=file_faults,
            extra_columns={chunk.split: self.binding.extra for chunk in chunks if self.binding.extra},
            reading=json.dumps({"format": "xlsx"}),
        )

    def _separate_records(self, chunks: Sequence[SheetChunk]) -> _SeparatedRows:
        """Tells the records from repeated headers and the totals row."""
        rows, places, damaged = [], [], []
        file_faults: dict[int, str] = {}
        for chunk in chunks:
            for line, cells in chunk.rows:
                header = self._as_header(cells)
                if header == "reordered":
                    file_faults.setdefault(chunk.split, reordered_fault(line))
                if header or line == chunk.totals_row:
                    cause = REPEATED_HEADER if header else TOTALS_ROW
                    damaged.append((chunk.split, line, *cause, self._original(cells)))
                else:
                    rows.append(cells)
                    places.append((chunk.split, line))
        return _SeparatedRows(rows, places, damaged, file_faults)

    def _as_header(self, cells: list[Any]) -> str | None:
        suspects = (cells[at] for _, at in self.binding.positions[:2])
        if any(isinstance(cell, str) and cell.strip().casefold() in self.form.all_headings for cell in suspects):
            return self.form.as_header(texts_of(cells))
        return None

    def _original(self, cells: list[Any]) -> str:
        pairs = [
            (name, cell)
            for name, cell in zip(self.binding.names, cells, strict=True)
            if cell != "" or not is_nameless(name)
        ]
        return "{" + ",".join(f"{json.dumps(name, ensure_ascii=False)}:{cell_json(cell)}" for name, cell in pairs) + "}"


def _read_column(name: str, cells: list[Any], options: ReadOptions) -> _SheetColumn:
    kind = options.fields[name].type
    text = [cell_text(cell, every_digit=kind == "float") for cell in cells]
    typed = [not isinstance(cell, str) for cell in cells]
    unreadable = []
    for row, cell in enumerate(cells):
        if not typed[row]:
            continue
        flaw = cell_flaw(cell, kind)
        if flaw and not (text[row] and text[row] in options.runtime.content.null_values):
            unreadable.append((row, name, *flaw))
        elif kind == "json" and not flaw:
            text[row] = cell_json(cell)
    return _SheetColumn(text, typed, unreadable)


def read_workbook(path: Path, file: InputFile, options: ReadOptions) -> Iterator[SheetChunk]:
    table = find_table(path, file, options)
    layout = SheetLayout(table.binding, table.form)
    most_records, most_bytes = options.runtime.chunking.limits
    step = max(1, min(most_records, most_bytes // (len(layout.binding.names) * _BYTES_PER_CELL)))
    for start in range(0, len(table.records), step):
        yield SheetChunk(file.split, layout, table.records[start : start + step], table.totals_row)
