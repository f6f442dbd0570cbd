"""Finds where records end, and which are damaged, without splitting the valid ones.

Several checks, each slower and wider than the last, agree on every record that they share: a whole window of lines
at once, a run of lines by pattern, and a single record. What comes out is plain RFC 4180 with the right field count, so
the parser that follows has nothing left to guess.
"""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache

from flow_defs.formats.cutting import Damage, LineRun
from flow_defs.formats.delimited.grammar import Dialect, grammar_of
from flow_defs.formats.limits import MAX_RECORD_BYTES
from flow_defs.formats.lines import Lines
from flow_defs.formats.row_form import RowForm
from flow_defs.problems import plural

WINDOW_BYTES = 1 << 18
# A shorter file would not earn back the import of NumPy.
BULK_FROM_LINE = 50_000
_LONE_RETURN = re.compile(rb"\r(?!\n)")
BAD_QUOTE = (
    "bad_quote",
    "a quote is not closed, or text follows the closing one. "
    "Check csv.quote and csv.escape if the file writes quotes in another way.",
)
HOLDS_RECORDS = (
    "bad_quote",
    "a quote opens a value that would hold the records below it, so it is taken for a stray one. "
    "Set csv.multiline to true if values do hold such lines.",
)
_ESCAPE_CODE = (
    "escape_code",
    r"a backslash before n, t, r or 0 could be a code or text. Set csv.escape_codes to true to decode it, "
    "or to false to keep it.",
)
_LINES_LOOKED_AT = 100
_LONG_VALUE_LINES = 20


class Scanner:
    def __init__(self, dialect: Dialect, width: int, form: RowForm | None = None) -> None:
        """With the `form` of the records, a quoted value may not hold some of them."""
        self._grammar = grammar_of(dialect)
        self._width = width
        self._form = form
        self._least = 1 if dialect.pads else width
        self._passes_through = dialect.plain == (dialect.delimiter, dialect.quote)
        self._delimiter, self._quote = dialect.delimiter.encode(), dialect.quote.encode()
        special = re.escape((dialect.quote + dialect.escape).encode())
        self._bare_line = re.compile(rb"([^\r\n%s]*+)(?:\r\n?|\n)" % special)
        marks = f"{dialect.delimiter}{dialect.quote}{dialect.escape}\n".encode()
        self._text_bytes = bytes(set(range(256)) - set(marks))
        self._skeleton = (dialect.delimiter * (width - 1) + "\n").encode()

    @cached_property
    def _plain_lines(self) -> re.Pattern[bytes]:
        return self._grammar.plain_lines(self._width)

    @cached_property
    def _plain_record(self) -> re.Pattern[bytes]:
        return self._grammar.plain_record(self._width)

    @cached_property
    def _record(self) -> re.Pattern[bytes]:
        # The bound keeps a file of stray quotes from being scanned to its end from every line.
        return self._grammar.record(2 * self._width + 8)

    def scan(self, lines: Lines) -> Iterator[LineRun | Damage]:
        while lines.more():
            buffer = lines.buffer
            long = len(buffer) - lines.position > 3 * WINDOW_BYTES
            end = lines.line_end(lines.position + WINDOW_BYTES) if long else len(buffer)
            window = buffer[lines.position : end]
            if run := self._as_one_run(window, lines):
                yield run
            while lines.position < end and lines.buffer is buffer:
                line = lines.line
                if self._passes_through and (plain := self._plain_lines.match(buffer, lines.position, end)):
                    data = lines.take(plain.end())
                    yield LineRun(line, lines.line - line, data)
                elif blank := self._grammar.blank_lines.match(buffer, lines.position, end):
                    lines.take(blank.end())
                else:
                    yield self.next_record(lines)

    def _as_one_run(self, data: bytes, lines: Lines) -> LineRun | None:
        """Moves `lines` past it."""
        if not self._passes_through:
            return self._with_plain_delimiter(data, lines)
        if run := self._in_bulk(data, lines.line):
            # Its last line may start a record that goes on.
            lines.position += len(run.data)
            lines.line += run.records if run.lines is None and run.records > 1 else run.data.count(b"\n")
        elif run := self._whole_window(data, lines.line):
            lines.position += len(data)
            lines.line += run.records
        return run

    def _with_plain_delimiter(self, data: bytes, lines: Lines) -> LineRun | None:
        dialect = self._grammar.dialect
        delimiter, quote = dialect.plain
        if any(mark and mark.encode() in data for mark in (dialect.quote, dialect.escape, delimiter, quote)):
            return None
        plain = scanner_of(Dialect(delimiter, quote, "", dialect.trim), self._width)
        replaced = data.replace(self._delimiter, delimiter.encode())
        if run := plain._in_bulk(replaced, lines.line) or plain._whole_window(replaced, lines.line):
            lines.position += len(data)
            lines.line += run.records
        return run

    def _in_bulk(self, data: bytes, line: int) -> LineRun | None:
        if line < BULK_FROM_LINE or self._grammar.dialect.escape or not data.endswith(b"\n"):
            return None
        from flow_defs.formats.delimited.bulk import plain_run

        return plain_run(data, line, self._grammar, self._width)

    def _whole_window(self, data: bytes, line: int) -> LineRun | None:
        """The window as one run, if all its lines are valid.

        With quoted fields and text taken out, valid lines leave nothing but the same separators over and over.
        """
        if b"\r" in data and _LONE_RETURN.search(data):
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        unquoted = data
        if self._quote and self._quote in data:
            if data.count(self._quote, 0, 2048) > 160:
                return None  # With most fields quoted, matching whole lines is quicker.
            unquoted = self._grammar.plain_quoted_field.sub(b"", data)
        skeleton = unquoted.translate(None, self._text_bytes)
        records = len(skeleton) // len(self._skeleton)
        if skeleton != self._skeleton * records:
            return None
        if self._grammar.blank_lines.match(data) or self._grammar.maybe_blank.search(data):
            return None
        return LineRun(line, records, data)

    def next_record(self, lines: Lines) -> LineRun | Damage:
        line = lines.line
        if self._passes_through and (bare := self._match(self._bare_line, lines)):
            lines.position, lines.line = bare.end(), line + 1
            count = bare[1].count(self._delimiter) + 1
            if self._least <= count <= self._width:
                return LineRun(line, 1, bare[1] + b"\n")
            return Damage(line, *wrong_count(self._width, count), bare[1])
        if self._passes_through and (plain := self._match(self._plain_record, lines)):
            if self._holds_records(plain[0]):
                return Damage(line, *HOLDS_RECORDS, lines.next_line()[1].rstrip(b"\r\n"))
            lines.take(plain.end())
            return LineRun(line, 1, plain[1] + b"\n")
        found = self._match(self._record, lines)
        if not found and lines.fill(MAX_RECORD_BYTES):
            found = self._match(self._record, lines)
        if found and not self._borrows_quote(found[0]):
            values = self._grammar.split(found[0])
            if self._least <= len(values) <= self._width:
                return self._take_record(lines, found, values)
            if not self._swallows_records(found[0]):
                return Damage(line, *wrong_count(self._width, len(values)), lines.take(found.end()).rstrip(b"\r\n"))
        data = lines.next_line()[1]
        too_wide = self._grammar.any_record.fullmatch(data)
        return Damage(line, *(wrong_count(self._width, None) if too_wide else BAD_QUOTE), data.rstrip(b"\r\n"))

    def _take_record(self, lines: Lines, found: re.Match[bytes], values: list[bytes]) -> LineRun | Damage:
        line, grammar = lines.line, self._grammar
        if self._holds_records(found[0]):
            return Damage(line, *HOLDS_RECORDS, lines.next_line()[1].rstrip(b"\r\n"))
        record = lines.take(found.end())
        if grammar.has_undecided_code(record):
            return Damage(line, *_ESCAPE_CODE, record.rstrip(b"\r\n"))
        return LineRun(line, 1, grammar.join(values, None if grammar.dialect.quoted_nulls else grammar.quoted(record)))

    def _holds_records(self, data: bytes) -> bool:
        """Whether what CSV's rules make one record is several, between two stray quotes."""
        form = self._form
        if form is None or not self._quote or data.count(self._delimiter) < 2 * (form.width - 1):
            return False
        first, *later = data.splitlines(keepends=True)
        ends = [first, *later[-1:]]
        later = [line for line in later[:_LINES_LOOKED_AT] if not self._grammar.blank_lines.match(line)]
        if not later or self._quote not in data:
            return False
        return self._look_like_records(ends, later, form)

    def _look_like_records(self, ends: list[bytes], later: list[bytes], form: RowForm) -> bool:
        """Whether the lines of a record look like records: its first and last, and those after the first."""
        # For each line that is a whole record by itself, how many of its values are of their column's type.
        typed = [fits for line in later if (fits := self._as_record(line, form)) is not None]
        ends_are_records = all(self._as_record(line, form) is not None for line in ends)
        if len(later) == 1:
            return ends_are_records and typed[0] >= (1 if form.named > 2 else 2)
        if not any(typed):
            # Any text has lines with a comma in them, and in a single column every line is a record.
            return ends_are_records and len(typed) >= max(0.9 * len(later), 2 if form.named > 1 else _LONG_VALUE_LINES)
        return len(typed) > 1 and 2 * len(typed) > len(later)

    def _as_record(self, line: bytes, form: RowForm) -> int | None:
        cells = [cell.strip(self._grammar.dialect.quote) for cell in self._grammar.cells(line)]
        fits, misfits = form.fit(cells)
        is_whole = len(cells) == self._width or (form.pads and fits > 0 and 1 < len(cells) < self._width)
        if not is_whole or fits < misfits or (not fits and form.is_prose(cells)):
            return None
        # A number and a comma may be a line of a list.
        return fits if len(form.filled(cells)) >= min(2, form.named) else 0

    @staticmethod
    def _match(pattern: re.Pattern[bytes], lines: Lines) -> re.Match[bytes] | None:
        return pattern.match(lines.buffer, lines.position, lines.position + MAX_RECORD_BYTES)

    def _borrows_quote(self, data: bytes) -> bool:
        """Whether a stray quote was closed by the opening quote of a field in a later, valid record."""
        first, *later = data.splitlines(keepends=True)
        return bool(later and self._quote and self._quote in first and self._plain_record.fullmatch(later[-1]))

    def _swallows_records(self, data: bytes) -> bool:
        """Whether lines with the wrong field count are two stray quotes with records between them, not one record."""
        _, *later = data.splitlines(keepends=True)
        between = [line for line in later[:-1] if not self._grammar.blank_lines.match(line)]
        return 2 * sum(bool(self._plain_record.fullmatch(line)) for line in between) > len(between)


def wrong_count(width: int, count: int | None) -> tuple[str, str]:
    """The code and message for a wrong number of fields. `count` is None for a row that is too wide to count."""
    advice = "A value that holds the separator needs quotes."
    if count is not None and count < width:
        advice = "If the last columns may be left off, set csv.ragged: pad to read them as null."
    return "field_count", f"the row should have {plural(width, 'field')} but has {count or 'far more'}. {advice}"


@lru_cache(maxsize=64)
def scanner_of(dialect: Dialect, width: int, form: RowForm | None = None) -> Scanner:
    return Scanner(dialect, width, form)
