"""A file's columns, and the settings that lead to them, found without a schema."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, BinaryIO

from flow_defs.formats.columns import fold
from flow_defs.formats.compression import extension, spooled, unpacked
from flow_defs.formats.delimited.heading import cells_at, check_width, dialects, line_starts
from flow_defs.formats.delimited.scanner import Lines
from flow_defs.formats.header import LIKE_A_VALUE
from flow_defs.formats.limits import MEGABYTE, check_columns
from flow_defs.formats.objects.document import Document
from flow_defs.formats.objects.reader import is_one_list
from flow_defs.formats.objects.syntax import flaw_in, members
from flow_defs.formats.reading import format_of
from flow_defs.formats.text import decoded, utf8_lines
from flow_defs.records.batch import FileFault
from flow_defs.spec.problems import some
from flow_defs.spec.runtime import Runtime

_ROWS = 100
_RECORDS = 10_000
# A row's line, from 1, and its cells.
Row = tuple[int, list[str]]


@dataclass
class Outline:
    format: str
    # As the file has them. Empty for a column without a name.
    names: list[str] = field(default_factory=list)
    by_position: bool = False
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def set(self, section: str, **values: Any) -> None:
        self.settings.setdefault(section, {}).update(values)


def outline_of(stream: BinaryIO, name: str, runtime: Runtime) -> Outline:
    with unpacked(stream, name, runtime.content.compression) as (blocks, inner):
        outline = Outline(runtime.serialization.format or format_of(inner))
        if outline.format == "csv":
            _outline_table(outline, _delimited_rows(blocks, extension(inner), runtime, outline), runtime)
        elif outline.format == "xlsx":
            _outline_table(outline, _sheet_rows(blocks, runtime, outline), runtime)
        elif outline.format == "parquet":
            from flow_defs.formats.parquet.reader import opened

            with spooled(blocks, "table.parquet") as path, opened(path) as file:
                outline.names = file.schema_arrow.names
        else:
            _outline_objects(outline, blocks, runtime)
    if not outline.names:
        raise FileFault("the file shows no columns to draft from.")
    check_columns(len(outline.names))
    return outline


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _delimited_rows(blocks: Iterator[bytes], suffix: str, runtime: Runtime, outline: Outline) -> list[Row]:
    """The rows of the usual width, under the delimiter that splits the most rows alike."""
    lines = Lines(utf8_lines(blocks, runtime.content.encoding))
    lines.skip(runtime.csv.skip_rows)
    lines.fill(2 * MEGABYTE)
    candidates = dialects(runtime, suffix)
    check_width(lines, candidates)
    readings = []
    for dialect in candidates:
        rows, reached = [], 0
        for line, start in enumerate(islice(line_starts(lines), _ROWS), lines.line):
            if start >= reached:
                cells, reached = cells_at(lines, start, dialect)
                rows += [(line, cells)] * bool(_filled(cells))
        widths = Counter(len(cells) for _, cells in rows)
        width = max(widths, key=lambda width: (widths[width], width > 1, len(rows[0][1]) == width), default=0)
        alike = [row for row in rows if len(row[1]) == width]
        readings.append(((width > 1, len(alike), width), dialect, alike))
    _, dialect, rows = max(readings, key=lambda reading: reading[0])
    outline.set("csv", delimiter=dialect.delimiter)
    return rows


def _sheet_rows(blocks: Iterator[bytes], runtime: Runtime, outline: Outline) -> list[Row]:
    from flow_defs.formats.workbook.cells import cell_text
    from flow_defs.formats.workbook.reader import opened, sheet_names, sheet_rows

    with spooled(blocks, "workbook.xlsx") as path, opened(path) as workbook:
        sheets = {name: sheet_rows(workbook, path, name) for name in sheet_names(workbook, runtime.serialization.sheet)}
    sheets = {name: rows for name, rows in sheets.items() if rows}
    if not sheets:
        return []
    chosen = max(sheets, key=lambda name: len(sheets[name]) * len(sheets[name][0][1]))
    if len(sheets) > 1:
        outline.set("serialization", sheet=chosen)
        outline.notes.append(f"Of the sheets {some(list(sheets))}, the largest is read: check serialization.sheet.")
    rows = (row for row in sheets[chosen] if row[0] > runtime.csv.skip_rows)
    return [(line, [cell_text(cell) for cell in cells]) for line, cells in islice(rows, _ROWS)]


def _outline_table(outline: Outline, rows: list[Row], runtime: Runtime) -> None:
    """The header is the first row that is about as full as any. Titles and group headings are not."""
    if not rows:
        return
    csv = runtime.csv
    fullest = max(_filled(cells) for _, cells in rows)
    line, cells = rows[0]
    if csv.header and "skip_rows" not in csv.model_fields_set:
        line, cells = next(row for row in rows if _filled(row[1]) >= max(min(fullest, 2), fullest * 2 / 3))
    like_a_record = any(LIKE_A_VALUE.fullmatch(cell.strip()) for cell in cells)
    has_header = csv.header and ("header" in csv.model_fields_set or not like_a_record)
    outline.names = list(csv.header_override) or (cells if has_header else [""] * len(cells))
    named = [fold(name) for name in outline.names if name.strip()]
    nameless = [at for at, name in enumerate(outline.names) if not name.strip()]
    unnamed_values = any(row[at].strip() for number, row in rows if number >= line for at in nameless)
    outline.by_position = bool(not has_header or csv.header_override or unnamed_values or len(set(named)) < len(named))
    if not outline.by_position:
        outline.names = [name for name in outline.names if name.strip()]
        outline.settings.pop("csv", None)
        return
    if line > 1:
        outline.set("csv", skip_rows=line - 1)
    if not has_header:
        outline.set("csv", header=False)
    if not has_header and not csv.header_override:
        outline.notes.append(
            f"Line {line} is taken for a record, so the columns need names. "
            "If it is the header, draft again with --set csv.header=true."
        )
    elif not csv.header_override:
        outline.notes.append("Some column names are missing or repeated, so columns are taken by position.")


def _outline_objects(outline: Outline, blocks: Iterator[bytes], runtime: Runtime) -> None:
    encoding, record_path = runtime.content.encoding, runtime.serialization.record_path
    listed, blocks = is_one_list(blocks, encoding)
    if outline.format == "jsonl" and not listed and not record_path:
        texts = (line.decode().strip() for block in utf8_lines(blocks, encoding) for line in block.splitlines())
    else:
        texts = (run.data.decode().strip() for run in Document(decoded(blocks, encoding), record_path).records())
    records = [text for text in islice(texts, _RECORDS) if text.startswith("{") and not flaw_in(text)]
    is_wrapper = outline.format == "json" and len(records) == 1 and not listed and not record_path
    if is_wrapper and (lists := dict(_lists_in(records[0], ""))):
        path = max(lists, key=lambda path: len(lists[path]))
        outline.set("serialization", record_path=path)
        outline.notes.append(f"The records are taken from the list at {path}: check serialization.record_path.")
        records = [text for text in lists[path][:_RECORDS] if text.startswith("{")]
    keys: dict[str, str] = {}
    for record in records:
        for key, _ in members(record):
            keys.setdefault(fold(key), key)
    outline.names = list(keys.values())


def _lists_in(text: str, prefix: str) -> Iterator[tuple[str, list[str]]]:
    """The lists of objects that a path can reach."""
    for key, raw in members(text):
        if not re.fullmatch(r"[^.\[\]]+", key):
            continue
        if raw[0] == "{":
            yield from _lists_in(raw, f"{prefix}{key}.")
        elif raw[0] == "[" and raw[1:].lstrip().startswith("{"):
            yield prefix + key, [item for _, item in members(raw)]
