"""Blocks of bytes to blocks of whole UTF-8 lines."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from flow_defs.formats.limits import MAX_RECORD_BYTES, RECORD_LIMIT
from flow_defs.records.batch import FileFault

LINE_END = re.compile(rb"\r\n?|\n")


def decoded(blocks: Iterable[bytes], encoding: str) -> Iterator[str]:
    """The text without its byte-order mark."""
    started = False
    for _, text in _decode(blocks, encoding):
        if text:
            yield text if started else text.removeprefix("\ufeff")
            started = True


def utf8_lines(blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Blocks that end at a line end, the last one included."""
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        lines = whole_lines(block for block, _ in _decode(blocks, "utf-8"))
    else:
        lines = whole_lines(text.encode() for _, text in _decode(blocks, encoding))
    for first in lines:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from lines


def _decode(blocks: Iterable[bytes], encoding: str) -> Iterator[tuple[bytes, str]]:
    name = codecs.lookup(encoding).name
    decoder = codecs.getincrementaldecoder(name)()
    offset = 0
    for block in chain(blocks, [b""]):
        if not offset and block.startswith(codecs.BOM_UTF8) and not name.startswith("utf-8"):
            raise FileFault(f"the file is marked as utf-8, but content.encoding is {encoding}.")
        try:
            text = decoder.decode(block, final=not block)
            if not name.startswith("utf-8"):
                text.encode()  # A few codecs let half a surrogate pair through.
        except UnicodeError as error:
            raise _not_text(encoding, offset + getattr(error, "start", 0)) from None
        if not offset and "\0" in text[:2]:
            raise _not_text(encoding, 0)
        offset += len(block)
        yield block, text


def _not_text(encoding: str, offset: int) -> FileFault:
    return FileFault(
        f"the file is not {encoding} text, near byte {offset + 1:,}. Set content.encoding, for example to cp1252 "
        "or utf-16; or, if it is not plain text, content.compression or serialization.format."
    )


def whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    held: list[bytes | memoryview] = []
    size = 0
    for block in blocks:
        # A carriage return at the very end may be half of a line end.
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, len(block) - 1) + 1
        if end:
            yield b"".join([*held, memoryview(block)[:end]]) if size else block[:end]
            held, size = [], 0
        held.append(block[end:])
        size += len(block) - end
        if size > MAX_RECORD_BYTES:
            raise FileFault(f"a line is longer than {RECORD_LIMIT}. Check serialization.format and content.encoding.")
    if size:
        yield b"".join([*held, b"\n"])


def count_lines(data: bytes) -> int:
    count = data.count(b"\n")
    return count + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else count


def without_footer(blocks: Iterable[bytes], count: int, blank: bytes) -> Iterator[bytes]:
    """Drops the last `count` lines. Lines at the very end made only of `blank` characters are not counted."""
    held: list[bytes] = []
    tail: list[bytes] = []
    for block in blocks:
        content = len(block.rstrip(blank + b"\r\n"))
        if not content:
            tail.append(block)
            continue
        line_end = LINE_END.search(block, content)
        end = line_end.end() if line_end else len(block)
        held += b"".join([*tail, block[:end]]).splitlines(keepends=True)
        tail = [block[end:]]
        if len(held) > count:
            yield b"".join(held[:-count])
            del held[:-count]
