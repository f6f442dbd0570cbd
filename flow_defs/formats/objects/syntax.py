"""JSON text, checked and taken apart without ever being turned into numbers."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NoReturn

from flow_defs.formats.limits import MAX_NESTING

# For Polars' regular expressions. Half a surrogate pair is not text, so it does not match.
SPACE = r"[ \t\r\n]*"
_HEX = "[0-9a-fA-F]"
_CODE_POINT = (
    f"u(?:[0-9a-ce-fA-CE-F]{_HEX}{{3}}|[dD](?:[0-7]{_HEX}{{2}}|[89abAB]{_HEX}{{2}}\\\\u[dD][c-fC-F]{_HEX}{{2}}))"
)
STRING = rf'"(?:[^"\\\x00-\x1f]|\\(?:["\\/bfnrt]|{_CODE_POINT}))*"'
SCALAR = rf"{STRING}|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|true|false|null"
# Not JSON, but Python and others write floats so.
NOT_FINITE = "NaN|-?Infinity"

WHITESPACE = " \t\r\n"
TOO_DEEP = f"it is nested deeper than the limit of {MAX_NESTING} levels"
_STRINGS = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_STRING_OR_NOT_FINITE = re.compile(f"{_STRINGS.pattern}|{NOT_FINITE}", re.DOTALL)
_BRACKETS = re.compile(r"[\[\]{}]")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_GAP = re.compile(r"[ \t\r\n]*+[,:]?[ \t\r\n]*+")


def _refuse_constant(name: str) -> NoReturn:
    raise json.JSONDecodeError("NaN and Infinity are not JSON", "", 0)


_CHECKER = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_refuse_constant, object_pairs_hook=list)
_LENIENT_CHECKER = json.JSONDecoder(parse_int=len, parse_float=len, object_pairs_hook=list)
# Finds where a value ends. Numbers are not built, so their size does not matter.
SKIPPER = json.JSONDecoder(parse_int=len, parse_float=len)


def value_pattern(levels: tuple[str, ...]) -> str:
    """Any scalar, or a container whose kinds at each level ("[", "{" or both) are those given."""
    if not levels:
        return f"(?:{SCALAR})"
    inner = value_pattern(levels[1:]) + SPACE
    member = f"{STRING}{SPACE}:{SPACE}{inner}"
    options = [SCALAR]
    if "[" in levels[0]:
        options.append(rf"\[{SPACE}(?:{inner}(?:,{SPACE}{inner})*)?\]")
    if "{" in levels[0]:
        options.append(rf"\{{{SPACE}(?:{member}(?:,{SPACE}{member})*)?\}}")
    return f"(?:{'|'.join(options)})"


def levels_of(text: str) -> tuple[str, ...]:
    """The kinds of container at each depth of a value."""
    levels: list[set[str]] = []
    depth = 0
    for bracket in _BRACKETS.findall(_STRINGS.sub("", text)):
        if bracket in "[{":
            if depth == len(levels):
                levels.append(set())
            levels[depth].add(bracket)
            depth += 1
        else:
            depth -= 1
    return tuple("".join(sorted(kinds)) for kinds in levels)


def flaw_in(text: str, *, allows_nan: bool = False) -> str | None:
    """Why the text is not one JSON value, without quoting it."""
    if text.count("[") + text.count("{") > MAX_NESTING:
        steps = (1 if bracket in "[{" else -1 for bracket in _BRACKETS.findall(_STRINGS.sub("", text)))
        if any(depth > MAX_NESTING for depth in accumulate(steps)):
            return TOO_DEEP
    try:
        value: Any = (_LENIENT_CHECKER if allows_nan else _CHECKER).decode(text)
        if _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at").removesuffix(" starting")
        return reason + (f" at character {error.pos + 1:,}" if error.doc else "")
    except UnicodeEncodeError:
        return "a string holds half of a surrogate pair"
    return None


def with_nan_quoted(text: str) -> str:
    """Valid JSON, from which a float field reads the same value."""
    return _STRING_OR_NOT_FINITE.sub(lambda found: found[0] if found[0][0] == '"' else f'"{found[0]}"', text)


def members(text: str) -> Iterator[tuple[str, str]]:
    """The keys (or indexes) and raw values of a valid object (or array), in order and with repeats."""
    scan: Any = SKIPPER.scan_once  # type: ignore[attr-defined]
    gap: Any = _GAP.match
    position, last, index = gap(text, 1).end(), len(text) - 1, 0
    while position < last:
        if text[0] == "{":
            key, position = scan(text, position)
            position = gap(text, position).end()
        else:
            key, index = str(index), index + 1
        end = scan(text, position)[1]
        yield key, text[position:end]
        position = gap(text, end).end()
