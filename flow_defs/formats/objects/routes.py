"""Where each field lies in nested data, and one record read by that map."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from flow_defs.formats.columns import fold
from flow_defs.formats.limits import MAX_COLUMNS, MAX_RECORD_BYTES, RECORD_LIMIT
from flow_defs.formats.objects.syntax import WHITESPACE, flaw_in, members
from flow_defs.records.batch import BadRecord
from flow_defs.spec.fields import SchemaField

_NOTHING = ('""', "[]")
_folded = lru_cache(maxsize=4096)(fold)


@dataclass
class Route:
    """The fields that take the value here, and the keys that lead to others."""

    fields: list[str] = field(default_factory=list)
    children: dict[str, "Route"] = field(default_factory=dict)

    def child(self, key: str) -> "Route | None":
        return self.children.get(_folded(key) if len(key) < 256 else fold(key))

    def below(self) -> Iterator[str]:
        for child in self.children.values():
            yield from child.fields
            yield from child.below()


def steps_of(path: str) -> list[str]:
    """The keys and indexes of a path. `$.items[0].sku` and `items.0.sku` are the same path."""
    return [step for step in re.split(r"[.\[\]]", re.sub(r"^\$(?=[.\[]|$)", "", path.strip())) if step]


def routes_of(fields: Mapping[str, SchemaField]) -> Route:
    root = Route()
    for name, settings in fields.items():
        for path in (settings.path or name, *settings.aliases):
            nested = path == settings.path or re.fullmatch(r"[^.]+(\.[^.]+)+", path)
            # A key may itself hold dots, as in flattened exports.
            for steps in ([path], (nested and steps_of(path)) or [path]):
                route = root
                for step in steps:
                    route = route.children.setdefault(fold(step), Route())
                if name not in route.fields:
                    route.fields.append(name)
    return root


def read_record(text: str, root: Route) -> tuple[dict[str, str], list[str]]:
    """The raw JSON of each field that the record has, and its keys that no field uses."""
    text = text.strip(WHITESPACE).removeprefix("\ufeff")
    if not text:
        raise BadRecord("empty_record", "the record is empty.")
    if len(text) > MAX_RECORD_BYTES:
        raise BadRecord("too_large", f"the record is larger than {RECORD_LIMIT}.")
    if flaw := flaw_in(text, allows_nan=True):
        raise BadRecord("invalid_json", f"the record is not valid JSON: {flaw}.")
    text = text.strip(WHITESPACE)
    if text[0] != "{":
        raise BadRecord("not_an_object", "the record is not a JSON object.")
    tokens: dict[str, str] = {}
    extra = collect(text, root, tokens)
    if len(extra) > MAX_COLUMNS:
        raise BadRecord("too_large", f"the record has more keys than the limit of {MAX_COLUMNS:,}.")
    return tokens, extra


def collect(container: str, route: Route, tokens: dict[str, str]) -> list[str]:
    unused = []
    for key, raw in members(container):
        child = route.child(key)
        if child is None:
            unused.append(key)
            continue
        for name in child.fields:
            _keep(name, raw, tokens)
        if child.children:
            _descend(raw, child, tokens)
    return unused


def _descend(raw: str, route: Route, tokens: dict[str, str]) -> None:
    if raw == "null":
        for name in dict.fromkeys(route.below()):
            tokens.setdefault(name, raw)
    elif raw[0] == "{" or (raw[0] == "[" and any(map(str.isdigit, route.children))):
        collect(raw, route, tokens)
    elif raw not in _NOTHING and not route.fields:
        name = next(route.below())
        raise BadRecord("bad_path", f"the `path` of {name} leads through a value that is not an object.")


def _keep(name: str, raw: str, tokens: dict[str, str]) -> None:
    if name in tokens:
        raise BadRecord("duplicate_key", f"more than one key of the record matches the field {name}.")
    tokens[name] = raw
