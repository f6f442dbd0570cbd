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
from flow_defs.formats.messages import UNDECODABLE
from flow_defs.formats.objects.reader import ObjectLayout, with_columns_checked
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.stored import parse_stored
from flow_defs.formats.text import Utf8Lines
from flow_defs.records.batch import BadRecord, FileChunk, TextBatch
from flow_defs.spec.runtime import Serialization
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


def chunks_of_records(records: NumberedRecords, file: InputFile, options: ReadOptions) -> Iterator[FileChunk]:
    """Each record comes with its line, or another number that rises and is the same whenever the record is read."""
    return _chunks(records, file, options, {})


def _chunks(
    records: NumberedRecords, file: InputFile, options: ReadOptions, reading: dict[str, Any]
) -> Iterator[FileChunk]:
    layout = _RecordLayout(json.dumps({"format": "json", **reading}))
    runs = (_as_run(line, record, options) for line, record in records)
    return with_columns_checked(cut(runs, file.split, layout, options.runtime.chunking), options, "")


def _as_run(line: int, record: Mapping[str, Any] | DamagedRecord, options: ReadOptions) -> LineRun | Damage:
    if isinstance(record, DamagedRecord):
        return Damage(line, record.code, record.message, record.text.encode())
    try:
        return LineRun(line, 1, f"{to_json(dict(record))}\n".encode())
    except Unconvertible:
        return _with_unreadable_values(line, record, options)


def _with_unreadable_values(line: int, record: Mapping[str, Any], options: ReadOptions) -> LineRun | Damage:
    """A value that JSON cannot hold, such as bytes, matters only in a column that the schema reads."""
    shown, faulty = dict(record), []
    for key, value in record.items():
        try:
            to_json(value)
        except Unconvertible:
            shown[key] = repr(value)
            faulty += [key] if options.routes.child(key) else []
    if not faulty:
        return LineRun(line, 1, f"{to_json(shown)}\n".encode())
    message = f"{faulty[0]} has a {type(record[faulty[0]]).__name__} value, which no type of field can take."
    # The mark keeps a replay from taking the value's stand-in for text.
    return Damage(line, "unreadable_value", message, f"{UNDECODABLE}{to_json(shown)}".encode())


@dataclass(frozen=True)
class LineReader:
    """The FormatReader of a text format with one record on each line. Blank lines are passed over."""

    # The name of the format's plugin, by which a replay finds this reader again.
    name: str
    # Takes a line without its end, and the plugin's `config`. Raises BadRecord(code, message) if it is no record.
    parse_line: Callable[[str, Any], Mapping[str, Any]]

    def __call__(
        self, blocks: Iterator[bytes], name: str, file: InputFile, options: ReadOptions
    ) -> Iterator[FileChunk]:
        model = plugins.formats[self.name].config
        config = options.format_config(model) if model else None
        whole_lines = Utf8Lines(blocks, options.runtime.content.encoding)
        lines = (line.decode() for block in whole_lines for line in block.splitlines())
        records = ((number, self._parse(line, config)) for number, line in enumerate(lines, 1) if line.strip(" \t"))
        return _chunks(
            records, file, options, {"line_format": self.name, "options": options.runtime.serialization.options}
        )

    def parse_rejected(self, records: pl.DataFrame, reading: str, options: ReadOptions) -> TextBatch:
        """A line that was damaged is stored as text, which may have been corrected since."""
        config = self._config_for_replay(json.loads(reading)["options"], options.runtime.serialization)
        readable, damaged = [], []
        for split, line, record in records.iter_rows():
            if not record.startswith('"'):
                readable.append((split, line, record))
                continue
            run = _as_run(line, self._parse_correction(json.loads(record), config), options)
            if isinstance(run, Damage):
                damaged.append((split, line, run.code, run.message, run.data.decode()))
            else:
                readable.append((split, line, run.data.decode().strip()))
        batch = parse_stored(pl.DataFrame(readable, records.schema, orient="row"), reading, options)
        return replace(batch, damaged=in_order(batch.damaged, damaged_frame(damaged)))

    def _config_for_replay(self, first_options: dict[str, str], now: Serialization) -> BaseModel | None:
        """An option that was set since may fix a line. A default is no reason to undo what the first run was told."""
        model = plugins.formats[self.name].config
        return model.model_validate(first_options | (now.options if now.format == self.name else {})) if model else None

    def _parse_correction(self, text: str, config: BaseModel | None) -> Mapping[str, Any] | DamagedRecord:
        line = text.rstrip("\r\n")
        if "\n" in line or "\r" in line:
            return DamagedRecord("several_rows", "the record holds more than one line.", text)
        return self._parse(line, config)

    def _parse(self, line: str, config: BaseModel | None) -> Mapping[str, Any] | DamagedRecord:
        try:
            return self.parse_line(line, config)
        except BadRecord as error:
            code, message = error.args
            return DamagedRecord(code, message, line)
