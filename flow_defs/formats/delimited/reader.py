"""A delimited file, or single rows of one."""

from collections.abc import Iterable, Iterator

from flow_defs.formats.compression import extension, unpacked
from flow_defs.formats.cutting import Damage, LineChunk, LineRun, cut
from flow_defs.formats.delimited.ending import Ending
from flow_defs.formats.delimited.grammar import Dialect, grammar_of
from flow_defs.formats.delimited.heading import fitted_to_rows, read_heading
from flow_defs.formats.delimited.parsing import DelimitedLayout
from flow_defs.formats.delimited.scanner import scanner_of
from flow_defs.formats.footer import FooterLine, skip_footer
from flow_defs.formats.input_file import InputFile
from flow_defs.formats.lines import Lines, Tail, text_of_line
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.text import Utf8Lines
from flow_defs.records.batch import TextBatch


def read_delimited(blocks: Iterator[bytes], suffix: str, file: InputFile, options: ReadOptions) -> Iterator[LineChunk]:
    table = _DelimitedFile(blocks, suffix, file, options)
    return cut(table.scanned_runs(), file.split, table.layout, options.runtime.chunking)


class _DelimitedFile:
    """A file whose heading has been read."""

    def __init__(self, blocks: Iterator[bytes], suffix: str, file: InputFile, options: ReadOptions) -> None:
        self._file = file
        self._options = options
        self._text = Utf8Lines(blocks, options.runtime.content.encoding)
        self._lines = Lines(iter(self._text))
        layout = read_heading(self._lines, suffix, file, options)
        self._tail = Tail(self._lines.rest(), options.footer_lines, layout.dialect.blank_characters)
        if options.footer_lines:
            self._lines = Lines(self._tail.body(), self._lines.line)
        self.layout = fitted_to_rows(self._lines, layout)

    def scanned_runs(self) -> Iterator[LineRun | Damage]:
        ending = Ending(self.layout, self._read_again)
        yield from ending.all_but_the_last(self._scan())
        above = ending.above(self._lines.line)
        skip_footer(self._footer(), self.layout.form, above, ending.records, self._file, self._options)
        yield from ending.the_last(rejects_totals=self._options.runtime.csv.totals_row == "reject")

    def _scan(self) -> Iterator[LineRun | Damage]:
        form = None if self._options.runtime.csv.multiline else self.layout.form
        return scanner_of(self.layout.dialect, self.layout.width, form).scan(self._lines)

    def _footer(self) -> list[FooterLine]:
        grammar = grammar_of(self.layout.dialect)
        lines = [
            FooterLine(number, text_of_line(line), grammar.cells(line))
            for number, line in enumerate(self._tail.lines, self._lines.line)
            if not grammar.blank_lines.fullmatch(line)
        ]
        if lines:
            lines[-1] = lines[-1]._replace(is_unended=self._text.ends_mid_line)
        return lines

    def _read_again(self) -> Iterator[LineRun | Damage]:
        file = self._file
        compression = None if file.is_member else self._options.runtime.content.compression
        with file.reopen() as stream, unpacked(stream, file.name, compression) as (blocks, inner):
            unheard = InputFile(file.name, file.split, file.reopen)
            yield from _DelimitedFile(blocks, extension(inner), unheard, self._options)._scan()


def scan_row(text: str, line: int, dialect: Dialect, width: int) -> LineRun | Damage:
    """Scans text that should be exactly one record."""
    data = text.encode()
    ended = data.rstrip(b"\r\n") + b"\n"
    if grammar_of(dialect).blank_lines.fullmatch(ended):
        return Damage(line, "empty_record", "the record is empty.", data)
    lines = Lines(iter([ended]), line)
    lines.more()
    scanned = scanner_of(dialect, width).next_record(lines)
    if isinstance(scanned, Damage):
        return scanned._replace(data=data)
    return Damage(line, "several_rows", "the record holds more than one row.", data) if lines.more() else scanned


def parse_rows(rows: Iterable[tuple[int, int, str]], layout: DelimitedLayout, options: ReadOptions) -> TextBatch:
    """Parses single rows, from the split, line and text of each."""
    chunks: list[LineChunk] = []
    for split, line, text in rows:
        if not chunks or chunks[-1].split != split:
            chunks.append(LineChunk(split, layout))
        scanned = scan_row(text, line, layout.dialect, layout.width)
        if isinstance(scanned, LineRun):
            chunks[-1].runs.append(scanned)
        else:
            chunks[-1].damaged.append(scanned)
    return layout.parse(chunks, options)
