"""Splits scanned records into fields."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import polars as pl

from flow_defs.formats.columns import Binding, describe_extra, is_nameless
from flow_defs.formats.cutting import LineChunk, damage_of, damaged_frame, in_order, joined, places_of
from flow_defs.formats.delimited.grammar import Dialect, grammar_of
from flow_defs.formats.header import REPEATED_HEADER
from flow_defs.formats.options import ReadOptions
from flow_defs.records.batch import PART, TextBatch


@dataclass(frozen=True)
class DelimitedLayout:
    dialect: Dialect
    binding: Binding

    def parse(self, chunks: Sequence[LineChunk], options: ReadOptions) -> TextBatch:
        return self.batch(self.split(chunks), places_of(chunks), damage_of(chunks), [c.part for c in chunks], options)

    def split(self, chunks: Sequence[LineChunk]) -> pl.DataFrame:
        delimiter, quote = self.dialect.plain
        width = len(self.binding.names)
        first_line = grammar_of(self.dialect).join([b""] * width) if width > 1 else b"\0\n"
        return pl.read_csv(
            joined(first_line, chunks),
            has_header=False,
            schema={str(position): pl.String for position in range(width)},
            separator=delimiter,
            quote_char=quote or None,
            empty_string_is_null=False,
        ).slice(1)

    def batch(
        self, table: pl.DataFrame, places: pl.DataFrame, damaged: pl.DataFrame, parts: list[int], options: ReadOptions
    ) -> TextBatch:
        names = self.binding.names
        extra = dict.fromkeys(parts, self.binding.extra) if self.binding.extra else {}
        refused = [(self._header_rows(table), *REPEATED_HEADER)]
        for position in self.binding.nameless:
            filled = table.to_series(position).str.strip_chars().ne("").arg_true()
            if options.matcher.refuses_extra:
                refused.append((filled, "extra_column", describe_extra([names[position]])))
            else:
                for part in places[PART].gather(filled).unique():
                    extra[part] = (*extra.get(part, ()), names[position])
        if reasons := {row: (code, message) for rows, code, message in refused for row in rows}:
            rows = sorted(reasons)
            found = zip(rows, places[rows].iter_rows(), table[rows].iter_rows(), strict=True)
            raw = [(part, line, *reasons[row], self._raw(cells)) for row, (part, line), cells in found]
            damaged = in_order(damaged, damaged_frame(raw))
            kept = ~pl.int_range(pl.len()).is_in(rows)
            table, places = table.filter(kept), places.filter(kept)
        return TextBatch(
            values=pl.DataFrame([table.to_series(at).alias(field) for field, at in self.binding.positions]),
            places=places,
            originals=lambda rows: table[rows].to_struct().struct.rename_fields(names).struct.json_encode(),
            damaged=damaged,
            semicolons=self.dialect.delimiter == ";",
            extra_columns=extra,
            reading=json.dumps({"format": "csv", "dialect": asdict(self.dialect), "columns": names}),
        )

    def _header_rows(self, table: pl.DataFrame) -> pl.Series:
        named = [at for at, name in enumerate(self.binding.names) if not is_nameless(name)]
        if len(named) < 2:
            return pl.Series(dtype=pl.UInt32)
        # Not by the first column, which may begin with the joined file's BOM.
        rows = (table.to_series(named[1]) == self.binding.names[named[1]]).arg_true()
        if rows.is_empty():
            return rows
        same = pl.all_horizontal(pl.nth(at).str.strip_prefix("\ufeff") == self.binding.names[at] for at in named)
        return rows.filter(table[rows].select(same).to_series())

    def _raw(self, cells: Sequence[str]) -> str:
        quote, delimiter = self.dialect.quote, self.dialect.delimiter
        marks = {delimiter, quote, "\r", "\n"}
        return delimiter.join(
            quote + cell.replace(quote, quote * 2) + quote if marks.intersection(cell) else cell for cell in cells
        )
