"""Changes a user's YAML file, keeping its comments and layout."""

import io
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from flow_defs.spec.document import parse_document


class _AsTyped(str):
    """A scalar that YAML would convert, and write back in another spelling (`TRUE`, `null`, `2026-1-2`)."""

    tag: str


class _Constructor(RoundTripConstructor):
    def construct_as_typed(self, node: Any) -> _AsTyped:
        text = _AsTyped(node.value)
        text.tag = node.tag
        return text


class _Representer(RoundTripRepresenter):
    def represent_as_typed(self, text: _AsTyped) -> Any:
        return self.represent_scalar(text.tag, str(text))


for _name in ("null", "bool", "int", "float", "timestamp"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_name}", _Constructor.construct_as_typed)
_Representer.add_representer(_AsTyped, _Representer.represent_as_typed)
# Spelt out, since a key with nothing after it would leave a template's value standing.
_Representer.add_representer(type(None), SafeRepresenter.represent_none)


@dataclass(frozen=True)
class _TopLevelKey:
    """The lines of one top-level key, and the comments and blank lines between it and the next."""

    body: str
    gap: str


@contextmanager
def editing(path: Path) -> Iterator[CommentedMap]:
    """The file's top mapping, with every scalar as text. The keys that the block changes are written back."""
    path = path.resolve()
    content = path.read_bytes()
    text = content.decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n") + "\n"
    yaml = _yaml_indented_like(text)
    is_block = isinstance(whole := yaml.load(text), CommentedMap) and not whole.fa.flow_style()
    head, entries, ending = _split(text) if is_block else ("", {}, "")
    data = yaml.load("".join(entry.body for entry in entries.values())) if is_block else whole or CommentedMap()
    before = _dump(yaml, data)
    yield data
    edited = _dump(yaml, data)
    if is_block:
        # ruamel.yaml respaces what it writes, so an entry that did not change keeps its own text.
        old, new = _split(before)[1], _split(edited)[1]
        edited = head
        for key, entry in new.items():
            edited += entries[key].body if entry == old.get(key) else entry.body
            edited += entries[key].gap if key in entries else ""
        edited += ending
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.touch(0o600)
    encoding = "utf-8-sig" if content.startswith(b"\xef\xbb\xbf") else "utf-8"
    draft.write_text(edited, encoding=encoding, newline="\r\n" if b"\r\n" in content else "\n")
    shutil.copymode(path, draft)
    draft.replace(path)


def _yaml_indented_like(text: str) -> YAML:
    yaml = YAML()
    yaml.Constructor, yaml.Representer = _Constructor, _Representer
    yaml.preserve_quotes = True
    yaml.width = 4096
    nested = re.search(r"^\w+:.*\n( +)\w", text, re.MULTILINE)
    listed = re.search(r"^\w+:.*\n( *)- ", text, re.MULTILINE)
    offset = len(listed[1]) if listed else 2
    yaml.indent(mapping=len(nested[1]) if nested else 2, sequence=offset + 2, offset=offset)
    return yaml


def _dump(yaml: YAML, data: CommentedMap) -> str:
    output = io.StringIO()
    yaml.dump(data, output)
    return output.getvalue()


def _split(text: str) -> tuple[str, dict[str | int, _TopLevelKey], str]:
    """What stands above the first key, the entries, and any marker that ends the document."""
    lines = re.findall(r".*\n", text)
    starts = {key[0]: line - 1 for key, line in parse_document(text, "")[0].lines.items() if len(key) == 1}
    first = min(starts.values(), default=0)
    last = next((n for n in range(first, len(lines)) if re.match(r"(\.\.\.|---)\s", lines[n])), len(lines))
    entries = {}
    for key, (start, end) in zip(starts, pairwise([*starts.values(), last]), strict=True):
        gap = end
        while not lines[gap - 1].strip() or lines[gap - 1].startswith("#"):
            gap -= 1
        entries[key] = _TopLevelKey("".join(lines[start:gap]), "".join(lines[gap:end]))
    return "".join(lines[:first]), entries, "".join(lines[last:])


def section(parent: CommentedMap, key: str) -> CommentedMap:
    """The mapping under a key, made if it is missing or empty."""
    if not isinstance(parent.get(key), CommentedMap):
        parent[key] = CommentedMap()
    child: CommentedMap = parent[key]
    return child


def set_list(parent: CommentedMap, key: str, items: Sequence[str]) -> None:
    """Items that stay keep their place, their quotes and their comments."""
    listed = parent.get(key)
    # A list with an anchor may stand for other keys too.
    if not items or not isinstance(listed, CommentedSeq) or listed.anchor.value:
        listed = parent[key] = CommentedSeq()
        listed.fa.set_flow_style()
    for index in reversed(range(len(listed))):
        if listed[index] not in items:
            del listed[index]
    listed.extend(DoubleQuotedScalarString(item) if ":" in item else item for item in items if item not in listed)
