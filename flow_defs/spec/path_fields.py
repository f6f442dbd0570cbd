"""The fields in a `source.path`, as in `{partner}/elig_{as_of:%Y%m%d}_v{version:d}.csv`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

# The text that each part of a date takes.
DIRECTIVES = {
    "Y": "[0-9]{4}",
    "j": "[0-9]{3}",
    **dict.fromkeys("ymdHMS", "[0-9]{2}"),
    "f": "[0-9]{1,6}",
    "b": "[A-Za-z]{3}",
    "B": "[A-Za-z]{3,9}",
}
# What `order` may name beside the path's fields.
ORDER_WORDS = ("modified", "name", "arrival")
_TOKEN = re.compile(r"\{\{|\}\}|\{[^{}]*\}|\[!?\]?[^\]]*\]|\*+|.", re.DOTALL)
_HOW_TO_WRITE = "Write {name}, {name:d} or {name:%Y%m%d}, and {{ or }} for a brace itself"


class Placeholder(NamedTuple):
    name: str
    # Empty for a string, `d` for an int, else the format of a date.
    format: str

    @property
    def directives(self) -> list[str]:
        return re.findall("%(.?)", self.format)

    @property
    def type(self) -> str:
        if self.directives:
            return "timestamp" if set(self.directives) & set("HMSf") else "date"
        return "int" if self.format else "string"


def tokens(pattern: str) -> list[str | Placeholder]:
    """Each placeholder, wildcard and single character. Raises ValueError for a brace that is no placeholder."""
    found: list[str | Placeholder] = []
    for token in _TOKEN.findall(pattern):
        if token in ("{{", "}}"):
            found.append(token[0])
        elif token[0] in "{}":
            found.append(_placeholder(token))
        else:
            found.append(token)
    return found


def _placeholder(token: str) -> Placeholder:
    name, _, written_as = token[1:-1].partition(":")
    if not name.isidentifier() or name.startswith("_"):
        several = " For several patterns, give a list." if "," in token else ""
        raise ValueError(f"{token} is no path field. {_HOW_TO_WRITE}.{several}")
    placeholder = Placeholder(name, "d" if re.fullmatch("[0-9]*d", written_as) else written_as)
    if unknown := [letter for letter in placeholder.directives if letter not in DIRECTIVES]:
        raise ValueError(f"{token} cannot have %{unknown[0]}; choose from %{', %'.join(DIRECTIVES)}")
    if placeholder.format not in ("", "d") and not placeholder.directives:
        raise ValueError(f"{token} has an unknown format. {_HOW_TO_WRITE}.")
    return placeholder


def field_types(patterns: Iterable[str]) -> dict[str, str]:
    """In the order in which they first appear. Raises ValueError if a field has two types."""
    types: dict[str, str] = {}
    for pattern in patterns:
        placeholders = [token for token in tokens(pattern) if isinstance(token, Placeholder)]
        _require_whole_dates(placeholders)
        for placeholder in placeholders:
            both = {types.setdefault(placeholder.name, placeholder.type), placeholder.type}
            if both == {"date", "timestamp"}:
                types[placeholder.name] = "timestamp"
            elif len(both) > 1:
                raise ValueError(f"the path field '{placeholder.name}' is both {' and '.join(sorted(both))}")
    return types


def _require_whole_dates(placeholders: list[Placeholder]) -> None:
    """A date may be spread over several placeholders of one name."""
    dates = [placeholder for placeholder in placeholders if placeholder.directives]
    with_year = {date.name for date in dates if set(date.directives) & set("Yy")}
    if lacking := [date.name for date in dates if date.name not in with_year]:
        raise ValueError(f"the date '{lacking[0]}' has no year. For a month or day alone, write {{{lacking[0]}:d}}")
    with_month = {date.name for date in dates if set(date.directives) & set("mbB")}
    if lacking := [date.name for date in dates if "d" in date.directives and date.name not in with_month]:
        raise ValueError(f"the date '{lacking[0]}' has a day but no month")
