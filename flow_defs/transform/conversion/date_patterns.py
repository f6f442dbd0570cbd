"""Patterns that take dates and times apart: the formats with one reading, and a field's own `format`.

They match lower-case text, and name their groups after the parts that `timestamps` puts together.
"""

import re
from functools import lru_cache

_MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 9)} | {
    "sept": 9
}
_DAY_NAMES = "monday tuesday wednesday thursday friday saturday sunday"
WEEKDAYS = {name[:length]: number for number, name in enumerate(_DAY_NAMES.split(), 1) for length in (3, 9)} | {
    "tues": 2,
    "thur": 4,
    "thurs": 4,
}

_YEAR = "(?P<year>[0-9]{4})"
_MONTH = "(?P<month>[0-9]{1,2})"
_DAY = "(?P<day>[0-9]{1,2})"
_ORDINAL = "(?:st|nd|rd|th)?"
_NAMED_MONTH = r"(?P<month>[a-z]{3,9})\.?"
_OFFSET = "[+-][0-9]{1,2}(?::[0-9]{2}){0,2}|[+-][0-9]{4}"
_ZONE = f"(?P<zone>z|(?:utc|gmt)(?:{_OFFSET})?|(?:{_OFFSET})(?: utc)?)"

# The date, and the time of day if one follows it.
DATE_AND_TIME = (
    r"^(?P<date>.*?)(?:(?:t|,? +(?:at +)?|[_:])(?P<time>[0-9]{1,2}(?::[0-9]{2}.*| ?[ap]\.?m.*))"
    r"|[t _](?P<digits>[0-9]{6}(?:[^0-9].*)?))?$"
)
_FRACTION = "(?:[.,](?P<fraction>[0-9]+))?"
TIMES = (
    rf"^(?P<hour>[0-9]{{1,2}})(?::(?P<minute>[0-9]{{2}})(?::(?P<second>[0-9]{{2}}){_FRACTION})?)?"
    rf"(?: ?(?P<half>[ap])\.?m\.?)?(?: ?{_ZONE})?$",
    rf"^(?P<hour>[0-9]{{2}})(?P<minute>[0-9]{{2}})(?P<second>[0-9]{{2}}){_FRACTION}(?: ?{_ZONE})?$",
)
_WEEKDAY = r"(?:(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*)\.?,? +)?"
DATES = (
    f"^{_YEAR}(?:[-/]|\\. ?){_MONTH}(?:[-/]|\\. ?){_DAY}\\.?$",
    # `first` and `next` are day and month, in an order that only their values can tell.
    rf"^{_WEEKDAY}(?P<first>[0-9]{{1,2}})(?:[-/ ]|\. ?)(?P<next>[0-9]{{1,2}})(?:[-/ ]|\. ?){_YEAR}\.?$",
    rf"^{_WEEKDAY}{_DAY}{_ORDINAL}\.?[-/ ]*(?:of )?{_NAMED_MONTH},?[-/ ]*{_YEAR}$",
    rf"^{_WEEKDAY}{_NAMED_MONTH}[-/ ]*{_DAY}{_ORDINAL}[-/, ]+{_YEAR}$",
    f"^{_YEAR}[-/ ]{_NAMED_MONTH}[-/ ]{_DAY}$",
    f"^{_YEAR}[年년] ?{_MONTH}[月월] ?{_DAY}[日일]$",
    # From the year 1300 on, eight digits cannot also be read with the year last.
    "^(?P<year>1[3-9][0-9]{2}|[2-9][0-9]{3})(?P<month>0[1-9]|1[0-2])(?P<day>[0-9]{2})$",
)
SHORT_YEAR = r"^(?:[0-9]{1,2}(?:[-/. ]+[0-9]{1,2}|[-/. ]*[a-z]{3,9})|[a-z]{3,9} [0-9]{1,2},?)[-/. ]+[0-9]{2}(?:$|[ t,])"
BARE_NUMBER = "^-?[0-9]+(?:[.,][0-9]+)?$"

# Named here, and read in `serials`.
SERIAL_FORMATS = ("epoch_seconds", "epoch_millis", "epoch_micros", "epoch_days", "excel_serial")

_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%D": "%m/%d/%y", "%R": "%H:%M"}
_NUMBERS = {
    "m": "month",
    "d": "day",
    "e": "day",
    "H": "hour",
    "k": "hour",
    "I": "hour",
    "l": "hour",
    "M": "minute",
    "S": "second",
}
_DIRECTIVES = {
    "Y": _YEAR,
    "y": "(?P<short_year>[0-9]{2})",
    "j": "(?P<day_of_year>[0-9]{3})",
    **dict.fromkeys("bBh", "(?P<month>[a-z]{3,9})"),
    **dict.fromkeys("aA", "(?P<weekday>[a-z]{3,9})"),
    **dict.fromkeys("pP", "(?P<half>[ap])m"),
    **dict.fromkeys(("f", "3f", "6f", "9f"), "(?P<fraction>[0-9]+)"),
    **dict.fromkeys((".f", ".3f", ".6f", ".9f"), r"(?:\.(?P<fraction>[0-9]+))?"),
    **dict.fromkeys(("z", ":z", "Z"), _ZONE),
    "s": r"(?P<epoch>-?[0-9]{1,11})",
    "%": "%",
}
_TOKEN = re.compile(r"%-?(\.?[369]?f|:z|.|$)|(\s+)|(.)", re.DOTALL)
_FIXED_WIDTH = {
    "Y": "[0-9]{4}",
    "m": "[0-9]{2}",
    "d": "[0-9]{2}",
    "H": "[0-9]{2}",
    "M": "[0-9]{2}",
    "S": "[0-5][0-9]",
    ".f": r"(?:\.[0-9]{1,6}0{0,3})?",
    ":z": "[+-](?:0[0-9]|1[0-5]):[0-5][0-9]",
}


def _tokens(date_format: str) -> list[tuple[str | None, str | None, str | None]]:
    """The format's tokens. Each is a directive, a run of spaces or another character."""
    expanded = re.sub("%.", lambda found: _SHORTHANDS.get(found[0], found[0]), date_format.strip())
    return [(token[1], token[2], token[3]) for token in _TOKEN.finditer(expanded)]


def says_utc(date_format: str) -> bool:
    """Whether the format ends with a literal Z or UTC, which is a zone all the same."""
    return re.search(r"(?<!%)(?:Z|UTC|GMT|\+00:?00)$", date_format.strip()) is not None


@lru_cache(maxsize=256)
def pattern_of(date_format: str) -> str:
    """The pattern for a format. Raises ValueError for one that cannot give an exact date."""
    if "%" not in date_format:
        raise ValueError(f"write it with directives, such as %d/%m/%Y, or choose from {', '.join(SERIAL_FORMATS)}")
    tokens = _tokens(date_format)
    directives = [directive for directive, _, _ in tokens]
    parts = []
    for index, (directive, space, character) in enumerate(tokens):
        if directive in _NUMBERS:
            # With nothing between two numbers, only their widths tell them apart.
            packed = {*directives[max(index - 1, 0) : index], *directives[index + 1 : index + 2]} & {*_NUMBERS, *"Yyjf"}
            parts.append(f"(?P<{_NUMBERS[directive]}>[0-9]{{{'2' if packed else '1,2'}}})")
        elif directive is None:
            parts.append(" +" if space else re.escape(str(character).lower()))
        elif directive in _DIRECTIVES:
            parts.append(_DIRECTIVES[directive])
        else:
            known = " ".join(f"%{name}" for name in "YymdbBjaAHIpMSfzs")
            raise ValueError(f"%{directive} is not a directive; use {known}")
    pattern = f"^{''.join(parts)}$"
    _check_parts(re.findall(r"\(\?P<(\w+)>", pattern), twelve_hours=bool({"I", "l"} & set(directives)))
    return pattern


def _check_parts(parts: list[str], twelve_hours: bool) -> None:
    named = set(parts)
    if twice := [part for part in parts if parts.count(part) > 1]:
        raise ValueError(f"it gives the {twice[0]} twice; %m is the month and %M the minute")
    if "epoch" in named:
        if named - {"epoch", "fraction"}:
            raise ValueError("%s goes with no other directive but a fraction")
        return
    if len(named & {"year", "short_year"}) != 1:
        raise ValueError("it needs one year; write it with directives, such as %d/%m/%Y")
    if "day_of_year" in named and named & {"month", "day"}:
        raise ValueError("%j goes with neither a month nor a day")
    for part, needs in (("day", "month"), ("minute", "hour"), ("second", "minute"), ("fraction", "second")):
        if part in named and needs not in named:
            raise ValueError(f"it gives a {part} but no {needs}; %m is the month and %M the minute")
    if twelve_hours != ("half" in named):
        raise ValueError("%I and %p go together; %H is the hour from 0 to 23")


@lru_cache(maxsize=256)
def fixed_width_guard(date_format: str) -> str | None:
    """The pattern of the texts that Polars reads rightly in this format; None if it cannot read the format quickly."""
    tokens = _tokens(date_format)
    directives = {directive for directive, _, _ in tokens if directive is not None}
    whole = set("Ymd") <= directives and ("H" in directives) == ("M" in directives)
    if not whole or not directives <= _FIXED_WIDTH.keys() or "%-" in date_format or date_format != date_format.strip():
        return None
    parts = [_FIXED_WIDTH[name] if name else re.escape(space or character or "") for name, space, character in tokens]
    return f"^{''.join(parts)}$"
