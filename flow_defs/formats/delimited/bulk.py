"""The scanner's quickest check, for large files: array operations that leave Python free for the parsing threads."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from flow_defs.formats.delimited.grammar import Grammar

_LINE_FEED, _RETURN = b"\n\r"


def count_plain_lines(data: bytes, grammar: Grammar, width: int) -> int | None:
    """The number of lines, if each is one whole record as RFC 4180 writes it; None if any may not be."""
    delimiter, quote = (mark.encode() for mark in grammar.dialect.plain)
    # The line feed in front gives the first line a byte before it, like every other.
    text = np.frombuffer(b"\n" + data, np.uint8)
    if b"\r" in data and not (text.take(np.flatnonzero(text == _RETURN) + 1) == _LINE_FEED).all():
        return None
    ends, quotes = _positions(text, quote if quote in data else b"")
    before = _Counter(text == delimiter[0])
    separators = np.diff(before(ends))
    if len(quotes) % 2:
        return None
    if len(quotes):
        opening, closing = quotes[::2], quotes[1::2]
        # A doubled quote closes one stretch and opens the next.
        edge = _table(delimiter + quote + b"\r\n")
        line = np.searchsorted(ends, opening)
        if not (
            edge.take(text.take(opening - 1)) & edge.take(text.take(closing + 1)) & (closing < ends.take(line))
        ).all():
            return None
        counted = before(quotes)
        np.subtract.at(separators, line - 1, counted[1::2] - counted[::2])
    if not (separators == width - 1).all():
        return None
    filler = _table(grammar.dialect.blank_characters + quote + b"\r\n")
    starts_empty = filler.take(text.take(ends[:-1] + 1))
    may_be_blank = starts_empty.any() and (starts_empty & filler.take(text.take(ends[1:] - 1))).any()
    if may_be_blank and (grammar.blank_lines.match(data) or grammar.maybe_blank.search(data)):
        return None
    return len(separators)


def _positions(text: NDArray[np.uint8], quote: bytes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The positions of the line feeds, and of the quotes. One search for both takes little longer than one."""
    marked = text == _LINE_FEED
    if quote:
        marked |= text == quote[0]
    found = np.flatnonzero(marked)
    is_end = text.take(found) == _LINE_FEED
    return found[is_end], found[~is_end]


@cache
def _table(members: bytes) -> NDArray[np.bool_]:
    table = np.zeros(256, np.bool_)
    table[list(members)] = True
    return table


class _Counter:
    """How many marked bytes lie before given positions, from one running total for every 64."""

    def __init__(self, marked: NDArray[np.bool_]) -> None:
        bits = np.packbits(marked, bitorder="little")
        self._words = np.append(bits, np.zeros(-len(bits) % 8, np.uint8)).view("<u8")
        self._totals = np.bitwise_count(self._words).cumsum(dtype=np.int64)

    def __call__(self, positions: NDArray[np.intp]) -> NDArray[np.int64]:
        word = positions >> 6
        from_here_on = np.bitwise_count(self._words.take(word) >> (positions & 63).astype(np.uint64))
        counts: NDArray[np.int64] = self._totals.take(word) - from_here_on.astype(np.int64)
        return counts
