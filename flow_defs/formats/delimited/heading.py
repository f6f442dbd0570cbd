"""Reads the top of a delimited file: its delimiter, and which column is which."""

from collections.abc import Iterator

from flow_defs.formats.delimited.grammar import Dialect, grammar_of
from flow_defs.formats.delimited.parsing import DelimitedLayout
from flow_defs.formats.delimited.scanner import Lines
from flow_defs.formats.header import HeaderSearch, bind_by_position, check_above, check_replaced
from flow_defs.formats.limits import HEADER_SEARCH_LINES, MEGABYTE, check_columns
from flow_defs.formats.options import ReadOptions
from flow_defs.records.batch import FileFault
from flow_defs.spec.problems import plural
from flow_defs.spec.runtime import Runtime

_SAMPLE_LINES = 20
_REMEMBERED_HEADERS = 256


def dialects(runtime: Runtime, suffix: str = "") -> list[Dialect]:
    """Those that the settings allow, the likeliest first."""
    csv = runtime.csv
    escape = "" if csv.escape in (None, csv.quote) else str(csv.escape)
    delimiters = csv.delimiter or ("\t,;|" if suffix in ("tsv", "tab") else ",;\t|")
    return [
        Dialect(mark, csv.quote, escape, runtime.content.trim) for mark in delimiters if mark not in (csv.quote, escape)
    ]


def read_heading(lines: Lines, suffix: str, options: ReadOptions) -> DelimitedLayout:
    """Leaves `lines` at the first record."""
    csv = options.runtime.csv
    lines.skip(csv.skip_rows)
    if csv.header and not csv.header_override:
        return _by_name(lines, suffix, options)
    return by_position(lines, dialects(options.runtime, suffix), csv.header, options)


def line_starts(lines: Lines) -> Iterator[int]:
    start = lines.position
    for _ in range(HEADER_SEARCH_LINES):
        if start >= min(len(lines.buffer), lines.position + MEGABYTE):
            return
        yield start
        start = lines.line_end(start)


def cells_at(lines: Lines, start: int, dialect: Dialect) -> tuple[list[str], int]:
    """The record that starts here, and where it ends. No cells if it is damaged."""
    grammar = grammar_of(dialect)
    found = grammar.header.match(lines.buffer, start, start + MEGABYTE)
    return ([cell.decode() for cell in grammar.split(found[0])], found.end()) if found else ([], start)


def _by_name(lines: Lines, suffix: str, options: ReadOptions) -> DelimitedLayout:
    lines.more()
    first_line = (suffix, lines.buffer[lines.position : lines.line_end(lines.position)])
    known: DelimitedLayout | None = options.known_headers.get(first_line)
    if known:
        lines.skip(1)
        return known
    lines.fill(2 * MEGABYTE)
    candidates = dialects(options.runtime, suffix)
    search = HeaderSearch(options.matcher)
    above: list[int] = []
    for start in line_starts(lines):
        readings = [(dialect, *cells_at(lines, start, dialect)) for dialect in candidates]
        scores = [(search.score(cells), len(cells)) for _, cells, _ in readings]
        if not max(scores)[0]:
            above.append(start)
            continue
        dialect, cells, end = readings[scores.index(max(scores))]
        layout = DelimitedLayout(dialect, options.matcher.bind(cells))
        lines.take(start)
        check_above([cells_at(lines, at, dialect)[0] for at in above[-3:]], layout.binding, options.matcher, lines.line)
        if lines.take(end) == first_line[1] and len(options.known_headers) < _REMEMBERED_HEADERS:
            options.known_headers[first_line] = layout
        return layout
    check_width(lines, candidates)
    raise search.failure(
        "Check csv.delimiter, csv.skip_rows, content.encoding and serialization.format; "
        "for a file without a header, set csv.header to false."
    )


def check_width(lines: Lines, candidates: list[Dialect]) -> None:
    line = lines.buffer[lines.position : lines.line_end(lines.position)]
    check_columns(max(line.count(dialect.delimiter.encode()) for dialect in candidates) + 1)


def by_position(lines: Lines, candidates: list[Dialect], header: bool, options: ReadOptions) -> DelimitedLayout:
    """The delimiter is the one that gives the first lines as many fields as there are names."""
    binding = bind_by_position(options.runtime.csv.header_override, options.matcher)
    width = len(binding.names)
    check_columns(width)
    lines.fill(2 * MEGABYTE)
    samples = {dialect: _first_widths(lines, dialect, 1 if header else _SAMPLE_LINES) for dialect in candidates}
    if not all(samples.values()):
        if header:
            raise FileFault("the file has no header line. Check csv.skip_rows and csv.header.")
        # Blank as far as was looked; what follows, if anything, is read in the likeliest dialect.
        return DelimitedLayout(next(dialect for dialect in candidates if not samples[dialect]), binding)
    fits = {dialect: sum(count == width for count, _ in sample) for dialect, sample in samples.items()}
    best = [dialect for dialect in candidates if fits[dialect] == max(fits.values())]
    if not fits[best[0]] and (header or len(candidates) > 1):
        widest = max(sample[0][0] for sample in samples.values())
        names = "csv.header_override" if options.runtime.csv.header_override else "the schema"
        raise FileFault(
            f"the first line has {plural(widest, 'field')}, but {names} names {width}. "
            "Check csv.delimiter, csv.skip_rows and csv.header_override."
        )
    if len(best) > 1 and width > 1:
        marks = " and ".join(repr(dialect.delimiter) for dialect in best)
        raise FileFault(f"{marks} could each be the separator. Set csv.delimiter.")
    dialect = best[0] if width > 1 else candidates[0]
    if header:
        if blank := grammar_of(dialect).blank_lines.match(lines.buffer, lines.position):
            lines.take(blank.end())
        check_replaced(cells_at(lines, lines.position, dialect)[0] or [""], binding, options.matcher)
        lines.take(samples[dialect][0][1])
    return DelimitedLayout(dialect, binding)


def _first_widths(lines: Lines, dialect: Dialect, count: int) -> list[tuple[int, int]]:
    """The field count and the end of each of the first records."""
    found: list[tuple[int, int]] = []
    start = lines.position
    while len(found) < count and start < min(len(lines.buffer), lines.position + MEGABYTE):
        if blank := grammar_of(dialect).blank_lines.match(lines.buffer, start):
            start = blank.end()
            continue
        cells, end = cells_at(lines, start, dialect)
        start = end if cells else lines.line_end(start)
        found.append((len(cells) or 1, start))
    return found
