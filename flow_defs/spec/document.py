"""YAML with line numbers.

Every scalar stays the text that was typed, and the models convert it. So `no` is a name, `14:30` a time and
`007` a code, whatever YAML would make of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from flow_defs.problems import DefinitionError, Problem
from flow_defs.spec.model import Key, NullText

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_NODES = 500_000

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass
class Document:
    file: str
    data: Any = None
    lines: dict[Key, int] = field(default_factory=dict)
    # For the keys that come from a template, its file.
    origins: dict[Key, str] = field(default_factory=dict)
    templates: tuple[str, ...] = ()
    # The data before its variables were replaced.
    as_written: Any = None

    def file_of(self, *key: str | int) -> str:
        """The file that has `line`."""
        written = next((key[:end] for end in range(len(key), -1, -1) if key[:end] in self.lines), ())
        return self.origins.get(written, self.file)

    def line(self, *key: str | int) -> int | None:
        """The line of this key, or of the nearest one above it that was written."""
        return next((self.lines[key[:end]] for end in range(len(key), -1, -1) if key[:end] in self.lines), None)

    def problem(self, key: Key, message: str) -> Problem:
        where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")
        file, message = self.file_of(*key), f"{where}: {message}" if where else message
        return Problem(file, self.line(*key), message if file == self.file else f"{message} (as used by {self.file})")


def read_document(path: Path, file: str) -> tuple[Document, list[Problem]]:
    """The document and its repeated keys. Raises DefinitionError if it cannot be read at all."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DefinitionError([Problem(file, None, f"the file is larger than {MAX_BYTES >> 20} MB")])
        return parse_document(path.read_bytes(), file)
    except OSError as error:
        raise DefinitionError([Problem(file, None, f"cannot be read: {error.strerror}")]) from None


def parse_document(content: bytes | str, file: str) -> tuple[Document, list[Problem]]:
    try:
        builder = _Builder(file, yaml.parse(content, Loader=_Loader))
        return builder.build(), builder.problems
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if "scanning" in (error.context or "") else error.problem_mark
        hint = "Indent with spaces, and put quotes around a value that holds : # { [ , or starts with * % @ or a quote."
        message = f"this is not valid YAML: {error.problem}. {hint}"
        raise DefinitionError([Problem(file, mark.line + 1 if mark else None, message)]) from None
    except yaml.YAMLError:
        raise DefinitionError([Problem(file, None, "this is not UTF-8 text; save the file as UTF-8")]) from None


def _line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    def __init__(self, file: str, events: Iterator[Any]) -> None:
        self.document = Document(file)
        self.problems: list[Problem] = []
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._nodes = 0

    def build(self) -> Document:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                data = self._node(next(self._events), ())
                if isinstance(data, NullText):
                    continue
                if self.document.data is not None:
                    raise self._refusal(event, "a file holds one YAML document; move this one to a file of its own")
                self.document.data = data
        return self.document

    def _refusal(self, event: Any, message: str) -> DefinitionError:
        return DefinitionError([Problem(self.document.file, _line_of(event), message)])

    def _node(self, event: Any, key: Key) -> Any:
        self.document.lines.setdefault(key, _line_of(event))
        nodes_before = self._nodes
        self._nodes += 1
        if len(key) > MAX_DEPTH or self._nodes > MAX_NODES:
            raise self._refusal(event, f"a file holds at most {MAX_NODES:,} values, at most {MAX_DEPTH} levels deep")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refusal(event, 'a value that starts with * needs quotes, as in "*.csv"')
            value, size = self._anchors[event.anchor]
            self._nodes += size
            return value
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in ("", "~", "null", "Null", "NULL")
            value = NullText(event.value) if is_null else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._node(item, (*key, len(value))))
        else:
            value = self._mapping(key)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._nodes - nodes_before)
        return value

    def _mapping(self, key: Key) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(name := next(self._events), yaml.MappingEndEvent):
            if not isinstance(name, yaml.ScalarEvent):
                raise self._refusal(name, "a key is plain text; put quotes around a value that starts with { or [")
            self.document.lines[(*key, name.value)] = _line_of(name)
            value = self._node(next(self._events), (*key, name.value))
            if name.value == "<<":
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise self._refusal(name, "<< merges a mapping, or a list of them")
                    merged = base | merged
                continue
            if name.value in own:
                self.problems.append(self.document.problem((*key, name.value), "this key appears twice"))
            own[name.value] = value
        return merged | own
