"""Reads many records at once by a pattern learnt from one of them.

JSON parsers turn 1.10 into 1.1 and hide repeated keys. A pattern that spells out one record's keys both validates the
records like it and hands over their values as written. It accepts only what `read_record` reads the same way.
"""

import json
import re
from dataclasses import dataclass

import polars as pl

from flow_defs.formats.objects.routes import BadRecord, Route, read_record
from flow_defs.formats.objects.syntax import SPACE, WHITESPACE, levels_of, members, value_pattern

_MOST_LEVELS = 4
_LONGEST_PATTERN = 100_000
# With more groups than this, the regex engine leaves its fast one-pass mode.
_GROUPS_AT_ONCE = 15
_GROUP = re.compile(r"\(\?P<g(\d+)>")


class _NoPattern(Exception):
    """Records like this one are read one by one."""


@dataclass(frozen=True)
class Shape:
    pattern: str
    groups: dict[str, int]
    extra: tuple[str, ...]

    def matches(self, texts: pl.Series) -> pl.Series:
        return texts.str.contains(_GROUP.sub("(?:", self.pattern))

    def tokens(self, texts: pl.Series) -> dict[str, pl.Series]:
        """For texts that match."""
        numbers = sorted(set(self.groups.values()))
        found: dict[str, pl.Series] = {}
        for start in range(0, len(numbers), _GROUPS_AT_ONCE):
            groups = texts.str.extract_groups(self._capturing(numbers[start : start + _GROUPS_AT_ONCE]))
            found |= groups.struct.unnest().to_dict()
        return {name: found[f"g{number}"] for name, number in self.groups.items()}

    def _capturing(self, numbers: list[int]) -> str:
        return _GROUP.sub(lambda group: group[0] if int(group[1]) in numbers else "(?:", self.pattern)


def shape_of(sample: str, root: Route) -> Shape | None:
    groups: dict[str, int] = {}
    try:
        _, extra = read_record(sample, root)
        pattern = f"^{SPACE}{_object(sample.strip(WHITESPACE), root, groups)}{SPACE}$"
    except (BadRecord, _NoPattern):
        return None
    return Shape(pattern, groups, tuple(extra)) if len(pattern) < _LONGEST_PATTERN else None


def _object(raw: str, route: Route, groups: dict[str, int]) -> str:
    if raw[0] != "{":
        raise _NoPattern
    parts = [
        f"{_key(key, raw)}{SPACE}:{SPACE}{_value(value, route.child(key) or Route(), groups)}{SPACE}"
        for key, value in members(raw)
    ]
    return rf"\{{{SPACE}{f',{SPACE}'.join(parts)}\}}"


def _key(key: str, raw: str) -> str:
    spelling = json.dumps(key, ensure_ascii=False)
    spelling = spelling if spelling in raw else json.dumps(key)
    return "".join(character if character.isalnum() else f"\\x{{{ord(character):x}}}" for character in spelling)


def _value(raw: str, route: Route, groups: dict[str, int]) -> str:
    takers = [*route.fields, *route.below()] if raw == "null" else route.fields
    if any(name in groups for name in takers):
        raise _NoPattern
    number = len(groups)
    groups.update(dict.fromkeys(takers, number))
    if route.children:
        pattern = "null" if raw == "null" else _object(raw, route, groups)
    elif len(levels := levels_of(raw)) <= _MOST_LEVELS:
        pattern = value_pattern(levels)
    else:
        raise _NoPattern
    return f"(?P<g{number}>{pattern})" if takers else pattern
