"""What the records of a table look like, to tell them from titles, footers and headers.

In doubt a line could be a record. That fails its file, where the other mistake would lose the line.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

from flow_defs.formats import looks
from flow_defs.formats.columns import Binding, fold
from flow_defs.formats.options import ReadOptions
from flow_defs.spec.column_types import kind_of

Cells = Sequence[str]
# A row's values by position, without the empty ones.
Filled = dict[int, str]
# Some of the table's records. They are split only if a line cannot be judged without them.
Neighbours = Callable[[], Sequence[Cells]]

_KINDS = {"int": "number", "float": "number", "decimal": "number", "timestamp": "date", "string": "text"}
_LABEL = re.compile(r".*[:：]|# .*|sep=.?", re.DOTALL)


class Fit(NamedTuple):
    """How many of a row's values in typed columns look like their type, and how many do not."""

    fits: int
    misfits: int


@dataclass(frozen=True)
class RowForm:
    # For each column: number, date, bool, json or text; or empty, if it has no name and nothing reads it.
    kinds: tuple[str, ...]
    # For each column, the folded names that a header may give it.
    headings: tuple[frozenset[str], ...] = ()
    null_values: frozenset[str] = frozenset()
    # For each column, its field's `strip`.
    strips: tuple[str, ...] = ()
    # Whether a short row is a record too.
    pads: bool = False
    # Whether the header has a space after each separator.
    is_spaced: bool = False

    @staticmethod
    def of(binding: Binding, options: ReadOptions, header: Cells = ()) -> "RowForm":
        """The form of the records under a binding. `header` is the file's own, if the binding's names replace it."""
        kinds = ["" if at in binding.nameless else "text" for at in range(len(binding.names))]
        headings = [{fold(name)} if kind else set() for name, kind in zip(binding.names, kinds, strict=True)]
        strips = [""] * len(kinds)
        for name, at in binding.positions:
            field = options.fields[name]
            kinds[at], strips[at] = _KINDS.get(kind_of(field.type), field.type), field.strip or ""
            headings[at].update(map(fold, (field.path or name, *field.aliases)))
        for names, name in zip(headings, header, strict=False):
            names.update(filter(None, [fold(name)]))
        runtime = options.runtime
        return RowForm(
            tuple(kinds),
            tuple(map(frozenset, headings)),
            frozenset(word.strip() for word in runtime.content.null_values),
            tuple(strips),
            pads=runtime.csv.ragged == "pad",
            is_spaced=_is_spaced(header or binding.names),
        )

    @cached_property
    def width(self) -> int:
        """The number of columns up to the last that has a name."""
        return max((at + 1 for at, kind in enumerate(self.kinds) if kind), default=0)

    @cached_property
    def named(self) -> int:
        return sum(map(bool, self.kinds))

    def with_padding(self) -> "RowForm":
        return replace(self, pads=True)

    def filled(self, cells: Cells) -> Filled:
        texts = (cell.strip() for cell in cells)
        return {at: text for at, text in enumerate(texts) if text and text not in self.null_values}

    def kind_at(self, position: int) -> str:
        return self.kinds[position] if position < len(self.kinds) else ""

    def fit(self, cells: Cells) -> Fit:
        verdicts = []
        for at, text in self.filled(cells).items():
            if self.kind_at(at) not in ("", "text") and text.lower() not in looks.NULL_WORDS:
                bare = text.strip(f"{self.strips[at]} ") if self.strips else text
                verdicts.append(looks.is_of_kind(bare, self.kinds[at]))
        return Fit(sum(verdicts), len(verdicts) - sum(verdicts))

    def is_prose(self, cells: Cells) -> bool:
        """Whether a row is a sentence or an address, whose commas are not separators."""
        return _is_spaced(cells) and not self.is_spaced

    def could_be_record(self, cells: Cells, neighbours: Neighbours) -> bool:
        filled = self.filled(cells)
        if not any(map(self.kind_at, filled)):
            return False
        if self._could_be_only_record(cells, filled, neighbours):
            return True
        if self._starts_with_label(filled, neighbours):
            return False
        fits, misfits = self.fit(cells)
        if fits and fits >= misfits:
            return self._is_whole(cells) or len(filled) > 1
        if not fits and self.is_prose(cells) and not any(map(_is_spaced, neighbours())):
            return False
        if misfits or self._has_word_out_of_place(filled, neighbours):
            return self._could_be_reordered_record(filled)
        return self._could_be_text_record(cells, filled, neighbours)

    def _is_whole(self, cells: Cells) -> bool:
        return len(cells) >= self.width or self.pads

    def _is_mostly_full(self, filled: Filled) -> bool:
        return len(filled) > 1 and 2 * len(filled) > self.named

    def _could_be_only_record(self, cells: Cells, filled: Filled, neighbours: Neighbours) -> bool:
        """Whether a full row has no record to be compared with, so that without it the file would be empty."""
        if not self._is_whole(cells) or not self._is_mostly_full(filled):
            return False
        return not filled[min(filled)].endswith((":", "：")) and not neighbours()

    def _starts_with_label(self, filled: Filled, neighbours: Neighbours) -> bool:
        """Whether the first value is a label such as `Date:`, and no record has one in that column."""
        first = min(filled)
        if not _LABEL.fullmatch(filled[first]):
            return False
        return not any(map(_LABEL.fullmatch, self._column(first, neighbours)))

    def _has_word_out_of_place(self, filled: Filled, neighbours: Neighbours) -> bool:
        return any(_is_out_of_place(text, self._column(at, neighbours)) for at, text in islice(filled.items(), 20))

    def _could_be_reordered_record(self, filled: Filled) -> bool:
        """Whether a row that does not fit could come from an export whose columns are in another order."""
        is_label_and_value = self.named > 2 and filled.keys() == {0, 1} and not _is_value(filled[0])
        return self._is_mostly_full(filled) and any(map(_is_value, filled.values())) and not is_label_and_value

    def _could_be_text_record(self, cells: Cells, filled: Filled, neighbours: Neighbours) -> bool:
        """Whether a row without typed values could be a record, and not a title."""
        first = min(filled)
        text = filled[first]
        if len(filled) == 1:
            return self._is_whole(cells) and not _is_title(text, self._column(first, neighbours))
        is_full = len(filled) >= self.named
        if not is_full and " " in text and _has_title_words(text, self._column(first, neighbours)):
            return False
        return self._is_whole(cells) or self._is_mostly_full(filled)

    def is_like(self, cells: Cells, neighbours: Neighbours) -> bool:
        """Whether a line that a setting would drop is an ordinary record after all. Narrower than `could_be_record`."""
        fits, misfits = self.fit(cells)
        if fits or misfits:
            return fits >= misfits
        filled = self.filled(cells)
        return len(filled) >= min(2, self.named) and all(
            looks.shape_of(text) in map(looks.shape_of, self._column(at, neighbours)) for at, text in filled.items()
        )

    def as_header(self, cells: Cells) -> Literal["repeated", "reordered"] | None:
        """Whether most of a row is the columns' names, as where two exports were joined."""
        names = {at: name for at, name in enumerate(map(fold, cells)) if name in self.all_headings}
        if len(set(names.values())) < 2 or 2 * len(names) <= self.named:
            return None
        if self.fit(["" if at in names else cell for at, cell in enumerate(cells)]).fits:
            return None
        in_place = all(at < len(self.headings) and name in self.headings[at] for at, name in names.items())
        return "repeated" if in_place else "reordered"

    @cached_property
    def all_headings(self) -> frozenset[str]:
        return frozenset().union(*self.headings)

    def _column(self, position: int, neighbours: Neighbours) -> list[str]:
        """The neighbours' values in one column, except from rows with a single value, which may be footnotes."""
        rows = map(self.filled, neighbours())
        return [row[position] for row in rows if position in row and len(row) >= min(2, self.named)]


def _is_spaced(cells: Cells) -> bool:
    return len(cells) > 1 and cells[1].startswith(" ") and all(cell.startswith(" ") for cell in cells[1:] if cell)


def _has_title_words(text: str, column: Sequence[str]) -> bool:
    return looks.has_title_words(text) and not any(map(looks.has_title_words, column))


def _is_value(text: str) -> bool:
    return looks.is_number(text) or looks.is_date(text)


def _is_out_of_place(text: str, column: Sequence[str]) -> bool:
    """Whether the text is a word above numbers or dates, in a column that the schema takes as text or leaves out."""
    is_word = not any(map(str.isdigit, text)) and text.lower() not in looks.NULL_WORDS
    return is_word and len(column) > 1 and all(map(_is_value, column))


def _is_title(text: str, column: Sequence[str]) -> bool:
    """Whether the one text in a row is a title, which it is only if it is unlike the values of its column."""
    if _has_title_words(text, column):
        return True
    shape, shapes = looks.shape_of(text), set(map(looks.shape_of, column))
    longest = max(map(len, shapes), default=2)
    if len(shape) <= longest + 1 and set(shape) <= set().union(*shapes):
        return False
    return len(shapes) == 1 or len(shape) > longest
