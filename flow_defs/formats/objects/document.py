"""Streams the records out of a JSON document, holding one at a time."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from flow_defs.formats.columns import fold
from flow_defs.formats.cutting import LineRun
from flow_defs.formats.limits import MAX_RECORD_BYTES, RECORD_LIMIT
from flow_defs.formats.objects.routes import steps_of
from flow_defs.formats.objects.syntax import SKIPPER, TOO_DEEP
from flow_defs.records.batch import FileFault

_NOT_SPACE = re.compile(r"[^ \t\r\n]")
# No string holds a raw line break, so this only touches layout.
_INDENT = re.compile(r"[\r\n][ \t\r\n]*")
# A token cut off by the end of the buffer fails within this many characters of it.
_MARGIN = 16
# A shorter list would not earn back the import of NumPy. Where the quick way fails, it is not tried for each record.
BULK_FROM_RECORD, _RECORDS_BETWEEN_TRIES = 10_000, 1_000
_WINDOW_CHARACTERS = 1 << 18


class JsonDocument:
    """A file of JSON values. It may hold several one after another, so JSON Lines named .json reads too."""

    def __init__(self, blocks: Iterator[str], record_path: str | None) -> None:
        self._blocks = blocks
        self._record_path = record_path
        self._text = ""
        self._position = 0
        self._counted = 0
        self._line = 1
        self._last_record = 0
        self._reached = False
        self._until_bulk = BULK_FROM_RECORD

    def records(self) -> Iterator[LineRun]:
        steps = [fold(step) for step in steps_of(self._record_path or "")]
        if not self._peek():
            raise FileFault("the file holds no JSON.")
        while self._peek():
            self._reached = False
            yield from self._walk(steps)
            if not self._reached:
                raise FileFault(
                    f"nothing lies at {self._record_path} in the JSON that ends on line {self._current_line()}. "
                    "Check serialization.record_path."
                )

    def _walk(self, steps: Sequence[str]) -> Iterator[LineRun]:
        """The records that the steps of the record path lead to, in the next value."""
        opening = self._peek()
        if not steps:
            self._reached = True
            if opening == "[":
                for _ in self._items("]"):
                    yield self._many_records() or self._record()
            elif opening == "n" and self._record_path:
                self._value()  # Many services write an empty list as null.
            else:
                yield self._record()
        elif opening == "{":
            yield from self._walk_object(steps)
        elif opening == "[":
            yield from self._walk_list(steps)
        else:
            self._value()

    def _walk_object(self, steps: Sequence[str]) -> Iterator[LineRun]:
        for _ in self._items("}"):
            if self._peek() != '"':
                raise self._invalid("Expecting property name enclosed in double quotes")
            key = self._value()[0]
            self._expect(":")
            if fold(key) == steps[0]:
                yield from self._walk(steps[1:])
            else:
                self._value()

    def _walk_list(self, steps: Sequence[str]) -> Iterator[LineRun]:
        # A step that is no index applies to every element, as in a list of pages.
        self._reached = True
        for index, _ in enumerate(self._items("]")):
            if steps[0] in ("*", str(index)):
                yield from self._walk_element(steps[1:])
            elif not steps[0].isdigit() and self._peek() == "{":
                yield from self._walk_element(steps)
            else:
                self._reached = self._reached and steps[0].isdigit()
                self._value()

    def _walk_element(self, steps: Sequence[str]) -> Iterator[LineRun]:
        others, self._reached = self._reached, False
        yield from self._walk(steps)
        self._reached = self._reached and others

    def _items(self, closing: str) -> Iterator[None]:
        self._position += 1
        if self._peek() == closing:
            self._position += 1
            return
        yield None
        while self._expect("," + closing) == ",":
            yield None

    def _many_records(self) -> LineRun | None:
        self._until_bulk -= 1
        if self._until_bulk > 0 or self._peek() != "{":
            return None
        from flow_defs.formats.objects.bulk import listed_objects

        if len(self._text) - self._position < _WINDOW_CHARACTERS // 4:
            self._read_more()
        window = self._text[self._position : self._position + _WINDOW_CHARACTERS]
        data = window.encode()
        found = listed_objects(data, self._current_line(), self._last_record)
        if found is None:
            self._until_bulk = _RECORDS_BETWEEN_TRIES
            return None
        run, self._line = found
        self._position = self._counted = self._position + len(window) - len(data[len(run.data) - 1 :].decode())
        self._last_record = int(run.lines[-1])
        return run

    def _record(self) -> LineRun:
        self._peek()
        # A line identifies a record, so those that share one take the next free numbers.
        self._last_record = max(self._current_line(), self._last_record + 1)
        raw = self._value()[1]
        if "\n" in raw or "\r" in raw:
            raw = _INDENT.sub("", raw)
        return LineRun(self._last_record, 1, raw.encode() + b"\n")

    def _value(self) -> tuple[Any, str]:
        self._peek()
        while True:
            try:
                value, end = SKIPPER.raw_decode(self._text, self._position)
            except RecursionError:
                raise self._invalid(TOO_DEEP) from None
            except json.JSONDecodeError as error:
                cut_off = error.pos > len(self._text) - _MARGIN or error.msg.startswith("Unterminated string")
                if cut_off and self._read_more():
                    continue
                self._position = error.pos
                raise self._invalid(_reason(error)) from None
            if end < len(self._text) - _MARGIN or not self._read_more():
                raw, self._position = self._text[self._position : end], end
                return value, raw

    def _expect(self, marks: str) -> str:
        found = self._peek()
        if not found or found not in marks:
            raise self._invalid(f"Expecting {' or '.join(map(repr, marks))}")
        self._position += 1
        return found

    def _peek(self) -> str:
        while not (found := _NOT_SPACE.search(self._text, self._position)):
            self._position = len(self._text)
            if not self._read_more():
                return ""
        self._position = found.start()
        return found[0]

    def _read_more(self) -> bool:
        """Doubles what is held, so that a long value is not scanned again and again."""
        held = len(self._text) - self._position
        if held > MAX_RECORD_BYTES:
            raise FileFault(
                f"the JSON value on line {self._current_line()} is larger than {RECORD_LIMIT}. "
                "If it holds the list of records, set serialization.record_path."
            )
        blocks, size = [], 0
        while size <= min(held, MAX_RECORD_BYTES - held) and (block := next(self._blocks, None)) is not None:
            blocks.append(block)
            size += len(block)
        if blocks:
            self._current_line()
            # The last character stays, in case it is the first half of a line end.
            start = max(self._position - 1, 0)
            self._text = "".join([self._text[start:], *blocks])
            self._position = self._counted = self._position - start
        return bool(blocks)

    def _current_line(self) -> int:
        text, start, end = self._text, self._counted, self._position
        self._line += text.count("\n", start, end) + text.count("\r", start, end)
        self._line -= text.count("\r\n", max(start - 1, 0), end)
        self._counted = end
        return self._line

    def _invalid(self, reason: str) -> FileFault:
        return FileFault(_not_json(self._current_line(), reason))


def fault_of(record: str, line: int) -> str | None:
    """Why a record that was cut out by its brackets makes the whole file invalid."""
    try:
        SKIPPER.decode(record)
    except RecursionError:
        return _not_json(line, TOO_DEEP)
    except json.JSONDecodeError as error:
        return _not_json(line, _reason(error))
    return None


def _reason(error: json.JSONDecodeError) -> str:
    return error.msg.removesuffix(" at").removesuffix(" starting")


def _not_json(line: int, reason: str) -> str:
    return (
        f"the file is not valid JSON, or is cut short, at line {line}: {reason}. "
        "If each line is a record, set serialization.format to jsonl, so that only bad lines are rejected."
    )
