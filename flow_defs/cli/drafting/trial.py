"""The samples, read as a run would read them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import polars as pl

from flow_defs.cli.drafting.field_types import Values
from flow_defs.cli.drafting.table_layout import Question
from flow_defs.formats.input_file import InputFile
from flow_defs.formats.limits import MEGABYTE
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.reading import parse_chunks, read_chunks
from flow_defs.problems import UsageError, some
from flow_defs.records.batch import FileChunk, FileFault, TextBatch
from flow_defs.records.hidden_columns import LINE, SPLIT
from flow_defs.storage.store import Store
from flow_defs.transform.conversion.columns import Cleanup
from flow_defs.transform.conversion.convert import convert

_SAMPLE_BYTES = 64 * MEGABYTE


@dataclass(frozen=True)
class Line:
    file: str
    line: int
    # The line itself if it was skipped, and the reason if it is bad.
    text: str


@contextmanager
def naming(path: str) -> Iterator[None]:
    try:
        yield
    except FileFault as fault:
        how = "" if isinstance(fault, Question) else " A setting is given here as --set section.field=value."
        raise UsageError(f"{path}: {fault}{how} Nothing was written.") from None


class Trial:
    def __init__(self, store: Store, paths: Sequence[str], options: ReadOptions) -> None:
        self._paths = paths
        self._options = options
        self._batches: list[TextBatch] = []
        self.skipped: list[Line] = []
        self.is_whole = True
        group: list[FileChunk] = []
        for split, path in enumerate(paths):
            with naming(path):
                for chunk in self._first_chunks(store, split):
                    if group and chunk.layout != group[0].layout:
                        self._parse(group)
                    group.append(chunk)
        self._parse(group)

    def _first_chunks(self, store: Store, split: int) -> Iterator[FileChunk]:
        """The first chunks of one file. Each file gets an equal share of the sample."""
        path, share = self._paths[split], _SAMPLE_BYTES // len(self._paths)
        chunking = self._options.runtime.chunking.model_copy(
            update={"megabytes": min(16, share / MEGABYTE), "enabled": True}
        )
        options = ReadOptions(self._options.fields, self._options.runtime.model_copy(update={"chunking": chunking}))
        file = InputFile(path, split, partial(store.open, path), lambda *line: self.skipped.append(Line(path, *line)))
        size = 0
        with store.open(path) as stream:
            for chunk in read_chunks(stream, file, options):
                if size >= share:
                    self.is_whole = False
                    return
                size += chunk.size
                yield chunk

    def _parse(self, group: list[FileChunk]) -> None:
        if group:
            self._batches.append(parse_chunks(group, self._options))
            for split, fault in self._batches[-1].file_faults.items():
                raise UsageError(f"{self._paths[split]}: {fault} Nothing was written.")
        group.clear()

    @property
    def records(self) -> int:
        return sum(batch.places.height for batch in self._batches)

    @property
    def extra_columns(self) -> list[str]:
        return sorted({key for batch in self._batches for keys in batch.extra_columns.values() for key in keys})

    def lacks(self, field: str) -> bool:
        return any(field in batch.absent for batch in self._batches)

    def totals_row(self, path: str) -> int:
        """The line of a file's totals row, or 0."""
        wanted = {SPLIT: self._paths.index(path), "code": "totals_row"}
        return max((line for batch in self._batches for line in batch.damaged.filter(**wanted)[LINE]), default=0)

    def values_of(self, field: str, null_values: Sequence[str]) -> tuple[Values, bool]:
        """A field's distinct values, and whether every record has one of its own."""
        frames = [pl.DataFrame(schema={"text": pl.String, "native": pl.Boolean})]
        for batch in self._batches:
            if field in batch.values.columns:
                text = batch.values[field].clone().scatter(batch.unreadable.filter(field=field)["row"], None)
                frames.append(text.to_frame("text").with_columns(native=batch.native.get(field, False)))
        column = pl.concat(frames).with_columns(
            Cleanup(trim=True, null_values=("", *null_values)).apply(pl.col("text"))
        )
        distinct = column.drop_nulls().unique(maintain_order=True)
        semicolons = any(batch.semicolons for batch in self._batches)
        values = Values(distinct["text"], distinct["native"], semicolons, several_files=len(self._paths) > 1)
        return values, distinct.height == self.records > 1

    def has_file_against(self, field: str, decimal_mark: str) -> bool:
        """Whether some file writes this field with the other mark alone, so that it may mean it as its decimal mark."""
        other = "," if decimal_mark == "." else "."
        marked: dict[str, set[int]] = {decimal_mark: set(), other: set()}
        for batch in self._batches:
            if field not in batch.values.columns:
                continue
            is_native = pl.lit(batch.native.get(field, False))
            for mark in marked:
                has_mark = batch.values[field].str.contains(mark, literal=True) & ~is_native
                marked[mark].update(batch.places.filter(has_mark)[SPLIT].unique())
        return bool(marked[decimal_mark] and marked[other] - marked[decimal_mark])

    def bad_records(self) -> list[Line]:
        found = []
        for batch in self._batches:
            converted = convert(batch, self._options.fields, self._options.runtime.content)
            faults = converted.faults.unique("row", keep="first")
            found += batch.places[faults["row"]].with_columns(faults["message"]).rows()
            found += batch.damaged.select(SPLIT, LINE, "message").rows()
        return [Line(self._paths[split], line, message) for split, line, message in sorted(found)]

    def places(self, lines: Sequence[Line]) -> str:
        if len(self._paths) == 1:
            return f"line {some([line.line for line in lines], 30)}"
        return some([f"{line.file} line {line.line}" for line in lines], 10)
