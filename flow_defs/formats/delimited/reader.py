"""A delimited file, or single rows of one."""

from collections.abc import Iterable, Iterator

from flow_defs.formats.cutting import Damage, LineChunk, Run, cut
from flow_defs.formats.delimited.grammar import Dialect, grammar_of
from flow_defs.formats.delimited.heading import read_heading
from flow_defs.formats.delimited.parsing import DelimitedLayout
from flow_defs.formats.delimited.scanner import Lines, scanner_of
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.text import utf8_lines, without_footer
from flow_defs.records.batch import TextBatch


def read_delimited(blocks: Iterator[bytes], suffix: str, part: int, options: ReadOptions) -> Iterator[LineChunk]:
    runtime = options.runtime
    lines = Lines(utf8_lines(blocks, runtime.content.encoding))
    layout = read_heading(lines, suffix, options)
    if footer := runtime.csv.skip_footer:
        lines = Lines(without_footer(lines.rest(), footer, layout.dialect.blank_characters), lines.line)
    pieces = scanner_of(layout.dialect, len(layout.binding.names)).scan(lines)
    return cut(pieces, part, layout, runtime.chunking)


def scan_row(text: str, line: int, dialect: Dialect, width: int) -> Run | Damage:
    """Text that should be exactly one record."""
    data = text.encode()
    ended = data.rstrip(b"\r\n") + b"\n"
    if grammar_of(dialect).blank_lines.fullmatch(ended):
        return Damage(line, "empty_record", "the record is empty.", data)
    lines = Lines(iter([ended]), line)
    lines.more()
    piece = scanner_of(dialect, width).next_record(lines)
    if isinstance(piece, Damage):
        return piece._replace(data=data)
    return Damage(line, "several_rows", "the record holds more than one row.", data) if lines.more() else piece


def parse_rows(rows: Iterable[tuple[int, int, str]], layout: DelimitedLayout, options: ReadOptions) -> TextBatch:
    """From the part, line and text of each."""
    chunks: list[LineChunk] = []
    for part, line, text in rows:
        if not chunks or chunks[-1].part != part:
            chunks.append(LineChunk(part, layout))
        piece = scan_row(text, line, layout.dialect, len(layout.binding.names))
        if isinstance(piece, Run):
            chunks[-1].runs.append(piece)
        else:
            chunks[-1].damaged.append(piece)
    return layout.parse(chunks, options)
