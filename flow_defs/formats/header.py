"""Finds the row that names the schema's columns, in delimited text or a sheet."""

import re
from collections.abc import Sequence

from flow_defs.formats.columns import Binding, Matcher, describe_missing
from flow_defs.records.batch import FileFault
from flow_defs.spec.column_types import kind_of
from flow_defs.spec.problems import some

REPEATED_HEADER = "repeated_header", "the row repeats the column names, as when files are joined. Remove it."
# A number or a date; but a year may well name a column.
LIKE_A_VALUE = re.compile(r"(?!(?:19|20)\d\d$)[-+]?\d[\d.,:/ TZ+-]*")
_WITH_DIGITS = ("int", "float", "decimal", "date", "timestamp")


class HeaderSearch:
    """Is shown the first rows in turn, and remembers the nearest miss for its message."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._nearest: Sequence[str] = ()
        self._most_found = 0

    def score(self, cells: Sequence[str]) -> int:
        """How many fields the row names; 0 unless it names all that are needed."""
        found = self._matcher.find(cells)
        if len(found) > self._most_found or not self._nearest:
            self._nearest, self._most_found = cells, len(found)
        return 0 if self._matcher.missing(found) else len(found)

    def failure(self, advice: str) -> FileFault:
        if self._most_found:
            return FileFault(self._matcher.describe_missing(self._nearest))
        missing = describe_missing(self._matcher.needed or list(self._matcher.fields), self._nearest)
        return FileFault(f"no row names any of the schema's columns: {missing} {advice}")


def check_above(rows: Sequence[Sequence[str]], binding: Binding, matcher: Matcher, line: int) -> None:
    """Titles above the header are skipped, but records there (a sorted or joined file) must not be lost."""
    typed = _with_digits(binding, matcher)
    # With little to tell a record from a title, it takes several in a row.
    count = 1 if len(typed) > 1 else 3

    def is_record(cells: Sequence[str]) -> bool:
        return (
            len(cells) == len(binding.names) > 1
            and all(any(map(str.isdigit, cells[at])) for at in typed)
            and (len(typed) > 1 or all(cells[at].strip() for _, at in binding.positions))
            and not cells[0].rstrip().endswith(":")
        )

    if len(rows) >= count and all(map(is_record, rows[-count:])):
        raise FileFault(
            f"the header is on line {line}, and the lines above it look like records. "
            f"Move the header to the top, or set csv.skip_rows to {line - 1} if they are not."
        )


def check_replaced(cells: Sequence[str], binding: Binding, matcher: Matcher) -> None:
    """csv.header_override replaces the first line, which would lose a record if the file has no header."""
    typed = [cells[at].strip() for at in _with_digits(binding, matcher) if cells[at].strip()]
    if typed and all(map(LIKE_A_VALUE.fullmatch, typed)):
        raise FileFault(
            "the line that csv.header_override replaces looks like a record. Set csv.header to false; "
            "if it is a header after all, also count it in csv.skip_rows."
        )


def _with_digits(binding: Binding, matcher: Matcher) -> list[int]:
    return [at for field, at in binding.positions if kind_of(matcher.fields[field].type) in _WITH_DIGITS]


def bind_by_position(override: Sequence[str], matcher: Matcher) -> Binding:
    if not override:
        names = tuple(matcher.fields)
        return Binding(names, tuple((name, position) for position, name in enumerate(names)), (), ())
    if missing := matcher.missing(matcher.find(override)):
        raise FileFault(f"csv.header_override does not name {some(missing)}. Add it there, or set `optional: true`.")
    return matcher.bind(override)
