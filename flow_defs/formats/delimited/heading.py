"""Reads the top of a delimited file: its delimiter, and which column is which."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import islice

from flow_defs.formats.delimited.grammar import Dialect, grammar_of
from flow_defs.formats.delimited.parsing import DelimitedLayout
from flow_defs.formats.header import (
    HeaderSearch,
    bind_by_position,
    check_above,
    check_after_header,
    check_replaced,
    is_underline,
)
from flow_defs.formats.input_file import PADDING, InputFile, match_control_line
from flow_defs.formats.limits import HEADER_SEARCH_LINES, MEGABYTE, check_columns
from flow_defs.formats.lines import Lines, take_control_header, text_of_line
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.row_form import Cells, Neighbours
from flow_defs.problems import plural
from flow_defs.records.batch import FileFault
from flow_defs.spec.runtime import Csv, Runtime

_SAMPLE_ROWS = 50
_REMEMBERED_HEADERS = 256


def dialects(runtime: Runtime, suffix: str = "") -> list[Dialect]:
    """The dialects that the settings allow, the likeliest first."""
    return _dialects(runtime.csv, runtime.content.trim, suffix)


@lru_cache(maxsize=64)
def _dialects(csv: Csv, trim: bool, suffix: str) -> list[Dialect]:
    escape = "" if csv.escape in (None, csv.quote) else str(csv.escape)
    if csv.delimiter:
        delimiters = [csv.delimiter]
    elif suffix in ("tsv", "tab"):
        delimiters = ["\t", ",", ";", "|"]
    else:
        delimiters = [",", ";", "\t", "|"]
    return [
        Dialect(mark, csv.quote, escape, trim, csv.escape_codes, csv.quoted_nulls, csv.ragged == "pad")
        for mark in delimiters
        if mark not in (csv.quote, escape)
    ]


def read_heading(lines: Lines, suffix: str, file: InputFile, options: ReadOptions) -> DelimitedLayout:
    """Reads the lines above the records, and leaves `lines` at the first record."""
    csv = options.runtime.csv
    candidates = dialects(options.runtime, suffix)
    take_control_header(lines, PADDING.encode(), file, options)
    if _has_only_a_trailer(lines, options):
        return DelimitedLayout.of(candidates[0], bind_by_position((), options.matcher), options)
    while lines.line <= csv.skip_rows and lines.more():
        _skip_line(lines, candidates, file)
    if csv.header and not csv.header_override:
        layout = _by_name(lines, suffix, file, options)
    else:
        layout = _by_position(lines, candidates, options)
    if csv.header:
        _skip_after_header(lines, layout, file, csv.skip_after_header)
    return layout


def fitted_to_rows(lines: Lines, layout: DelimitedLayout) -> DelimitedLayout:
    """The layout, allowing for one more separator at the end of the header or of every row.

    Not of only some rows: there it may come from a value that holds a separator, and has shifted the others.
    """
    width, named = layout.width, layout.form.width
    if named == width and _starts_with_whole_row(lines, layout):
        return layout
    sample = islice(rows_ahead(lines, layout.dialect), _SAMPLE_ROWS)
    rows = [cells for cells in sample if not layout.form.as_header(cells)]
    if _have_trailing_separator(rows, layout):
        return replace(layout, trailing_separator=True)
    counts = Counter(map(len, rows))
    if layout.form.pads or not any(counts[count] for count in range(named, width)):
        return layout
    usual_width = max(range(named, width + 1), key=counts.__getitem__)
    return replace(layout, binding=layout.binding.narrowed(usual_width))


def _have_trailing_separator(rows: list[Cells], layout: DelimitedLayout) -> bool:
    width, form = layout.width, layout.form
    trailing = sum(len(cells) == width + 1 and not cells[-1].strip() for cells in rows)
    without = [cells for cells in rows if form.width <= len(cells) <= width]
    if form.pads:
        # Where rows may be short, one of the header's width may also end with a separator too many.
        without = [cells for cells in without if cells[-1]]
    return trailing > len(without) and not any(cells[-1].strip() for cells in without)


def _starts_with_whole_row(lines: Lines, layout: DelimitedLayout) -> bool:
    """Whether the next row has the layout's width. This quick look spares most files the sample."""
    lines.more()
    line = lines.buffer[lines.position : lines.line_end(lines.position)]
    dialect = layout.dialect
    is_plain = not any(mark and mark.encode() in line for mark in (dialect.quote, dialect.escape))
    if is_plain and line[:1].isalnum():
        return line.count(dialect.delimiter.encode()) + 1 == layout.width
    return next(map(len, rows_ahead(lines, dialect)), layout.width) == layout.width


def line_starts(lines: Lines) -> Iterator[int]:
    start = lines.position
    for _ in range(HEADER_SEARCH_LINES):
        if start >= min(len(lines.buffer), lines.position + MEGABYTE):
            return
        yield start
        start = lines.line_end(start)


def cells_at(lines: Lines, start: int, dialect: Dialect) -> tuple[list[str], int]:
    """The record that starts here, and where it ends. If it is damaged, just this line."""
    grammar = grammar_of(dialect)
    found = grammar.header.match(lines.buffer, start, start + MEGABYTE)
    end = found.end() if found else lines.line_end(start)
    return grammar.cells(lines.buffer[start:end]), end


def rows_ahead(lines: Lines, dialect: Dialect) -> Iterator[Cells]:
    """The next rows that are not blank, without moving past them."""
    lines.fill(MEGABYTE)
    start = lines.position
    while start < min(len(lines.buffer), lines.position + MEGABYTE):
        if blank := grammar_of(dialect).blank_lines.match(lines.buffer, start):
            start = blank.end()
        else:
            cells, start = cells_at(lines, start, dialect)
            yield cells


def _sample(lines: Lines, dialect: Dialect) -> Neighbours:
    return cache(lambda: list(islice(rows_ahead(lines, dialect), _SAMPLE_ROWS)))


def _skip_line(lines: Lines, candidates: list[Dialect], file: InputFile) -> None:
    number, line = lines.next_line()
    if line and not any(grammar_of(dialect).blank_lines.fullmatch(line) for dialect in candidates):
        file.skip(number, text_of_line(line))


def _has_only_a_trailer(lines: Lines, options: ReadOptions) -> bool:
    """Whether only a trailer is left. A sender with nothing to report may leave out the header too."""
    if not options.complete.trailer:
        return False
    lines.fill(MEGABYTE)
    rest = lines.buffer[lines.position :].strip()
    return (
        len(rest) < MEGABYTE
        and len(rest.splitlines()) == 1
        and bool(match_control_line("trailer", rest.decode(), options))
    )


def _by_name(lines: Lines, suffix: str, file: InputFile, options: ReadOptions) -> DelimitedLayout:
    lines.more()
    first_line = (suffix, lines.buffer[lines.position : lines.line_end(lines.position)])
    known: DelimitedLayout | None = options.known_headers.get(first_line)
    if known:
        lines.next_line()
        return known
    lines.fill(2 * MEGABYTE)
    candidates = dialects(options.runtime, suffix)
    search = HeaderSearch(options.matcher)
    above: list[tuple[int, int]] = []
    for number, start in enumerate(line_starts(lines), lines.line):
        readings = [(dialect, *cells_at(lines, start, dialect)) for dialect in candidates]
        scores = [(search.score(cells), len(cells)) for _, cells, _ in readings]
        if not max(scores)[0]:
            above.append((number, start))
            continue
        dialect, cells, end = readings[scores.index(max(scores))]
        layout = DelimitedLayout.of(dialect, options.matcher.bind(cells), options)
        rows = [(line, row) for line, at in above for row in _readings(lines, at, layout, candidates)]
        while lines.position < start:
            _skip_line(lines, [dialect], file)
        if lines.take(end) == first_line[1] and len(options.known_headers) < _REMEMBERED_HEADERS:
            options.known_headers[first_line] = layout
        check_above(rows, layout.form, _sample(lines, dialect), number, search)
        return layout
    check_width(lines, candidates)
    raise search.failure(
        "Check csv.delimiter, csv.skip_rows, content.encoding and serialization.format; "
        "for a file without a header, set csv.header to false."
    )


def _readings(lines: Lines, start: int, layout: DelimitedLayout, candidates: list[Dialect]) -> Iterator[Cells]:
    """The ways to split a line above the header, which may come from an export with another separator."""
    for dialect in candidates:
        cells = cells_at(lines, start, dialect)[0]
        if dialect.delimiter == layout.dialect.delimiter or len(cells) == layout.form.width > 1:
            yield cells


def check_width(lines: Lines, candidates: list[Dialect]) -> None:
    line = lines.buffer[lines.position : lines.line_end(lines.position)]
    check_columns(max(line.count(dialect.delimiter.encode()) for dialect in candidates) + 1)


def _by_position(lines: Lines, candidates: list[Dialect], options: ReadOptions) -> DelimitedLayout:
    """The layout of a file whose columns are named by csv.header_override, or by the schema's order."""
    csv = options.runtime.csv
    binding = bind_by_position(csv.header_override, options.matcher)
    width = len(binding.names)
    check_columns(width)
    sample_size = 1 if csv.header else _SAMPLE_ROWS
    samples = {dialect: list(islice(rows_ahead(lines, dialect), sample_size)) for dialect in candidates}
    if not all(samples.values()):
        if csv.header:
            raise FileFault("the file has no header line. Check csv.skip_rows and csv.header.")
        # Blank as far as was looked; what follows, if anything, is read in the likeliest dialect.
        return DelimitedLayout.of(next(dialect for dialect in candidates if not samples[dialect]), binding, options)
    dialect = _dialect_by_width(samples, width, csv)
    if not csv.header:
        return DelimitedLayout.of(dialect, binding, options)
    if blank := grammar_of(dialect).blank_lines.match(lines.buffer, lines.position):
        lines.take(blank.end())
    header, end = cells_at(lines, lines.position, dialect)
    check_replaced(header, binding, options)
    lines.take(end)
    return DelimitedLayout.of(dialect, binding, options, header)


def _dialect_by_width(samples: dict[Dialect, list[Cells]], width: int, csv: Csv) -> Dialect:
    """The dialect that gives the first lines as many fields as there are names."""
    candidates = list(samples)
    has_width = partial(_has_width, width=width, pads=csv.ragged == "pad" and not csv.header)
    fits = {dialect: sum(map(has_width, sample)) for dialect, sample in samples.items()}
    best = [dialect for dialect in candidates if fits[dialect] == max(fits.values())]
    if not fits[best[0]] and (csv.header or len(candidates) > 1):
        widest = max(len(sample[0]) for sample in samples.values())
        names = "csv.header_override" if csv.header_override else "the schema"
        raise FileFault(
            f"the first line has {plural(widest, 'field')}, but {names} names {width}. "
            "Check csv.delimiter, csv.skip_rows and csv.header_override."
        )
    if width <= 1:
        return candidates[0]
    if len(best) > 1:
        marks = " and ".join(repr(dialect.delimiter) for dialect in best)
        raise FileFault(f"{marks} could each be the separator. Set csv.delimiter.")
    return best[0]


def _has_width(cells: Cells, width: int, pads: bool) -> bool:
    return (
        len(cells) == width or (len(cells) == width + 1 and not cells[-1].strip()) or (pads and 1 < len(cells) < width)
    )


def _skip_after_header(lines: Lines, layout: DelimitedLayout, file: InputFile, count: int) -> None:
    grammar = grammar_of(layout.dialect)
    if not count and lines.more() and lines.buffer[lines.position] in b'-=" ':
        line = lines.buffer[lines.position : lines.line_end(lines.position)]
        if is_underline(grammar.cells(line), layout.binding.names):
            _skip_line(lines, [layout.dialect], file)
    skipped: list[tuple[int, Cells]] = []
    while len(skipped) < count and lines.more():
        skipped.append((lines.line, grammar.cells(lines.buffer[lines.position : lines.line_end(lines.position)])))
        _skip_line(lines, [layout.dialect], file)
    below = _sample(lines, layout.dialect)
    for number, cells in skipped:
        check_after_header(number, cells, layout.form, below)
