"""A pipeline's `source.path`: which files it takes, and the fields that their paths give."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from urllib.parse import unquote

from flow_defs.problems import FlowError
from flow_defs.records.split import PathFields
from flow_defs.spec.path_fields import DIRECTIVES, Placeholder, field_types, tokens
from flow_defs.spec.patterns import Pattern, wildcard_regex

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class AmbiguousPathError(FlowError):
    pass


class SourcePaths:
    def __init__(self, patterns: Sequence[str]) -> None:
        self.types = field_types(patterns)
        self._patterns = [_FieldPattern(text, self.types) for text in patterns]
        self.globs = [pattern.glob for pattern in self._patterns]

    def matches(self, path: str) -> bool:
        return any(pattern.matches(path) for pattern in self._patterns)

    def takes(self, path: str) -> bool:
        """Whether a listing has this file, as one that matches or one that nearly does."""
        return any(pattern.is_near(path) for pattern in self._patterns)

    def fields(self, path: str) -> PathFields:
        """Of a path that matches. A pattern with more fields goes before one with fewer."""
        if not self.types:
            return {}
        readings = [reading for pattern in self._patterns for reading in pattern.readings(path)]
        most = max(map(len, readings), default=0)
        first, *others = [reading for reading in readings if len(reading) == most] or [{}]
        for other in others:
            if differing := [name for name in self.types if first.get(name) != other.get(name)]:
                raise AmbiguousPathError(
                    f"source.path can read {{{differing[0]}}} in this path in two ways. "
                    "Make the pattern stricter, or rename the file."
                )
        return {name: first.get(name) for name in self.types}


class _FieldPattern:
    def __init__(self, text: str, types: dict[str, str]) -> None:
        self._types = types
        self._tokens = tokens(text)
        self._placeholders = [index for index, token in enumerate(self._tokens) if isinstance(token, Placeholder)]
        self.glob = Pattern(_as_glob(self._tokens))

    def matches(self, path: str) -> bool:
        return bool(self.readings(path)) if self._placeholders else self.glob.matches(path)

    def is_near(self, path: str) -> bool:
        if not self._placeholders:
            return self.glob.takes(path)
        return self._loose_glob.takes(path.lower())

    def readings(self, path: str) -> list[PathFields]:
        """With wildcards that take the most and the least. If the two agree, there is only one."""
        if not self._placeholders:
            return [{}] if self.glob.matches(path) else []
        readings = []
        for match in filter(None, (regex.fullmatch(path) for regex in self._regexes)):
            with suppress(ValueError):
                readings.append(self._values(match))
        return readings

    @cached_property
    def _loose_glob(self) -> Pattern:
        """Any text for a field, any case or separator, and anything around the name: `Copy of a (1).csv.gz`."""
        folder, slash, name = self.glob.text.lower().rpartition("/")
        stem, dot, extension = name.rpartition(".")
        if dot and stem != "**":
            stem = re.sub(r"(\[[^\]]*\])|[-_ ]", lambda found: found[1] or "[-_ ]", stem.rstrip("*"))
            name = f"{stem if stem.startswith('*') or not stem else '*' + stem}*.{extension.rstrip('*')}*"
        return Pattern(folder + slash + name)

    @cached_property
    def _regexes(self) -> list[re.Pattern[str]]:
        return [re.compile(self._regex(laziness), re.DOTALL) for laziness in ("", "?")]

    def _regex(self, lazy: str) -> str:
        parts: list[str] = []
        name_starts = max((index for index, token in enumerate(self._tokens) if token == "/"), default=-1) + 1
        is_extension = False
        for index, token in enumerate(self._tokens):
            is_extension = is_extension or (token == "." and index >= name_starts)
            if isinstance(token, Placeholder):
                parts.append(self._group(index, token, lazy))
            elif token == "/" and self._spans_folders(index - 1):
                parts[-1] = f"(?:[^/]*/)*{lazy}"
            elif token[0] == "*":
                parts.append(f".*{lazy}" if index == name_starts and len(token) > 1 else f"[^/]*{lazy}")
            else:
                parts.append(f"(?i:{wildcard_regex(token)})" if is_extension else wildcard_regex(token))
        return "".join(parts)

    def _spans_folders(self, index: int) -> bool:
        return self._token(index) == "**" and self._token(index - 1) in ("", "/")

    def _group(self, index: int, placeholder: Placeholder, lazy: str) -> str:
        if not placeholder.format:
            return f"(?P<t{index}>[^/]+{lazy})"
        group = f"(?P<t{index}>[0-9]{{1,18}})"
        if placeholder.directives:
            pieces = enumerate(re.findall("%.|.", placeholder.format))
            group = "".join(
                f"(?P<t{index}_{piece[1]}{number}>{DIRECTIVES[piece[1]]})" if piece[0] == "%" else re.escape(piece)
                for number, piece in pieces
            )
        if self._is_hive_value(index):
            group = f"(?:{group}|{HIVE_NULL})"
        # A wildcard beside a number takes none of its digits.
        before = "(?<![0-9])" if _is_open_ended(self._token(index - 1)) else ""
        after = "(?![0-9])" if _is_open_ended(self._token(index + 1)) else ""
        return before + group + after

    def _token(self, index: int) -> str | Placeholder:
        return self._tokens[index] if 0 <= index < len(self._tokens) else ""

    def _is_hive_value(self, index: int) -> bool:
        return self._token(index - 1) == "=" and self._token(index + 1) == "/"

    def _values(self, match: re.Match[str]) -> PathFields:
        """Raises ValueError for a date that does not exist, or a field that appears twice with two values."""
        values: PathFields = {}
        dates: dict[str, PathFields] = {}
        for group, text in match.groupdict().items():
            number, _, directive = group.removeprefix("t").partition("_")
            placeholder = self._tokens[int(number)]
            assert isinstance(placeholder, Placeholder)
            if directive:
                _agree(dates.setdefault(placeholder.name, {}), directive[0], text)
            elif text is None or (text == HIVE_NULL and self._is_hive_value(int(number))):
                _agree(values, placeholder.name, None)
            elif placeholder.format:
                _agree(values, placeholder.name, str(int(text)))
            else:
                _agree(values, placeholder.name, unquote(text) if self._is_hive_value(int(number)) else text)
        return values | {name: _iso_text(parts, self._types[name]) for name, parts in dates.items()}


def _as_glob(pattern: Sequence[str | Placeholder]) -> str:
    glob = ""
    follows_field = False
    for token in pattern:
        is_field = isinstance(token, Placeholder)
        text = "/".join("*" for _ in token.format.split("/")) if isinstance(token, Placeholder) else token
        # Two stars side by side would cross folders.
        if (is_field or follows_field) and glob.endswith("*") and text.startswith("*"):
            text = text[1:]
        glob, follows_field = glob + text, is_field
    return glob


def _is_open_ended(token: str | Placeholder) -> bool:
    return not token.format if isinstance(token, Placeholder) else token.startswith("*")


def _agree(values: PathFields, name: str, value: str | None) -> None:
    if values.setdefault(name, value) != value:
        raise ValueError(name)


def _iso_text(parts: PathFields, kind: str) -> str | None:
    if None in parts.values():
        return None
    written = datetime.strptime(" ".join(map(str, parts.values())), " ".join(f"%{letter}" for letter in parts))
    if kind == "date":
        return written.date().isoformat()
    return written.replace(tzinfo=UTC).isoformat(timespec="microseconds")
