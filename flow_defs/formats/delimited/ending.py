"""Reads the end of a delimited file: a row of totals, and the lines below the table."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

import polars as pl

from flow_defs.formats.cutting import Damage, LineRun, cut, places_of
from flow_defs.formats.delimited.grammar import Dialect, grammar_of
from flow_defs.formats.delimited.parsing import DelimitedLayout
from flow_defs.formats.row_form import Cells
from flow_defs.formats.totals import LAST_ROWS, TOTALS_ROW, RowsAbove, is_footnote, is_totals_row
from flow_defs.records.hidden_columns import LINE
from flow_defs.spec.runtime import Chunking

ScannedRuns = Iterable[LineRun | Damage]


class Ending:
    """Holds back the last rows of a file, until it is known that they are the last."""

    def __init__(self, layout: DelimitedLayout, read_again: Callable[[], ScannedRuns]) -> None:
        self._layout = layout
        self._read_again = read_again
        self._held: deque[LineRun | Damage] = deque()
        self._holds_all = True
        self._first_damaged: int | None = None
        self.records = 0

    def all_but_the_last(self, runs: ScannedRuns) -> Iterator[LineRun | Damage]:
        held_records = 0
        for run in runs:
            self._held.append(run)
            self.records += run.records
            held_records += run.records
            if isinstance(run, Damage) and self._first_damaged is None:
                self._first_damaged = run.line
            while held_records - self._held[0].records >= 2 * LAST_ROWS:
                held_records -= self._held[0].records
                self._holds_all = False
                yield self._held.popleft()
        self._held = deque(piece for run in self._held for piece in _on_consecutive_lines(run))

    def the_last(self, *, rejects_totals: bool) -> Iterator[LineRun | Damage]:
        form = self._layout.form
        rows = (row for row in islice(self._backwards(), LAST_ROWS) if not is_footnote(row[1], form))
        line, cells = next(rows, (0, ()))
        is_total = rejects_totals and is_totals_row(cells, form, self.above(line))
        for run in self._held:
            if isinstance(run, Damage):
                yield self._with_advice(run) if run.line > line else run
            elif is_total and run.line <= line < run.line + run.records:
                totals = Damage(line, *TOTALS_ROW, grammar_of(self._layout.dialect).serialize(cells).encode())
                yield from _with_line_replaced(run, totals)
            else:
                yield run

    def above(self, line: int) -> RowsAbove:
        return RowsAbove(
            nearest=lambda: (cells for number, cells in self._backwards() if number < line),
            frames=partial(self._frames, line),
            has_damaged=self._first_damaged is not None and self._first_damaged < line,
        )

    def _with_advice(self, damage: Damage) -> Damage:
        """The damage with advice on footers. Only below the last record can it help to drop lines."""
        if damage.code not in ("field_count", "bad_quote"):
            return damage
        return damage._replace(message=f"{damage.message} If it is a footer, set csv.skip_footer or complete.trailer.")

    def _backwards(self) -> Iterator[tuple[int, Cells]]:
        grammar = grammar_of(Dialect(*self._layout.dialect.plain, escape="", trim=True))
        for run in reversed(self._held):
            if isinstance(run, Damage):
                continue
            end = len(run.data)
            for line in reversed(range(run.line, run.line + run.records)):
                start = run.data.rfind(b"\n", 0, end - 1) + 1 if line > run.line else 0
                yield line, [cell.decode() for cell in grammar.split(run.data[start:end])]
                end = start

    def _frames(self, line: int) -> Iterator[pl.DataFrame]:
        for chunk in cut(self._held if self._holds_all else self._read_again(), 0, self._layout, Chunking()):
            yield self._layout.split([chunk]).filter(places_of([chunk])[LINE] < line)


def _on_consecutive_lines(run: LineRun | Damage) -> Iterable[LineRun | Damage]:
    if isinstance(run, Damage) or run.lines is None:
        return [run]
    return [run.part(index, index + 1) for index in range(run.records)]


def _with_line_replaced(run: LineRun, damage: Damage) -> Iterator[LineRun | Damage]:
    before = damage.line - run.line
    after = run.records - before - 1
    lines = run.data.splitlines(keepends=True) if run.records > 1 else []
    if before:
        yield LineRun(run.line, before, b"".join(lines[:before]))
    yield damage
    if after:
        yield LineRun(damage.line + 1, after, b"".join(lines[-after:]))
