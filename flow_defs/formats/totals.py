"""Tells a row of totals from a record, by adding up the rows above it."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import polars as pl

from flow_defs.formats import looks
from flow_defs.formats.row_form import Cells, Filled, RowForm

TOTALS_ROW = (
    "totals_row",
    "the row looks like the total of the rows above it, so loading it would double every sum. "
    "Set csv.skip_footer to drop it, or csv.totals_row to load if it is a record.",
)
# Footnotes may stand between a table's totals and its end.
LAST_ROWS = 50
_MARKS = ".,"


@dataclass(frozen=True)
class RowsAbove:
    """The records above some row."""

    # The nearest first.
    nearest: Callable[[], Iterator[Cells]]
    # All of them, with a text column for each position. This may read the file again.
    frames: Callable[[], Iterable[pl.DataFrame]]
    # Whether there are more, which could not be split into fields.
    has_damaged: bool = False


def is_footnote(cells: Cells, form: RowForm) -> bool:
    """Whether a row is a footnote, or another line that may follow a table's totals, such as its averages."""
    texts = list(form.filled(cells).values())
    if texts and looks.is_footer_label(texts[0]) and not looks.says_total(texts):
        return True
    return len(texts) <= 1 < form.named and not any(map(looks.is_number, texts))


def is_totals_row(cells: Cells, form: RowForm, above: RowsAbove) -> bool:
    """Whether a row's numbers are sums, and it says Total or lacks the text that every other row has."""
    filled = form.filled(cells)
    says_total = looks.says_total(filled.values())
    lacking = {at for at, kind in enumerate(form.kinds) if kind and at not in filled}
    if not says_total and not lacking:
        return False
    numbers = _amounts_in(filled, form)
    previous = next(above.nearest(), None)
    if not numbers or previous is None:
        return False
    if len(numbers) < len(filled):
        # With a text of its own, a row that lacks only a number is a record.
        lacking -= _amounts_in(form.filled(previous), form).keys()
    lacking = _filled_in_nearest_rows(lacking, form, above)
    if not says_total and not lacking:
        return False
    sums = _Sums(numbers, lacking, form, above)
    if says_total:
        return _is_labelled_total(filled, numbers, previous, sums)
    return _is_unlabelled_total(filled, numbers, previous, sums)


def _amounts_in(filled: Filled, form: RowForm) -> Filled:
    return {at: text for at, text in filled.items() if _is_amount(text, at, form)}


def _filled_in_nearest_rows(positions: set[int], form: RowForm, above: RowsAbove) -> set[int]:
    """Those of the positions at which each of the nearest rows has a value."""
    for row in islice(above.nearest(), LAST_ROWS):
        positions = positions & form.filled(row).keys()
        if not positions:
            break
    return positions


def _is_labelled_total(filled: Filled, numbers: Filled, previous: Cells, sums: "_Sums") -> bool:
    """Whether a row that says Total is one."""
    adding_up = {at for at, text in numbers.items() if sums.equals(at, text, rounded=True)}
    if any(map(looks.is_total_label, filled.values())) and (sums.always_filled or sums.are_partial):
        return True
    if adding_up == numbers.keys():
        return True
    # Beside its sums such a row may have an average, or a row number: but 1, 2, 3 proves nothing.
    return any(_is_not_zero(numbers[at]) and not _follows(numbers[at], previous, at) for at in adding_up)


def _is_unlabelled_total(filled: Filled, numbers: Filled, previous: Cells, sums: "_Sums") -> bool:
    """Whether a row that does not say Total is one: it lacks what all others have, and all its numbers are sums."""
    has_text = len(numbers) < len(filled)
    # Beside a text of its own, an amount that is just the last one again proves nothing.
    if has_text and sums.rows == 1:
        return False
    if not sums.always_filled:
        return False
    if not all(sums.equals(at, text, rounded=False) for at, text in numbers.items()):
        return False
    for at, text in numbers.items():
        # Nor does the row number 3, below 1 and 2.
        is_row_number = (has_text or at == 0) and _follows(text, previous, at)
        if _is_not_zero(text) and not is_row_number:
            return True
    return False


def _is_not_zero(number: str) -> bool:
    return re.search("[1-9]", number) is not None


def _is_amount(text: str, position: int, form: RowForm) -> bool:
    kind = form.kind_at(position)
    bare = text.strip(f"{form.strips[position]} ") if kind and form.strips else text
    return kind in ("number", "text") and looks.is_number(bare)


def _follows(text: str, previous: Cells, position: int) -> bool:
    before = previous[position].strip() if position < len(previous) else ""
    return text.isdecimal() and before.isdecimal() and len(before) < 20 and int(text) == int(before) + 1


class _Sums:
    """The sums of the rows above, under both decimal marks: a field may not say which it has, or be a string."""

    def __init__(self, positions: Iterable[int], lacking: set[int], form: RowForm, above: RowsAbove) -> None:
        self._sums = {(at, mark, part): 0.0 for at in positions for mark in _MARKS for part in ("all", "plain", "size")}
        self.rows = 0
        self.always_filled = set(lacking)
        # Some amounts could not be read, so a sum that differs proves nothing.
        self.are_partial = above.has_damaged
        for frame in above.frames():
            self._add(frame.select(pl.all().fill_null("").str.strip_chars()), form)

    def _add(self, frame: pl.DataFrame, form: RowForm) -> None:
        self.rows += frame.height
        no_values = ["", *form.null_values]
        self.always_filled -= {at for at in self.always_filled if frame.to_series(at).is_in(no_values).any()}
        # As one long column, since a query for each would take time by the square of the table's width.
        names = frame.columns
        chosen = [pl.col(names[at]).alias(str(at)) for at in {at for at, _, _ in self._sums}]
        is_subtotal = pl.any_horizontal(pl.all().str.contains(looks.SAYS_TOTAL))
        cells = frame.select(*chosen, is_subtotal=is_subtotal)
        cells = cells.unpivot(index="is_subtotal").filter(~pl.col("value").is_in(no_values))
        self.are_partial |= not cells["value"].str.contains("[0-9]").all()
        amount = pl.col("amount")
        parts = {"all": amount.sum(), "plain": amount.filter(~pl.col("is_subtotal")).sum(), "size": amount.abs().sum()}
        for mark in _MARKS:
            sums = cells.with_columns(amount=_amount(pl.col("value"), mark)).group_by("variable").agg(**parts)
            for found in sums.iter_rows(named=True):
                for part in parts:
                    self._sums[int(found["variable"]), mark, part] += found[part]

    def equals(self, position: int, text: str, *, rounded: bool) -> bool:
        """Whether the text is its column's sum.

        `rounded` allows for a report that adds its amounts first, and rounds each of them after.
        """
        for mark in _MARKS:
            total = pl.select(_amount(pl.lit(text), mark)).item()
            places = re.search(rf"[{mark}](\d+)\D*$", text)
            slack = math.sqrt(self.rows) * 10 ** -len(places[1]) if rounded and places else 0
            slack += self._sums[position, mark, "size"] * 1e-13
            sums = (self._sums[position, mark, part] for part in ("all", "plain"))
            if total is not None and any(abs(total - found) <= slack for found in sums):
                return True
        return False


def _amount(text: pl.Expr, mark: str) -> pl.Expr:
    digits = text.str.extract(r"([.,]?[0-9](?:[0-9.,' \u{a0}\u{202f}’]*[0-9])?(?:[eE][-+]?[0-9]+)?)")
    size = digits.str.replace_all(f"[^0-9eE+{mark}-]", "").str.replace(mark, ".", literal=True)
    is_negative = text.str.contains(r"^[^0-9]*[-(\u{2212}]|-$")
    return size.cast(pl.Float64, strict=False) * pl.when(is_negative).then(-1).otherwise(1)
