"""Splits scanned records into fields."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import polars as pl

from flow_defs.formats.columns import Binding, describe_extra
from flow_defs.formats.cutting import LineChunk, damage_of, damaged_frame, in_order, joined, places_of
from flow_defs.formats.delimited.grammar import Dialect, grammar_of
from flow_defs.formats.delimited.scanner import wrong_count
from flow_defs.formats.header import REPEATED_HEADER, reordered_fault
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.row_form import Cells, RowForm
from flow_defs.records.batch import TextBatch
from flow_defs.records.hidden_columns import SPLIT


@dataclass(frozen=True)
class DelimitedLayout:
    dialect: Dialect
    binding: Binding
    form: RowForm
    # Every row ends with a separator that the header lacks.
    trailing_separator: bool = False

    @staticmethod
    def of(dialect: Dialect, binding: Binding, options: ReadOptions, header: Cells = ()) -> "DelimitedLayout":
        form = RowForm.of(binding, options, header)
        return DelimitedLayout(replace(dialect, has_one_column=form.named == 1), binding, form)

    @property
    def width(self) -> int:
        """The fields in a row, with the empty one after a trailing separator."""
        return len(self.binding.names) + self.trailing_separator

    def parse(self, chunks: Sequence[LineChunk], options: ReadOptions) -> TextBatch:
        table, places, damaged = self.split(chunks), places_of(chunks), damage_of(chunks)
        headers = self._header_rows(table)
        extra, refused = self._beside_the_columns(table, places, [chunk.split for chunk in chunks], options)
        refused |= dict.fromkeys(headers, REPEATED_HEADER)
        moved = [places.row(row) for row, verdict in headers.items() if verdict == "reordered"]
        values = self._with_nulls(table, chunks, options.runtime.content.null_values)[:, : len(self.binding.names)]
        if refused:
            rows, serialize = sorted(refused), grammar_of(self.dialect).serialize
            found = zip(rows, places[rows].iter_rows(), table[rows].iter_rows(), strict=True)
            raw = [(split, line, *refused[row], serialize(cells)) for row, (split, line), cells in found]
            damaged = in_order(damaged, damaged_frame(raw))
            kept = ~pl.int_range(pl.len()).is_in(rows)
            values, places = values.filter(kept), places.filter(kept)
        names = self.binding.names
        settled_nulls = () if self.dialect.quoted_nulls else options.runtime.content.null_values
        reading = {"format": "csv", "dialect": asdict(self.dialect), "columns": names}
        return TextBatch(
            values=pl.DataFrame([values.to_series(at).alias(field) for field, at in self.binding.positions]),
            places=places,
            originals=lambda rows: values[rows].to_struct().struct.rename_fields(names).struct.json_encode(),
            damaged=damaged,
            semicolons=self.dialect.delimiter == ";",
            settled_nulls=settled_nulls,
            file_faults={split: reordered_fault(line) for split, line in reversed(moved)},
            extra_columns=extra,
            reading=json.dumps(reading | {"trailing": self.trailing_separator, "settled_nulls": settled_nulls}),
        )

    def split(self, chunks: Sequence[LineChunk]) -> pl.DataFrame:
        """The records as a column of text for each position. A field that a short row lacks is empty."""
        return self._read(self._joined(chunks), self.dialect.plain[1])

    def _joined(self, chunks: Sequence[LineChunk]) -> bytes:
        return joined(grammar_of(self.dialect).join([b""] * self.width) if self.width > 1 else b"\0\n", chunks)

    def _read(self, data: bytes, quote: str) -> pl.DataFrame:
        return pl.read_csv(
            data,
            has_header=False,
            schema={str(position): pl.String for position in range(self.width)},
            separator=self.dialect.plain[0],
            quote_char=quote or None,
            empty_string_is_null=False,
        ).slice(1)

    def _with_nulls(self, table: pl.DataFrame, chunks: Sequence[LineChunk], null_values: Sequence[str]) -> pl.DataFrame:
        """The table with the nulls that conversion could not tell from text: lacking fields, unquoted null values."""
        dialect = self.dialect
        if dialect.quoted_nulls and (not dialect.pads or "" in null_values):
            return table
        is_missing, is_quoted = self._how_written(chunks)
        words = [] if dialect.quoted_nulls else [word.strip() if dialect.trim else word for word in null_values]
        columns = []
        for text in table:
            is_word = (text.str.strip_chars() if dialect.trim else text).is_in(
                pl.Series(words, dtype=pl.String).implode()
            )
            columns.append(text.set(is_missing[text.name] | (is_word & ~is_quoted[text.name]), None))
        return pl.DataFrame(columns)

    def _how_written(self, chunks: Sequence[LineChunk]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Which fields are missing, and which are quoted.

        Polars tells neither, so it splits the rows again with a mark in every field, and one quote for two.
        """
        delimiter, quote = (mark.encode() for mark in self.dialect.plain)
        mark = next(letter for letter in (b"a", b"b", b"c") if letter not in (delimiter, quote))
        data = self._joined(chunks)
        if quote:
            escaped = re.escape(quote)
            data = re.sub(b"(?:%s[^%s]*+%s)++" % (escaped, escaped, escaped), lambda _: quote, data)
        marked = self._read(mark + data.replace(delimiter, delimiter + mark).replace(b"\n", b"\n" + mark)[:-1], "")
        return marked.select(pl.all() == ""), marked.select(pl.all() == (mark + quote).decode())

    def _beside_the_columns(
        self, table: pl.DataFrame, places: pl.DataFrame, splits: list[int], options: ReadOptions
    ) -> tuple[dict[int, tuple[str, ...]], dict[int, tuple[str, str]]]:
        """The extra columns of each split, and the rows that are bad for a value where no column has a name."""
        names = self.binding.names
        extra = dict.fromkeys(splits, self.binding.extra) if self.binding.extra else {}
        refused: dict[int, tuple[str, str]] = {}
        for position in (*self.binding.nameless, *range(len(names), self.width)):
            filled = table.to_series(position).str.strip_chars().ne("").arg_true()
            if position == len(names):
                refused |= dict.fromkeys(filled, wrong_count(len(names), self.width))
            elif options.matcher.refuses_extra:
                refused |= dict.fromkeys(filled, ("extra_column", describe_extra([names[position]])))
            else:
                for split in places[SPLIT].gather(filled).unique():
                    extra[split] = (*extra.get(split, ()), names[position])
        return extra, refused

    def _header_rows(self, table: pl.DataFrame) -> dict[int, str]:
        """The rows that repeat the header. Two columns find the suspects, since one may have been renamed."""
        named = [at for at, kind in enumerate(self.form.kinds) if kind]
        if len(named) < 2:
            return {}
        rows = table.select(pl.any_horizontal(pl.nth(named[:2]).is_in(self._headings))).to_series().arg_true()
        if rows.is_empty():
            return {}
        names = pl.sum_horizontal(pl.all().str.strip_chars().is_in(self._headings))
        rows = rows.filter(table[rows].select(names > 1).to_series())
        verdicts = zip(rows, map(self.form.as_header, table[rows].iter_rows()), strict=True)
        return {row: verdict for row, verdict in verdicts if verdict}

    @cached_property
    def _headings(self) -> pl.Expr:
        names = {*self.binding.names, *map(str.strip, self.binding.names), *self.form.all_headings}
        variants = {variant for name in names for variant in (name, name.upper(), name.title(), name.capitalize())}
        padded = {f"{before}{variant}{after}" for variant in variants for before in ("", " ") for after in ("", " ")}
        return pl.lit(pl.Series(list(padded)).implode())
