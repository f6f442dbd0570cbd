"""For plugins that read their input as Python mappings. Aliases, paths and replay then work as for JSON."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import polars as pl
from pydantic import BaseModel

from flow_defs import plugins
from flow_defs.formats.cutting import Damage, LineChunk, LineRun, cut, damage_of, damaged_frame, in_order
from flow_defs.formats.input_file import InputFile
from flow_defs.formats.objects.reader import ObjectLayout, with_columns_checked
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.stored import parse_stored
from flow_defs.formats.text import Utf8Lines
from flow_defs.records.batch import BadRecord, FileChunk, TextBatch
from flow_defs.usercode.values import Unconvertible, to_json


class DamagedRecord(NamedTuple):
    """Text that could not be made into a record. The message says why, and quotes no value."""

    code: str
    message: str
    text: str


NumberedRecords = Iterable[tuple[int, Mapping[str, Any] | DamagedRecord]]


@dataclass(frozen=True)
class _RecordLayout:
    reading: str

    def parse(self, chunks: Sequence[LineChunk], options: ReadOptions) -> TextBatch:
        batch = ObjectLayout().parse(chunks, options)
        return replace(batch, damaged=in_order(batch.damaged, damage_of(chunks)), reading=self.reading)


def chunks_of_records(
    records: NumberedRecords, file: InputFile, options: ReadOptions, line_format: str | None = None
) -> Iterator[FileChunk]:
    """Each record comes with its line, or another number that rises and is the same whenever the record is read."""
    reading = json.dumps({"format": "json", "line_format": line_format})
    runs = (_as_run(line, record) for line, record in records)
    return with_columns_checked(cut(runs, file.split, _RecordLayout(reading), options.runtime.chunking), options, "")


def _as_run(line: int, record: Mapping[str, Any] | DamagedRecord) -> LineRun | Damage:
    if isinstance(record, DamagedRecord):
        return Damage(line, record.code, record.message, record.text.encode())
    try:
        return LineRun(line, 1, f"{to_json(dict(record))}\n".encode())
    except Unconvertible as error:
        return Damage(
            line, "unreadable_value", f"the record has {error}, which cannot be loaded.", repr(dict(record)).encode()
        )


@dataclass(frozen=True)
class LineReader:
    """The FormatReader of a text format with one record on each line. Blank lines are passed over."""

    # That of its plugin.
    name: str
    # Takes a line without its end, and the plugin's `config`. Raises BadRecord(code, message) if it is no record.
    parse_line: Callable[[str, Any], Mapping[str, Any]]

    def __call__(
        self, blocks: Iterator[bytes], name: str, file: InputFile, options: ReadOptions
    ) -> Iterator[FileChunk]:
        config = self._config(options)
        lines = (
            line.decode()
            for block in Utf8Lines(blocks, options.runtime.content.encoding)
            for line in block.splitlines()
        )
        records = ((number, self._parse(line, config)) for number, line in enumerate(lines, 1) if line.strip())
        return chunks_of_records(records, file, options, self.name)

    def parse_rejected(self, records: pl.DataFrame, reading: str, options: ReadOptions) -> TextBatch:
        """A line that was damaged is stored as text, which may have been corrected since."""
        config = self._config(options)
        readable, damaged = [], []
        for split, line, record in records.iter_rows():
            text = json.loads(record) if record.startswith('"') else None
            run = None if text is None else _as_run(line, self._parse(text, config))
            if isinstance(run, Damage):
                damaged.append((split, line, run.code, run.message, run.data.decode()))
            else:
                readable.append((split, line, run.data.decode().strip() if run else record))
        batch = parse_stored(pl.DataFrame(readable, records.schema, orient="row"), reading, options)
        return replace(batch, damaged=in_order(batch.damaged, damaged_frame(damaged)))

    def _config(self, options: ReadOptions) -> BaseModel | None:
        model = plugins.formats[self.name].config
        return options.format_config(model) if model else None

    def _parse(self, line: str, config: BaseModel | None) -> Mapping[str, Any] | DamagedRecord:
        try:
            return self.parse_line(line, config)
        except BadRecord as error:
            code, message = error.args
            return DamagedRecord(code, message, line)
