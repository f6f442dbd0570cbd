"""Changes a user's YAML file, keeping its comments and layout."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.representer import RoundTripRepresenter
from ruamel.yaml.util import load_yaml_guess_indent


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


@contextmanager
def editing(path: Path) -> Iterator[CommentedMap]:
    """The file's top mapping, with every scalar as text. It is written back when the block ends."""
    text = path.read_text(encoding="utf-8-sig")
    yaml = YAML()
    yaml.Constructor, yaml.Representer = _Constructor, _Representer
    yaml.preserve_quotes = True
    yaml.width = 4096
    _, indent, offset = load_yaml_guess_indent(text)
    if offset is not None:
        yaml.indent(mapping=2, sequence=max(indent, offset + 2), offset=offset)
    data = yaml.load(text) or CommentedMap()
    yield data
    output = io.StringIO()
    yaml.dump(data, output)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(output.getvalue(), encoding="utf-8", newline="\r\n" if b"\r\n" in path.read_bytes() else "\n")
    shutil.copymode(path, draft)
    draft.replace(path.resolve())


def section(parent: CommentedMap, key: str) -> CommentedMap:
    """The mapping under a key, made if it is missing or empty."""
    if not isinstance(parent.get(key), CommentedMap):
        parent[key] = CommentedMap()
    child: CommentedMap = parent[key]
    return child
