"""Finds the row that names the schema's columns, in delimited text or a sheet."""

import re
from collections.abc import Iterable, Sequence

from flow_defs.formats.columns import Binding, Matcher, describe_missing
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.row_form import Cells, Neighbours, RowForm
from flow_defs.problems import some
from flow_defs.records.batch import FileFault

REPEATED_HEADER = "repeated_header", "the row repeats the column names, as when files are joined. Remove it."
# A year may well name a column.
YEAR = re.compile(r"(?:19|20)\d\d")


class HeaderSearch:
    """The search for a header among the first rows. It remembers the nearest miss for its message."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._nearest: Sequence[str] = ()
        self._most_found = 0

    def score(self, cells: Sequence[str]) -> int:
        """How many fields the row names; 0 unless it names all that are needed."""
        found = self._matcher.find(cells)
        if found and not self._matcher.missing(found):
            return len(found)
        if len(found) > self._most_found or not self._nearest:
            self._nearest, self._most_found = cells, len(found)
        return 0

    def near_miss(self, form: RowForm) -> str:
        """A sentence on an earlier header that lacks a column, if there was one."""
        if 2 * self._most_found < form.named:
            return ""
        return f"In an earlier header, {self._matcher.describe_missing(self._nearest)} Otherwise: "

    def failure(self, advice: str) -> FileFault:
        if self._most_found:
            return FileFault(self._matcher.describe_missing(self._nearest))
        missing = describe_missing(self._matcher.needed or list(self._matcher.fields), self._nearest)
        return FileFault(f"no row names any of the schema's columns: {missing} {advice}")


def check_above(
    rows: Iterable[tuple[int, Cells]], form: RowForm, below: Neighbours, header_line: int, search: HeaderSearch
) -> None:
    """Fails the file if a row above the header could be a record, as in a sorted or joined file. Titles may go."""
    for line, cells in rows:
        if form.could_be_record(cells, below):
            raise FileFault(
                f"the header is on line {header_line}, and line {line} above it could be a record. "
                f"{search.near_miss(form)}Move the header to the top, or set csv.skip_rows to {header_line - 1} "
                "if nothing above it is a record."
            )


def check_replaced(cells: Cells, binding: Binding, options: ReadOptions) -> None:
    """Checks that the line which csv.header_override replaces is a header, and has the columns in that order."""
    form, named = RowForm.of(binding, options), options.matcher.find(cells)
    fits, misfits = form.fit(cells)
    years = sum(bool(YEAR.fullmatch(cell.strip())) for cell in cells)
    is_sparse = 2 * len(form.filled(cells)) < form.named and not misfits
    if (fits > years and not misfits) or (not named and (fits - years >= misfits > 0 or is_sparse)):
        raise FileFault(
            "the line that csv.header_override replaces looks like a record. Set csv.header to false; "
            "if it is a header after all, also count it in csv.skip_rows."
        )
    for field, position in binding.positions:
        others = {at for name, at in binding.positions if name != field} & set(named.get(field, ()))
        if others and position not in named[field]:
            raise FileFault(
                f"the header has {field} in column {min(others) + 1}, but csv.header_override in column "
                f"{position + 1}. Correct that; or, to ignore the header, set csv.header to false and count it "
                "in csv.skip_rows."
            )


def is_underline(cells: Cells, names: Cells) -> bool:
    """Whether a row is the dashes that SQL tools print below a header. A single dash may stand for no value."""
    pairs = [(cell.strip(), name.strip()) for cell, name in zip(cells, names, strict=False) if cell.strip()]
    if not pairs or not all(re.fullmatch(r"[-=]+(\+[-=]+)*", cell) for cell, _ in pairs):
        return False
    return any(len(cell) > 2 or len(cell) == len(name) > 1 for cell, name in pairs)


def check_after_header(line: int, cells: Cells, form: RowForm, below: Neighbours) -> None:
    if form.is_like(cells, below):
        raise FileFault(f"csv.skip_after_header would drop line {line}, which looks like a record. Lower that setting.")


def reordered_fault(line: int) -> str:
    return f"line {line} names the columns again in another order, as when two exports are joined. Send them apart."


def bind_by_position(override: Sequence[str], matcher: Matcher) -> Binding:
    if not override:
        names = tuple(matcher.fields)
        return Binding(names, tuple((name, position) for position, name in enumerate(names)), (), ())
    if missing := matcher.missing(matcher.find(override)):
        raise FileFault(f"csv.header_override does not name {some(missing)}. Add it there, or set `optional: true`.")
    return matcher.bind(override)
