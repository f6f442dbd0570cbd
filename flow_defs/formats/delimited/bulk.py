"""The scanner's quickest check, for large files: array operations that leave Python free for the parsing threads."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from flow_defs.formats.byte_counter import ByteCounter
from flow_defs.formats.cutting import LineRun
from flow_defs.formats.delimited.grammar import Grammar

_LINE_FEED, _RETURN = b"\n\r"


def plain_run(data: bytes, line: int, grammar: Grammar, width: int) -> LineRun | None:
    """The data up to the end of its last whole record, if all are as RFC 4180 writes them; None if any may not be."""
    delimiter, quote = (mark.encode() for mark in grammar.dialect.plain)
    # The line feed in front gives the first line a byte before it, like every other.
    text = np.frombuffer(b"\n" + data, np.uint8)
    if b"\r" in data and not (text.take(np.flatnonzero(text == _RETURN) + 1) == _LINE_FEED).all():
        return None
    line_feeds, quotes, is_outside = _positions(text, quote if quote in data else b"")
    outside = np.flatnonzero(is_outside)
    ends = line_feeds.take(outside)
    if len(ends) < 2:
        return None
    quotes = quotes[: np.searchsorted(quotes, ends[-1])]
    before = ByteCounter(text == delimiter[0])
    separators = np.diff(before(ends))
    has_breaks = outside[-1] >= len(outside)
    # With so many, the lines of a value may be records between two stray quotes.
    if has_breaks and (separators[np.diff(outside) > 1] >= 2 * (width - 1)).any():
        return None
    if len(quotes):
        opening, closing = quotes[::2], quotes[1::2]
        # A doubled quote closes one stretch and opens the next.
        edge = _table(delimiter + quote + b"\r\n")
        if not (edge.take(text.take(opening - 1)) & edge.take(text.take(closing + 1))).all():
            return None
        counted = before(quotes)
        np.subtract.at(separators, np.searchsorted(ends, opening) - 1, counted[1::2] - counted[::2])
    if not (separators == width - 1).all():
        return None
    filler = _table(grammar.dialect.blank_characters + quote + b"\r\n")
    starts_empty = filler.take(text.take(ends[:-1] + 1))
    may_be_blank = starts_empty.any() and (starts_empty & filler.take(text.take(ends[1:] - 1))).any()
    if may_be_blank and (grammar.blank_lines.match(data) or grammar.maybe_blank.search(data)):
        return None
    run = LineRun(line, len(separators), data[: ends[-1]])
    return run._replace(lines=line + outside[:-1], ends=ends[1:]) if has_breaks and run.records > 1 else run


def _positions(text: NDArray[np.uint8], quote: bytes) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.bool_]]:
    """Those of the line feeds and of the quotes, and which line feeds lie outside quotes. One search finds both."""
    marked = text == _LINE_FEED
    if quote:
        marked |= text == quote[0]
    found = np.flatnonzero(marked)
    is_end = text.take(found) == _LINE_FEED
    ranks = np.flatnonzero(is_end)
    return found.take(ranks), found[~is_end], (ranks - np.arange(len(ranks))) & 1 == 0


@cache
def _table(members: bytes) -> NDArray[np.bool_]:
    table = np.zeros(256, np.bool_)
    table[list(members)] = True
    return table
