"""Where a table's header, records and footer are, judged by their looks. What cannot be told is asked."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from statistics import median_low

from flow_defs.cli.drafting.rows import Row, Rows
from flow_defs.formats import looks
from flow_defs.formats.footer import is_control_line, is_count_of
from flow_defs.formats.header import YEAR, is_underline
from flow_defs.formats.row_form import Cells, Filled, RowForm
from flow_defs.records.batch import FileFault
from flow_defs.spec.runtime import Csv

_HEADER_WORDS = re.compile(
    r"(?<![a-z])(?:id|key|code|name|surname|type|kind|category|status|date|time|amount|price|qty|quantity|value|number"
    r"|city|country|region|address|email|phone|description|label|note|comment|field|column)s?(?![a-z])"
)
_IN_BRACKETS = re.compile(r"\[.*\]|\(.*\)")
_WORDS_FOR_BOOL = ("true", "false", "yes", "no")


class Question(FileFault):
    """The file has two readings. The message says what to pass for each."""


@dataclass(frozen=True)
class TableLayout:
    # Empty names if there is no header.
    names: list[str]
    # The columns that hold anything.
    used: set[int]
    has_header: bool
    # The line of the header, or else of the first record.
    top: int
    skip_after_header: int = 0
    skip_footer: int = 0
    is_underlined: bool = False


def layout_of(rows: Rows, csv: Csv) -> TableLayout:
    """The layout of a table. `csv` has the settings that the user made, which are not questioned."""
    table = _TableSample(rows.first, csv)
    top, has_header = table.top()
    below = [row for row in rows.first if row.line > top.line]
    is_underlined, subheadings = False, 0
    if not has_header:
        below.insert(0, top)
    elif below:
        is_underlined = is_underline(below[0].cells, top.cells)
        if not is_underlined and "skip_after_header" not in csv.model_fields_set and table.is_units(below[0]):
            subheadings = below[0].line - top.line
    footer = table.footer([row for row in rows.last if row.line > top.line], len(below))
    body = _rows_above(footer, below)
    return TableLayout(
        names=top.cells if has_header else [""] * _usual_width(body),
        used=table.used_columns(body),
        has_header=has_header,
        top=top.line,
        skip_after_header=subheadings,
        skip_footer=rows.end - footer[0].line + 1 if footer else 0,
        is_underlined=is_underlined,
    )


def _rows_above(footer: list[Row], rows: list[Row]) -> list[Row]:
    if not footer:
        return rows
    return [row for row in rows if row.line < footer[0].line]


def _usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    has_trailing_separator = all(len(row.cells) == width > 1 and not row.cells[-1].strip() for row in rows)
    return width - has_trailing_separator


def _kind_of(texts: Sequence[str]) -> str:
    if not texts:
        return "text"
    tests = {"number": looks.is_number, "date": looks.is_date, "bool": lambda text: text.lower() in _WORDS_FOR_BOOL}
    # The upper half may be mostly headings.
    for some in (texts, texts[len(texts) // 2 :]):
        for kind, test in tests.items():
            if 2 * sum(map(test, some)) >= len(some):
                return kind
    return "text"


def _is_label(texts: Sequence[str]) -> bool:
    return len(texts) == 2 and texts[0].endswith(":") and not texts[1].endswith(":")


def _header_words(cells: Cells) -> int:
    return sum(bool(_HEADER_WORDS.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", cell).lower())) for cell in cells)


def _tabular_rows(rows: list[Row]) -> list[tuple[Row, Filled]]:
    """The rows and their values, without titles, footnotes and leading labels unless nothing else is there."""
    pairs = [(row, RowForm(()).filled(row.cells)) for row in rows]
    is_one_column = len({at for _, values in pairs for at in values}) == 1
    tabular = [(row, values) for row, values in pairs if len(values) > 1 or is_one_column]
    labels = len(list(takewhile(lambda pair: _is_label(list(pair[1].values())), tabular)))
    return tabular[labels:] or tabular or pairs


def _column_kinds(tabular: list[Filled], width: int) -> tuple[str, ...]:
    """The kind of each column, as RowForm takes them."""
    # The first row may be the header.
    below = (tabular[1:] or tabular)[:200]
    kinds = []
    for at in range(width):
        if any(at in values for values in tabular):
            texts = [values[at] for values in below if at in values]
            kinds.append(_kind_of([text for text in texts if text.lower() not in looks.NULL_WORDS]))
        else:
            kinds.append("")
    return tuple(kinds)


class _TableSample:
    def __init__(self, rows: list[Row], csv: Csv) -> None:
        self._rows = rows
        self._csv = csv
        tabular = _tabular_rows(rows)
        self._body = [row for row, _ in tabular]
        self._usual_fill = median_low(len(values) for _, values in tabular)
        width = max(at for row in rows for at in RowForm(()).filled(row.cells)) + 1
        kinds = _column_kinds([values for _, values in tabular], width)
        self.form = RowForm(kinds, pads=True)
        self._typed = [at for at, kind in enumerate(kinds) if kind not in ("", "text")]

    def used_columns(self, rows: list[Row]) -> set[int]:
        return {at for row in rows for at in self.form.filled(row.cells)}

    def top(self) -> tuple[Row, bool]:
        """The header; or, with False, the first record."""
        stated = self._csv.header if "header" in self._csv.model_fields_set else None
        if stated is not None and "skip_rows" in self._csv.model_fields_set:
            return self._rows[0], stated
        if stated is False:
            return self._first_record(), False
        heading = list(takewhile(self._is_heading, self._rows))
        if header := self._header_among(heading):
            return header, True
        first = self._rows[len(heading)] if len(heading) < len(self._rows) else self._rows[0]
        if stated or self._is_header(first):
            return first, True
        for row in heading:
            if self._could_be_data(row) or self._could_be_a_name(row):
                raise _record_or_title(row)
        return first, False

    def _first_record(self) -> Row:
        """The first row that could be a record, in a table that is known to have no header."""
        for row in self._rows:
            if self._could_be_data(row) or self._is_full(row) or self._could_be_a_name(row):
                return row
        return self._rows[0]

    def _is_heading(self, row: Row) -> bool:
        return self._names_typed_columns(row) or self._is_title(row)

    def _header_among(self, heading: list[Row]) -> Row | None:
        """The likeliest header among the rows above the records, if any has words above typed columns."""
        headers = [row for row in heading if self._names_typed_columns(row) and self._is_full_enough(row)]
        if not headers:
            return None
        best = max(headers, key=self._header_score)
        for row in headers:
            names = len(self.form.filled(row.cells))
            if row.line < best.line and _header_words(row.cells) == names > 1 and not _header_words(best.cells):
                raise Question(
                    f"line {row.line} or line {best.line} could be the header. Add --set csv.header=true with --set "
                    f"csv.skip_rows={row.line - 1} for the first, or with --set csv.skip_rows={best.line - 1}."
                )
        return best

    def _could_be_a_name(self, row: Row) -> bool:
        """Whether a row's one text could be a record's name. With no header below it, little speaks for a title."""
        at, text = next(iter(self.form.filled(row.cells).items()))
        is_text = len(row.cells) >= self.form.width and self.form.kind_at(at) == "text"
        return is_text and not looks.has_title_words(text) and not text.endswith(":")

    def is_units(self, row: Row) -> bool:
        """Whether the row below the header holds units or labels."""
        filled, (fits, misfits) = self.form.filled(row.cells), self.form.fit(row.cells)
        if fits or not misfits or self._values(row):
            return False
        if all(map(_IN_BRACKETS.fullmatch, filled.values())):
            return True
        if len(self._typed) > 1 or len(filled) == 1 < self._usual_fill:
            raise Question(
                f"line {row.line}, below the header, has words where the other rows have numbers or dates. Add "
                "--set csv.skip_after_header=1 if it holds units or labels, or --set csv.skip_after_header=0 if it is "
                "a record."
            )
        return False

    def footer(self, last: list[Row], records: int) -> list[Row]:
        footer = list(takewhile(lambda row: self._is_footer(row, records), reversed(last)))[::-1]
        return footer if len(footer) < len(last) or len(self._rows) > len(last) + 1 else []

    def _is_footer(self, row: Row, records: int) -> bool:
        filled = list(self.form.filled(row.cells).values())
        if self._usual_fill < 2 or any(map(looks.is_total_label, filled)):
            return False
        if len(filled) > 1 and len(row.cells) >= self.form.width:
            is_label = filled[0].endswith(":") and not self._could_be_data(row)
            return is_label or self._is_trailer(row, records)
        if len(filled) > 1 and is_control_line(row.cells, self.form, self._others(row), records):
            return True
        is_words = " " in filled[0] or looks.has_title_words(filled[0]) or not any(map(str.isalnum, filled[0]))
        return is_words and not self._could_be_data(row)

    def _is_trailer(self, row: Row, rows: int) -> bool:
        """Whether a row as wide as the records is a trailer. `rows` counts it too."""
        label, *values = self.form.filled(row.cells).values()
        counts = any(is_count_of(value, rows - 1) for value in values)
        is_new = all(label not in cells for cells in self._others(row))
        return looks.is_trailer_label(label) and is_new and (counts or self.form.fit(row.cells).misfits > 0)

    def _others(self, row: Row) -> list[Cells]:
        return [other.cells for other in self._body[1:200] if other.line != row.line and other.cells != row.cells]

    def _could_be_data(self, row: Row) -> bool:
        return self.form.could_be_record(row.cells, lambda: self._others(row))

    def _is_full(self, row: Row) -> bool:
        return len(self.form.filled(row.cells)) >= max(self._usual_fill, 2)

    def _is_full_enough(self, row: Row) -> bool:
        names = len(self.form.filled(row.cells)) + self._has_index_below(row)
        return names >= min(2, self._usual_fill) and 2 * names >= self._usual_fill

    def _is_title(self, row: Row) -> bool:
        filled = list(self.form.filled(row.cells).values())
        if self.form.named == 1:
            is_set_off = all(other.line != row.line + 1 for other in self._rows)
            return is_set_off and looks.has_title_words(filled[0])
        if len(row.cells) == 1:
            return True
        return (_is_label(filled) or not self._is_full(row)) and not self._could_be_data(row)

    def _values(self, row: Row) -> list[str]:
        """A row's numbers and dates. But a date above a column of numbers is that column's name."""
        return [
            text
            for at, text in self.form.filled(row.cells).items()
            if looks.is_number(text) or (looks.is_date(text) and self.form.kind_at(at) != "number")
        ]

    def _names_typed_columns(self, row: Row) -> bool:
        values, (fits, misfits) = self._values(row), self.form.fit(row.cells)
        are_years = all(map(YEAR.fullmatch, values))
        if misfits:
            return fits <= len(values) and (are_years or (len(values) > 1 and _count_up(values)))
        return len(values) > 1 and are_years and not self._has_years_below(row)

    def _has_years_below(self, row: Row) -> bool:
        positions = [at for at, text in self.form.filled(row.cells).items() if YEAR.fullmatch(text)]
        below = [cells[at].strip() for cells in self._others(row) for at in positions if at < len(cells)]
        return 2 * sum(bool(YEAR.fullmatch(text)) for text in below) >= sum(map(bool, below))

    def _has_index_below(self, row: Row) -> bool:
        """Whether row numbers follow in a first column that has no name, as pandas and R write them."""
        numbers = [other.cells[0].strip() for other in self._body if other.line > row.line]
        return not row.cells[0].strip() and numbers[:1] in (["0"], ["1"]) and _count_up(numbers[:10])

    def _header_score(self, row: Row) -> tuple[int, int, bool]:
        filled = list(self.form.filled(row.cells).values())
        return len(filled), _header_words(filled), not looks.has_title_words(filled[0]) and filled[0][-1] != ":"

    def _is_header(self, row: Row) -> bool:
        """Whether the first row that is no title is a header, though it has no word above a typed column."""
        is_record = self._looks_like_record(row)
        self._check_no_later_header(row, is_record)
        if is_record:
            if self._record_could_be_header(row):
                raise _header_or_record(row)
            return False
        if len(self.form.filled(row.cells)) == 1 < self._usual_fill and not self._has_index_below(row):
            raise _record_or_title(row)
        if self._has_null_word(row) or self._leaves_column_unnamed(row) or self._has_name_among_values(row):
            raise _header_or_record(row)
        return True

    def _looks_like_record(self, row: Row) -> bool:
        """Whether a row has numbers, dates or codes, and is not mostly words that name columns."""
        filled, others = self.form.filled(row.cells), self._others(row)
        if _header_words(row.cells) > len(filled) / 2:
            return False
        has_codes = any(self._is_code(at, text, others) for at, text in filled.items())
        return bool(self._values(row) or self.form.fit(row.cells).fits or has_codes)

    def _check_no_later_header(self, row: Row, is_record: bool) -> None:
        for later in self._body:
            if later.line > row.line and later.cells != row.cells and self._is_a_better_header(later, row, is_record):
                raise Question(
                    f"line {later.line} looks like the header, and line {row.line} above it could be a record. "
                    f"Move the header to the top; or add --set csv.skip_rows={later.line - 1} if no record is above "
                    "it, or --set csv.header=false if the file has no header."
                )

    def _record_could_be_header(self, row: Row) -> bool:
        """Whether a row that looks like a record fits its columns badly, or could name them by a year or by sizes."""
        fits, misfits = self.form.fit(row.cells)
        if misfits >= max(fits, 1):
            return True
        values = self._values(row)
        if len(values) == 1 and YEAR.fullmatch(values[0]) and not self._has_years_below(row):
            return True
        return self._could_be_sizes(row, self._others(row))

    def _has_null_word(self, row: Row) -> bool:
        """Whether a row has a word such as N/A in a typed column."""
        filled = self.form.filled(row.cells)
        return any(filled.get(at, "").lower() in looks.NULL_WORDS for at in self._typed)

    def _leaves_column_unnamed(self, row: Row) -> bool:
        """Whether a row is empty in a column that most others fill, unless that holds row numbers."""
        filled, others = self.form.filled(row.cells), self._others(row)
        counts = Counter(at for cells in others for at in self.form.filled(cells))
        unnamed = {at for at, count in counts.items() if 2 * count > len(others) and at not in filled}
        if self._has_index_below(row):
            unnamed.discard(0)
        return bool(unnamed)

    def _has_name_among_values(self, row: Row) -> bool:
        """Whether one of a row's texts comes again in its column, and not all of them are words that name columns."""
        filled = self.form.filled(row.cells)
        comes_again = any(cells[at : at + 1] == [row.cells[at]] for cells in self._others(row) for at in filled)
        return comes_again and _header_words(row.cells) < len(filled)

    def _could_be_sizes(self, row: Row, others: list[Cells]) -> bool:
        """Whether a row is like `style,8,10,12`: rising numbers, after a word that is unlike those below it."""
        word, *numbers = (cell.strip() for cell in row.cells)
        if len(numbers) < 3 or not all(text.isdecimal() and len(text) < 20 for text in numbers):
            return False
        is_rising = all(int(earlier) < int(later) for earlier, later in pairwise(numbers))
        return (
            is_rising and word.isalpha() and all(looks.shape_of(cells[0]) != looks.shape_of(word) for cells in others)
        )

    def _is_code(self, position: int, text: str, others: list[Cells]) -> bool:
        """Whether the text is a code like those below it: P001 above P002, or one e-mail address above another."""

        def pattern(text: str) -> str:
            return "@" if "@" in text else re.sub(r"\d+", "9", text.strip())

        below = (pattern(cells[position]) for cells in others if position < len(cells))
        return pattern(text) != text and pattern(text) in below

    def _is_a_better_header(self, later: Row, first: Row, first_is_record: bool) -> bool:
        words = _header_words(later.cells)
        if self._values(later) or not self._is_full(later):
            return False
        if first_is_record and self._typed:
            return self.form.fit(later.cells).misfits == len(self._typed) and (words > 0 or len(self._typed) > 1)
        return words > 0 and not _header_words(first.cells) and 2 * words >= len(self.form.filled(later.cells))


def _count_up(texts: Sequence[str]) -> bool:
    if not all(text.isdecimal() and len(text) < 20 for text in texts):
        return False
    return all(int(later) == int(earlier) + 1 for earlier, later in pairwise(texts))


def _header_or_record(row: Row) -> Question:
    return Question(
        f"line {row.line} could be the header or a record. Add --set csv.header=true or --set csv.header=false."
    )


def _record_or_title(row: Row) -> Question:
    return Question(
        f"line {row.line} could be a title or a record with one value. Add --set csv.skip_rows={row.line} if it is a "
        "title, or --set csv.header=false if the file has no header."
    )
