"""Streams of whole lines: a position in one, and the lines at its end."""

from collections import deque
from collections.abc import Iterable, Iterator

from flow_defs.formats.input_file import InputFile
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.text import LINE_END, count_lines


class Lines:
    """A position in a stream of whole lines, with as much read ahead as was asked for."""

    def __init__(self, blocks: Iterator[bytes], line: int = 1) -> None:
        self._blocks = blocks
        self.buffer = b""
        self.position = 0
        self.line = line

    def fill(self, size: int) -> bool:
        """Reads ahead until `size` bytes are held, if the stream has them. True if any were read."""
        held = len(self.buffer) - self.position
        if held >= size:
            return False
        blocks = []
        # A margin, so that the buffer is not copied anew for every line.
        while held < size * 1.25 and (block := next(self._blocks, None)) is not None:
            blocks.append(block)
            held += len(block)
        if blocks:
            self.buffer, self.position = b"".join(filter(None, [self.buffer[self.position :], *blocks])), 0
        return bool(blocks)

    def more(self) -> bool:
        self.fill(1)
        return self.position < len(self.buffer)

    def line_end(self, start: int) -> int:
        found = LINE_END.search(self.buffer, start)
        return found.end() if found else len(self.buffer)

    def take(self, end: int) -> bytes:
        data = self.buffer[self.position : end]
        self.position = end
        self.line += count_lines(data)
        return data

    def next_line(self) -> tuple[int, bytes]:
        """The next line's number, and the line with its end. The line is empty once the stream is over."""
        self.more()
        return self.line, self.take(self.line_end(self.position))

    def rest(self) -> Iterator[bytes]:
        yield self.buffer[self.position :]
        yield from self._blocks


class Tail:
    """Holds back the last `count` lines. Lines at the very end made only of `blank` characters are not counted."""

    def __init__(self, blocks: Iterable[bytes], count: int, blank: bytes) -> None:
        self._blocks = blocks
        self._count = count
        self._blank = blank + b"\r\n"
        # Known once the body has been read.
        self.lines: list[bytes] = []

    def body(self) -> Iterator[bytes]:
        held: deque[tuple[bytes, int]] = deque()
        held_lines = 0
        blanks: list[bytes] = []
        for block in self._blocks:
            content = len(block.rstrip(self._blank))
            if not content:
                blanks.append(block)
                continue
            line_end = LINE_END.search(block, content)
            end = line_end.end() if line_end else len(block)
            for data in (*blanks, block[:end]):
                held.append((data, count_lines(data)))
                held_lines += held[-1][1]
            blanks = [block[end:]]
            while held_lines - held[0][1] >= self._count:
                held_lines -= held[0][1]
                yield held.popleft()[0]
        last = b"".join(data for data, _ in held).splitlines(keepends=True)
        self.lines = last[-self._count :]
        yield b"".join(last[: -self._count])


def text_of_line(line: bytes) -> str:
    return line.rstrip(b"\r\n").decode()


def take_control_header(lines: Lines, blank: bytes, file: InputFile, options: ReadOptions) -> None:
    """Checks and skips the first line that is not blank, if the pipeline expects a control line."""
    if options.complete.header:
        number, line = lines.next_line()
        while line and not line.strip(blank + b"\r\n"):
            number, line = lines.next_line()
        file.check_control_line("header", text_of_line(line), options)
        file.skip(number, text_of_line(line))
