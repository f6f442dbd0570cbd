"""`extends`: a pipeline's file on top of a template. Maps merge, anything else replaces, and a null takes a key out."""

import posixpath
from pathlib import Path
from typing import Any

from flow_defs.problems import DefinitionError, Problem
from flow_defs.spec.document import Document, read_document
from flow_defs.spec.model import Key, NullText

EXTENDS = "extends"
_MOST_TEMPLATES = 10


def template_of(document: Document) -> str | None:
    """Its path in the project."""
    named = document.data.get(EXTENDS) if isinstance(document.data, dict) else None
    if named is None or isinstance(named, NullText):
        return None
    file = posixpath.normpath(named.replace("\\", "/")) if isinstance(named, str) else "/"
    if file.startswith(("/", "../")):
        raise _refusal(document, "give one file, by its path in the project, such as templates/claims.yaml")
    return file


def with_templates(root: Path, document: Document) -> tuple[Document, list[Problem]]:
    """Also gives the templates' repeated keys. Raises DefinitionError if one cannot be used."""
    chain, problems = [document], []
    while file := template_of(chain[-1]):
        if file in (above.file for above in chain) or len(chain) > _MOST_TEMPLATES:
            raise _refusal(chain[-1], f"templates go round in a circle, or are more than {_MOST_TEMPLATES} deep")
        if not (root / file).is_file():
            raise _refusal(chain[-1], f"the project has no file {file}; the path starts at the folder of flow.yaml")
        template, repeated = read_document(root / file, file)
        if not isinstance(template.data, dict):
            raise _refusal(chain[-1], f"{file} has no keys and values")
        chain.append(template)
        problems += repeated
    if len(chain) == 1:
        return document, []
    merged = Document(document.file, {})
    for layer in reversed(chain):
        # Two pipelines of one name would share their history.
        merged.data.pop("name", None)
        merged.data = _Overlay(merged, layer).of(merged.data, layer.data, ())
    merged.data[EXTENDS] = template_of(document)
    merged.templates = tuple(template.file for template in chain[1:])
    return merged, problems


def _refusal(document: Document, message: str) -> DefinitionError:
    return DefinitionError([document.problem((EXTENDS,), message)])


class _Overlay:
    """Lays one file over what is merged so far, and notes for each key which file has it, on which line."""

    def __init__(self, merged: Document, layer: Document) -> None:
        self._merged = merged
        self._layer = layer

    def of(self, below: Any, above: Any, key: Key) -> Any:
        if len(key) == 3 and key[:2] == ("source", "schema") and below is not None:
            # `date` is short for `{type: date}`, in either file.
            below, above = ({"type": field} if isinstance(field, str) else field for field in (below, above))
        self._note(key)
        if isinstance(above, list):
            return [self.of(None, item, (*key, index)) for index, item in enumerate(above)]
        if not isinstance(above, dict):
            return above
        merged = dict(below) if isinstance(below, dict) else {}
        for name, value in above.items():
            if isinstance(value, NullText) and name in merged:
                # A key whose lines were commented out says nothing.
                if value:
                    del merged[name]
            else:
                merged[name] = self.of(merged.get(name), value, (*key, name))
        return merged

    def _note(self, key: Key) -> None:
        self._merged.lines[key] = self._layer.line(*key) or 1
        self._merged.origins[key] = self._layer.file
