"""Text with one record on each line, as runs of lines."""

import re
from collections.abc import Generator, Iterable, Iterator

from flow_defs.formats.cutting import LineRun
from flow_defs.formats.input_file import InputFile
from flow_defs.formats.lines import Lines, Tail, take_control_header, text_of_line
from flow_defs.formats.options import ReadOptions

_BLANK = b" \t\x1a"
_MAYBE_BLANK = re.compile(rb"\n[ \t\x1a]*+\n")
_RECORD_LINES = re.compile(rb"(?:[ \t\x1a]*+[^\n]++\n)++")
_BLANK_LINES = re.compile(rb"(?:[ \t\x1a]*+\n)*+")


def runs_between_control_lines(
    lines: Lines, file: InputFile, options: ReadOptions, skip_rows: int = 0
) -> Iterator[LineRun]:
    take_control_header(lines, _BLANK, file, options)
    for _ in range(skip_rows):
        number, line = lines.next_line()
        if line.strip():
            file.skip(number, text_of_line(line))
    if not options.complete.trailer:
        yield from _runs(lines.rest(), lines.line)
        return
    tail = Tail(lines.rest(), 1, _BLANK)
    last = yield from _runs(tail.body(), lines.line)
    trailer = text_of_line(b"".join(tail.lines))
    file.check_control_line("trailer", trailer, options)
    file.skip(last, trailer)


def _runs(blocks: Iterable[bytes], line: int) -> Generator[LineRun, None, int]:
    """Yields the runs of lines that are not blank, and returns the number of the next line."""
    for block in blocks:
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        position = 0
        has_blanks = _MAYBE_BLANK.search(block)
        while position < len(block):
            blank = _BLANK_LINES.match(block, position)
            start = blank.end() if blank else position
            line += block.count(b"\n", position, start)
            records = _RECORD_LINES.match(block, start) if has_blanks else None
            position = records.end() if records else len(block)
            if count := block.count(b"\n", start, position):
                yield LineRun(line, count, block[start:position])
                line += count
    return line
