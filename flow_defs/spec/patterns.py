"""Globs over paths. `*` stays inside a folder, `**` crosses folders, and an extension matches in any letter case."""

import re
from fnmatch import translate
from functools import cached_property

WILDCARD = re.compile(r"[*?\[]")
_NUMBER = re.compile("0*([0-9]+)")
_TEMPORARY = re.compile(r"(^|/)(\.|~\$)|\.(tmp|part|partial|filepart|crdownload)$", re.IGNORECASE)
# What Spark, Hadoop and Delta keep beside their data.
_JOB_FILES = re.compile(r"(^|/)((_temporary|_delta_log)/|(_SUCCESS|_started_[^/]*|_committed_[^/]*)$)")


def is_hidden_or_temporary(path: str) -> bool:
    """A folder is given with a slash at its end."""
    return _TEMPORARY.search(path) is not None or ("_" in path and _JOB_FILES.search(path) is not None)


def natural_key(text: str) -> str:
    """Each number is led by its length, so that part9 comes before part10."""
    return _NUMBER.sub(lambda number: f"0{len(number[1]):03}{number[1]}", text)


class Pattern:
    def __init__(self, text: str) -> None:
        self.text = text.removeprefix("./")
        self._segments = self.text.split("/")
        fixed = next((i for i, part in enumerate(self._segments) if WILDCARD.search(part)), len(self._segments) - 1)
        # Only this folder needs listing.
        self.folder = "/".join(self._segments[:fixed])

    def matches(self, path: str) -> bool:
        return path == self.text or self._regex.fullmatch(path) is not None

    def takes(self, path: str) -> bool:
        """Whether a listing has this file. Only what the pattern names outright may be hidden or temporary."""
        return self.matches(path) and not is_hidden_or_temporary(path[len(self.folder) :])

    def enters(self, folder: str) -> bool:
        return self.may_match_below(folder) and not is_hidden_or_temporary(f"{folder[len(self.folder) :]}/")

    def may_match_below(self, folder: str) -> bool:
        return "**" in self.text or folder.count("/") + 1 < len(self._segments)

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        *folders, name = self._segments
        if name.startswith("**"):
            folders, name = [*folders, "**"], name[1:]
        stem, dot, extension = name.partition(".")
        parts = ["(?:[^/]*/)*" if folder == "**" else f"{_segment(folder)}/" for folder in folders]
        return re.compile(f"{''.join(parts)}{_segment(stem)}(?i:{_segment(dot + extension)})", re.DOTALL)


def _segment(glob: str) -> str:
    pieces = re.findall(r"\*+|\?|\[!?\]?[^\]]*\]|.", glob, re.DOTALL)
    return "".join("[^/]*" if piece[0] == "*" else wildcard_regex(piece) for piece in pieces)


def wildcard_regex(piece: str) -> str:
    """For `?`, a set in brackets, or a character that stands for itself."""
    return f"(?!/){translate(piece)[:-2]}" if piece[0] in "?[" else re.escape(piece)
