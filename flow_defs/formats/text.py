"""Blocks of bytes to blocks of whole UTF-8 lines."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from flow_defs.formats.limits import MAX_RECORD_BYTES, RECORD_LIMIT
from flow_defs.records.batch import FileFault

LINE_END = re.compile(rb"\r\n?|\n")
_BOM_AT_LINE_START = re.compile(rb"(?<![^\r\n])(?:\xef\xbb\xbf)+")


def decoded(blocks: Iterable[bytes], encoding: str) -> Iterator[str]:
    """The text without a byte-order mark at the start of any line, and without Ctrl-Z at its end."""
    before, held = "\n", ""
    for _, text in _decode(blocks, encoding):
        if text:
            whole = (before + held + text).replace("\n\ufeff", "\n")[1:]
            kept = whole.rstrip("\x1a")
            before, held = text[-1], whole[len(kept) :]
            if kept:
                yield kept


class Utf8Lines:
    """Blocks that end at a line end, the last one included. No line starts with a byte-order mark."""

    def __init__(self, blocks: Iterable[bytes], encoding: str) -> None:
        if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
            self._blocks = (block for block, _ in _decode(blocks, "utf-8"))
        else:
            self._blocks = (text.encode() for _, text in _decode(blocks, encoding))
        # Known at the end: the file itself had no line end after its last line.
        self.ends_mid_line = False

    def __iter__(self) -> Iterator[bytes]:
        for block in self._whole_lines():
            # Looking for one byte is many times quicker than for three.
            yield _BOM_AT_LINE_START.sub(b"", block) if b"\xef" in block and codecs.BOM_UTF8 in block else block

    def _whole_lines(self) -> Iterator[bytes]:
        held: list[bytes | memoryview] = []
        size = 0
        for block in self._blocks:
            # A carriage return at the very end may be half of a line end.
            end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, len(block) - 1) + 1
            if end:
                yield b"".join([*held, memoryview(block)[:end]]) if size else block[:end]
                held, size = [], 0
            held.append(block[end:])
            size += len(block) - end
            if size > MAX_RECORD_BYTES:
                raise FileFault(
                    f"a line is longer than {RECORD_LIMIT}. Check serialization.format and content.encoding."
                )
        # DOS tools end a file with Ctrl-Z.
        if last := b"".join(held).rstrip(b"\x1a"):
            self.ends_mid_line = not last.endswith(b"\r")
            yield last + b"\n"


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


def count_lines(data: bytes) -> int:
    count = data.count(b"\n")
    return count + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else count
