"""Reads many records at once by a pattern learnt from one of them.

JSON parsers turn 1.10 into 1.1 and hide repeated keys. A pattern that lists one record's keys both validates the
records like it and hands over their values as written. It accepts only what `read_record` reads the same way.
"""

import json
import re
from dataclasses import dataclass

import polars as pl

from flow_defs.formats.objects.routes import Route, read_record
from flow_defs.formats.objects.syntax import NOT_FINITE, SPACE, WHITESPACE, levels_of, members, value_pattern
from flow_defs.records.batch import BadRecord

_MOST_LEVELS = 4
_LONGEST_SEGMENT = 50_000
# Past these, the regex engine leaves its fast one-pass mode, so a wide record is matched in segments.
_GROUPS_AT_ONCE = 14
_SEGMENT_LENGTH = 4_000


class _NoPattern(Exception):
    """Records like this one are read one by one."""


@dataclass(frozen=True)
class RecordShape:
    segments: tuple[str, ...]
    groups: dict[str, int]
    extra: tuple[str, ...]

    def read(self, texts: pl.Series) -> tuple[pl.Series, dict[str, pl.Series]]:
        """Which texts have this shape, and for those the raw JSON of each field."""
        found: dict[str, pl.Series] = {}
        *leading, last = self.segments
        for segment in leading:
            found |= texts.str.extract_groups(f"^(?P<all>{segment})").struct.unnest().to_dict()
            texts = texts.str.strip_prefix(found["all"])
        found |= texts.str.extract_groups(rf"^{last}(?P<end>\}}){SPACE}$").struct.unnest().to_dict()
        fits = found["end"].is_not_null()
        tokens = {name: found[f"g{number}"] for name, number in self.groups.items()}
        return fits, tokens if fits.all() else {name: column.filter(fits) for name, column in tokens.items()}


def shape_of(sample: str, root: Route) -> RecordShape | None:
    groups: dict[str, int] = {}
    try:
        _, extra = read_record(sample, root)
        parts = _members(sample.strip(WHITESPACE), root, groups)
    except (BadRecord, _NoPattern):
        return None
    segments = [rf"{SPACE}\{{{SPACE}"]
    for index, part in enumerate(parts):
        longer = segments[-1] + part
        if index and (longer.count("(?P<") > _GROUPS_AT_ONCE or len(longer) > _SEGMENT_LENGTH):
            segments.append("")
        segments[-1] += part
        if index + 1 < len(parts):
            segments[-1] += f",{SPACE}"
    return RecordShape(tuple(segments), groups, tuple(extra)) if max(map(len, segments)) < _LONGEST_SEGMENT else None


def _members(raw: str, route: Route, groups: dict[str, int]) -> list[str]:
    if raw[0] != "{":
        raise _NoPattern
    return [
        f"{_key(key, raw)}{SPACE}:{SPACE}{_value(value, route.child(key) or Route(), groups)}{SPACE}"
        for key, value in members(raw)
    ]


def _key(key: str, raw: str) -> str:
    written = json.dumps(key, ensure_ascii=False)
    return pl.escape_regex(written if written in raw else json.dumps(key))


def _value(raw: str, route: Route, groups: dict[str, int]) -> str:
    takers = [*route.fields, *route.below()] if raw == "null" else route.fields
    if any(name in groups for name in takers):
        raise _NoPattern
    number = len(groups)
    groups.update(dict.fromkeys(takers, number))
    if route.children:
        inside = "" if raw == "null" else f",{SPACE}".join(_members(raw, route, groups))
        pattern = "null" if raw == "null" else rf"\{{{SPACE}{inside}\}}"
    elif len(levels := levels_of(raw)) <= _MOST_LEVELS:
        pattern = f"(?:{NOT_FINITE})" if re.fullmatch(NOT_FINITE, raw) else value_pattern(levels)
    else:
        raise _NoPattern
    return f"(?P<g{number}>{pattern})" if takers else pattern
