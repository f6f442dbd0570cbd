"""Finds the objects of a long JSON list by their brackets. Whether each is valid shows when it is parsed."""

import re

import numpy as np

from flow_defs.formats.byte_counter import ByteCounter
from flow_defs.formats.cutting import LineRun

_QUOTE, _LINE_FEED, _RETURN, _OPENING = b'"\n\r{'
_GAP = re.compile(rb"[ \t\r\n]*+,[ \t\r\n]*+")


def listed_objects(data: bytes, line: int, last_record: int) -> tuple[LineRun, int] | None:
    """The whole objects with which `data` starts, and the line on which the last one ends.

    The run is one byte longer than they are in `data`. In it, a carriage return starts what is only layout.
    """
    text = np.frombuffer(data, np.uint8)
    unescaped = np.frombuffer(data.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8) if b"\\" in data else text
    quotes_before = ByteCounter(unescaped == _QUOTE)
    # Square brackets differ from braces in one bit, and closing from opening ones in two others.
    folded = text | 0x20
    brackets = np.flatnonzero((folded == _OPENING) | (folded == _OPENING + 2))
    brackets = brackets[quotes_before(brackets) & 1 == 0]
    depths = np.where(folded.take(brackets) == _OPENING, 1, -1).cumsum()
    inside_the_list = np.argmax(depths < 0) if (depths < 0).any() else len(depths)
    closing = np.flatnonzero(depths[:inside_the_list] == 0)
    if len(closing) < 2:
        return None
    starts, ends = brackets.take(np.append(0, closing[:-1] + 1)), brackets.take(closing) + 1
    gap = data[ends[0] : starts[1]]
    if not _GAP.fullmatch(gap) or (starts[1:] - ends[:-1] != len(gap)).any():
        return None
    in_gaps = ends[:-1, None] + np.arange(len(gap))
    if (text.take(in_gaps) != np.frombuffer(gap, np.uint8)).any():
        return None
    written = np.append(text[: ends[-1]], np.uint8(_LINE_FEED))
    line_feeds = np.flatnonzero(written[:-1] == _LINE_FEED) if b"\n" in data else ends[:0]
    is_lone_return = b"\r" in data and (written.take(np.flatnonzero(written == _RETURN) + 1) != _LINE_FEED).any()
    if is_lone_return or (quotes_before(line_feeds) & 1).any():
        return None
    written[line_feeds] = written[in_gaps] = _RETURN
    written[ends] = _LINE_FEED
    # Records that share a line take the next free numbers.
    turns = np.arange(len(starts))
    lines = (
        np.maximum.accumulate(np.maximum(line + np.searchsorted(line_feeds, starts) - turns, last_record + 1)) + turns
    )
    return LineRun(int(lines[0]), len(lines), written.tobytes(), lines, ends + 1), line + len(line_feeds)
