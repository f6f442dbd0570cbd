"""Tells a row of totals from a record, by adding up the rows above it."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import polars as pl

from flow_defs.formats import looks
from flow_defs.formats.row_form import Cells, RowForm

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
    """Or another line that may follow a table's totals, such as its averages."""
    texts = list(form.filled(cells).values())
    if texts and looks.is_footer_label(texts[0]) and not looks.says_total(texts):
        return True
    return len(texts) <= 1 < form.named and not any(map(looks.is_number, texts))


def is_totals_row(cells: Cells, form: RowForm, above: RowsAbove) -> bool:
    """Its numbers are sums, and it says Total or lacks the text that every other row has."""
    filled = form.filled(cells)
    says_total = looks.says_total(filled.values())
    lacking = {at for at, kind in enumerate(form.kinds) if kind and at not in filled}
    if not says_total and not lacking:
        return False
    numbers = {at: text for at, text in filled.items() if _is_amount(text, at, form)}
    previous = next(above.nearest(), None)
    if not numbers or previous is None:
        return False
    if len(numbers) < len(filled):
        # With a text of its own, a row that lacks only a number is a record.
        lacking -= {at for at, text in form.filled(previous).items() if _is_amount(text, at, form)}
    for row in islice(above.nearest(), LAST_ROWS):
        lacking &= form.filled(row).keys()
        if not lacking:
            break
    if not says_total and not lacking:
        return False
    sums = _Sums(numbers, lacking, form, above)
    adding_up = {at for at, text in numbers.items() if sums.equals(at, text, rounded=says_total)}
    telling = {at for at in adding_up if re.search("[1-9]", numbers[at])}
    if not says_total:
        # The row number 3 proves nothing; nor, beside a text of its own, an amount that is just the last one again.
        has_text = len(numbers) < len(filled)
        telling -= {
            at for at in telling if (has_text or at == min(filled) == 0) and _follows(numbers[at], previous, at)
        }
        if has_text and sums.rows == 1:
            return False
        return bool(sums.always_filled and telling) and adding_up == numbers.keys()
    if any(map(looks.is_total_label, filled.values())) and (sums.always_filled or sums.are_partial):
        return True
    # Beside its sums such a row may have an average, or a row number: but 1, 2, 3 proves nothing.
    return adding_up == numbers.keys() or any(not _follows(numbers[at], previous, at) for at in telling)


def _is_amount(text: str, position: int, form: RowForm) -> bool:
    kind = form.kind_at(position)
    bare = text.strip(f"{form.strips[position]} ") if kind and form.strips else text
    return kind in ("number", "text") and looks.is_number(bare)


def _follows(text: str, previous: Cells, position: int) -> bool:
    before = previous[position].strip() if position < len(previous) else ""
    return text.isdecimal() and before.isdecimal() and len(before) < 20 and int(text) == int(before) + 1


class _Sums:
    """Each column is added up under both decimal marks, since the field may not say which it has, or be a string."""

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
        """`rounded` allows for a report that adds its amounts first, and rounds each of them after."""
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
