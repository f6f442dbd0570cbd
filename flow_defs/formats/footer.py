"""The lines below a table: its trailer, and what csv.skip_footer drops."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from flow_defs.formats import looks
from flow_defs.formats.input_file import InputFile
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.row_form import Cells, RowForm
from flow_defs.formats.totals import LAST_ROWS, RowsAbove, is_totals_row
from flow_defs.records.batch import FileFault

_RECORD_TYPE = re.compile("[TZF]|9+")


class FooterLine(NamedTuple):
    number: int
    text: str
    cells: Cells
    # The file stops in the middle of this line, so it may be the start of a record.
    is_unended: bool = False


def skip_footer(
    lines: Sequence[FooterLine], form: RowForm, above: RowsAbove, records: int, file: InputFile, options: ReadOptions
) -> None:
    """Skips the footer's lines, and fails the file if one looks like a record.

    `lines` are those that are not blank, and `records` counts the rows above them.
    """
    trailer = None
    if options.complete.trailer:
        trailer = lines[-1] if lines else FooterLine(0, "", ())
        lines = lines[:-1]
        # Before the lines above it are judged: without it, they are the file's last records.
        file.check_control_line("trailer", trailer.text, options)
    for line in lines:
        if _is_ordinary_record(line, form, above, records, is_first=line is lines[0]):
            advice = "Lower that setting, which counts the trailer too."
            if trailer is None:
                advice = "The file may be cut short. If that line is its trailer, describe it in complete.trailer."
            raise FileFault(f"csv.skip_footer would drop line {line.number}, which looks like a record. {advice}")
        file.skip(line.number, line.text)
    if trailer:
        file.skip(trailer.number, trailer.text)


def _is_ordinary_record(line: FooterLine, form: RowForm, above: RowsAbove, records: int, *, is_first: bool) -> bool:
    neighbours = cache(lambda: list(islice(above.nearest(), LAST_ROWS)))
    is_short_record = len(form.filled(line.cells)) > 1 and form.fit(line.cells).fits > 0
    if len(line.cells) < form.width and not (line.is_unended or form.pads or is_short_record):
        return False
    if not form.with_padding().could_be_record(line.cells, neighbours):
        return False
    if is_totals_row(line.cells, form, above):
        return False
    return not is_control_line(line.cells, form, neighbours(), records, in_footer=not is_first)


def is_count_of(text: str, records: int) -> bool:
    """Whether the text is the number of records, which may take in the header and the trailer."""
    return text.lstrip("0") in map(str, range(records, records + 3))


def is_control_line(
    cells: Cells, form: RowForm, neighbours: Sequence[Cells], records: int, *, in_footer: bool = False
) -> bool:
    """Whether a row starts with a word such as Total or TRAILER that no record has there, or just counts the records.

    A word such as Max or Page is not enough in a row like any other, unless the footer has begun above it.
    """
    if len(cells) == 1 < form.named:
        return cells[0].strip().lstrip("0") == str(records)
    filled = form.filled(cells)
    is_ordinary = len(filled) >= form.named and not form.fit(cells).misfits and not in_footer
    is_word = looks.is_sure_footer_label if is_ordinary else looks.is_footer_label
    for at, text in islice(filled.items(), 2):
        is_label = is_word(text) or (at == 0 and _is_trailer_type(text, filled.values(), records))
        if is_label and not _occurs_in_column(text, at, neighbours):
            return True
    return False


def _is_trailer_type(text: str, values: Iterable[str], records: int) -> bool:
    """Whether the text is a record type such as T or 99, in a row where another value counts the records."""
    if not _RECORD_TYPE.fullmatch(text):
        return False
    return any(value != text and is_count_of(value, records) for value in values)


def _occurs_in_column(text: str, position: int, rows: Sequence[Cells]) -> bool:
    return any(row[position].strip() == text for row in rows if position < len(row))
