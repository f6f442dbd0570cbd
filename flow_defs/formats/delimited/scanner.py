"""Finds where records end, and which are damaged, without splitting the sound ones.

Several checks, each slower and wider than the last, agree on every record that they share: a whole window of lines
at once, a run of lines by pattern, and a single record. What comes out is plain RFC 4180 with the right field count, so
the parser that follows has nothing left to guess.
"""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache

from flow_defs.formats.cutting import Damage, Run
from flow_defs.formats.delimited.grammar import Dialect, grammar_of
from flow_defs.formats.limits import MAX_RECORD_BYTES
from flow_defs.formats.text import LINE_END, count_lines
from flow_defs.spec.problems import plural

WINDOW_BYTES = 1 << 17
# A shorter file would not earn back the import of NumPy.
BULK_FROM_LINE = 200_000
_LONE_RETURN = re.compile(rb"\r(?!\n)")
BAD_QUOTE = (
    "bad_quote",
    "a quote is not closed, or text follows the closing one. "
    "Check csv.quote and csv.escape if the file writes quotes in another way.",
)


class Lines:
    """A position in a stream of whole lines, with as much read ahead as was asked for."""

    def __init__(self, blocks: Iterator[bytes], line: int = 1) -> None:
        self._blocks = blocks
        self.buffer = b""
        self.position = 0
        self.line = line

    def fill(self, size: int) -> bool:
        """Holds at least `size` bytes, if the stream has them. True if any were read."""
        held = len(self.buffer) - self.position
        if held >= size:
            return False
        blocks = []
        # A margin, so that the buffer is not copied anew for every line.
        while held < size * 1.25 and (block := next(self._blocks, None)) is not None:
            blocks.append(block)
            held += len(block)
        if blocks:
            self.buffer, self.position = b"".join(filter(None, [self.buffer[self.position :], *blocks])), 0
        return bool(blocks)

    def more(self) -> bool:
        self.fill(1)
        return self.position < len(self.buffer)

    def line_end(self, start: int) -> int:
        found = LINE_END.search(self.buffer, start)
        return found.end() if found else len(self.buffer)

    def take(self, end: int) -> bytes:
        data = self.buffer[self.position : end]
        self.position = end
        self.line += count_lines(data)
        return data

    def skip(self, count: int) -> None:
        while count and self.more():
            self.take(self.line_end(self.position))
            count -= 1

    def rest(self) -> Iterator[bytes]:
        yield self.buffer[self.position :]
        yield from self._blocks


class Scanner:
    def __init__(self, dialect: Dialect, width: int) -> None:
        self._grammar = grammar_of(dialect)
        self._width = width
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

    def scan(self, lines: Lines) -> Iterator[Run | Damage]:
        while lines.more():
            buffer = lines.buffer
            long = len(buffer) - lines.position > 3 * WINDOW_BYTES
            end = lines.line_end(lines.position + WINDOW_BYTES) if long else len(buffer)
            window = buffer[lines.position : end]
            if self._passes_through and (
                run := self._in_bulk(window, lines.line) or self._whole_window(window, lines.line)
            ):
                lines.position = end
                lines.line += run.records
                yield run
            while lines.position < end and lines.buffer is buffer:
                line = lines.line
                if self._passes_through and (plain := self._plain_lines.match(buffer, lines.position, end)):
                    data = lines.take(plain.end())
                    yield Run(line, lines.line - line, data)
                elif blank := self._grammar.blank_lines.match(buffer, lines.position, end):
                    lines.take(blank.end())
                else:
                    yield self.next_record(lines)

    def _in_bulk(self, data: bytes, line: int) -> Run | None:
        if line < BULK_FROM_LINE or self._grammar.dialect.escape or not data.endswith(b"\n"):
            return None
        from flow_defs.formats.delimited.bulk import count_plain_lines

        records = count_plain_lines(data, self._grammar, self._width)
        return Run(line, records, data) if records else None

    def _whole_window(self, data: bytes, line: int) -> Run | None:
        """With quoted fields and text taken out, sound lines leave nothing but the same separators over and over."""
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
        return Run(line, records, data)

    def next_record(self, lines: Lines) -> Run | Damage:
        line = lines.line
        if self._passes_through and (bare := self._match(self._bare_line, lines)):
            lines.position, lines.line = bare.end(), line + 1
            count = bare[1].count(self._delimiter) + 1
            if count == self._width:
                return Run(line, 1, bare[1] + b"\n")
            return Damage(line, *self._wrong_count(str(count)), bare[1])
        if self._passes_through and (plain := self._match(self._plain_record, lines)):
            lines.take(plain.end())
            return Run(line, 1, plain[1] + b"\n")
        found = self._match(self._record, lines)
        if not found and lines.fill(MAX_RECORD_BYTES):
            found = self._match(self._record, lines)
        if found and not self._borrows_quote(found[0]):
            values = self._grammar.split(found[0])
            if len(values) == self._width:
                lines.take(found.end())
                return Run(line, 1, self._grammar.join(values))
            if not self._swallows_records(found[0]):
                return Damage(line, *self._wrong_count(str(len(values))), lines.take(found.end()).rstrip(b"\r\n"))
        data = lines.take(lines.line_end(lines.position))
        too_wide = self._grammar.any_record.fullmatch(data)
        return Damage(line, *(self._wrong_count("far more") if too_wide else BAD_QUOTE), data.rstrip(b"\r\n"))

    @staticmethod
    def _match(pattern: re.Pattern[bytes], lines: Lines) -> re.Match[bytes] | None:
        return pattern.match(lines.buffer, lines.position, lines.position + MAX_RECORD_BYTES)

    def _borrows_quote(self, data: bytes) -> bool:
        """Whether a stray quote was closed by the opening quote of a field in a later, sound record."""
        first, *later = data.splitlines(keepends=True)
        return bool(later and self._quote and self._quote in first and self._plain_record.fullmatch(later[-1]))

    def _swallows_records(self, data: bytes) -> bool:
        """Whether lines with the wrong field count are two stray quotes with records between them, not one record."""
        _, *later = data.splitlines(keepends=True)
        between = [line for line in later[:-1] if not self._grammar.blank_lines.match(line)]
        return 2 * sum(bool(self._plain_record.fullmatch(line)) for line in between) > len(between)

    def _wrong_count(self, count: str) -> tuple[str, str]:
        return "field_count", (
            f"the row should have {plural(self._width, 'field')} but has {count}. A value that holds the separator "
            "needs quotes; csv.skip_footer drops lines below the data."
        )


@lru_cache(maxsize=64)
def scanner_of(dialect: Dialect, width: int) -> Scanner:
    return Scanner(dialect, width)
