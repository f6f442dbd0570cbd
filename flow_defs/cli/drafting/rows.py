"""The first and last rows of a delimited file or a sheet, read without a schema."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from flow_defs.formats.compression import spooled
from flow_defs.formats.delimited.grammar import Dialect
from flow_defs.formats.delimited.heading import cells_at, check_width, dialects, line_starts
from flow_defs.formats.limits import HEADER_SEARCH_LINES, MEGABYTE
from flow_defs.formats.lines import Lines, Tail
from flow_defs.formats.text import Utf8Lines, count_lines
from flow_defs.spec.runtime import Runtime

_ROWS_FOR_THE_DELIMITER = 100
_LAST_LINES = 100
# The end of a longer file is not looked at.
_MOST_BYTES = 512 * MEGABYTE
DOUBLE_BAR = "||"


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Rows:
    """The first and last rows of a table. None of them is blank."""

    first: list[Row]
    last: list[Row]
    # The number of the last line that is not blank.
    end: int = 0
    delimiter: str | None = None


def delimited_rows(blocks: Iterator[bytes], suffix: str, runtime: Runtime) -> Rows:
    lines = Lines(iter(Utf8Lines(blocks, runtime.content.encoding)))
    while lines.line <= runtime.csv.skip_rows and lines.more():
        lines.next_line()
    lines.fill(2 * MEGABYTE)
    candidates = dialects(runtime, suffix)
    check_width(lines, candidates)
    if runtime.csv.delimiter is None:
        candidates = [*candidates, replace(candidates[0], delimiter=DOUBLE_BAR)]
    dialect = max(candidates, key=lambda dialect: _evenness(lines, dialect))
    first = list(_rows(lines, dialect))
    tail = Tail(lines.rest(), _LAST_LINES, dialect.blank_characters)
    line, size = lines.line, 0
    for block in tail.body():
        line, size = line + count_lines(block), size + len(block)
        if size > _MOST_BYTES:
            return Rows(first, [], 0, dialect.delimiter)
    ending = Lines(iter([b"".join(tail.lines)]), line)
    ending.more()
    return Rows(first, list(_rows(ending, dialect)), line + len(tail.lines) - 1, dialect.delimiter)


def _rows(lines: Lines, dialect: Dialect) -> Iterator[Row]:
    reached = 0
    for line, start in enumerate(line_starts(lines), lines.line):
        if start >= reached:
            cells, reached = cells_at(lines, start, dialect)
            if any(cell.strip(" \t\x1a") for cell in cells):
                yield Row(line, cells)


def _evenness(lines: Lines, dialect: Dialect) -> tuple[bool, int, int]:
    """A dialect's score. The best delimiter splits most rows, and the most of them alike."""
    widths = Counter(len(row.cells) for row in islice(_rows(lines, dialect), _ROWS_FOR_THE_DELIMITER))
    unsplit = widths.pop(1, 0)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    return widths.total() >= unsplit, widths[width], width


def sheet_rows(blocks: Iterator[bytes], runtime: Runtime) -> dict[str, Rows]:
    """The rows of each sheet that has any, the largest sheet first."""
    from flow_defs.formats.workbook.sheets import read_sheets, texts_of

    with spooled(blocks, "workbook.xlsx") as path:
        sheets = {name: rows for name, rows in read_sheets(path, runtime.serialization.sheet) if rows}
    found = {}
    for name in sorted(sheets, key=lambda name: -len(sheets[name]) * len(sheets[name][0][1])):
        rows = [row for row in sheets[name] if row[0] > runtime.csv.skip_rows]
        first, last = (
            [Row(line, texts_of(cells)) for line, cells in some]
            for some in (rows[:HEADER_SEARCH_LINES], rows[-_LAST_LINES:])
        )
        found[name] = Rows(first, last, sheets[name][-1][0])
    return found
