"""Reads bytes as a load would, and gives the outcome as plain Python values."""

import io
import json
import re
from dataclasses import dataclass, field
from itertools import groupby

import polars as pl
import pytest
import xlwt

from flow_defs.formats.input_file import InputFile
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.reading import parse_chunks, read_chunks
from flow_defs.formats.stored import parse_stored
from flow_defs.records.batch import FileFault
from flow_defs.records.hidden_columns import LINE, SPLIT
from flow_defs.spec.complete import Complete
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.runtime import Runtime
from flow_defs.transform.conversion.convert import convert


class Trickle:
    """A forward-only stream that gives at most `step` bytes at a time."""

    def __init__(self, data, step):
        self._stream, self._step = io.BytesIO(data), step

    def read(self, size):
        return self._stream.read(min(size, self._step))


@dataclass
class Outcome:
    rows: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    originals: list = field(default_factory=list)
    damaged: list = field(default_factory=list)
    raw: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    absent: list = field(default_factory=list)
    skipped: list = field(default_factory=list)
    file_faults: list = field(default_factory=list)
    extra: set = field(default_factory=set)
    reading: str = field(default="", compare=False)

    def add(self, batch, options):
        converted = convert(batch, options.fields, options.runtime.content)
        lines = batch.places[LINE].to_list()
        self.rows += converted.values.rows()
        self.lines += lines
        self.originals += batch.originals(pl.Series(range(len(lines)), dtype=pl.UInt32)).to_list()
        self.damaged += batch.damaged.select(LINE, "code").rows()
        self.raw += [json.loads(record) for record in batch.damaged["record"]]
        self.faults += [(lines[row], name, code) for row, name, code, _ in converted.faults.rows()]
        self.absent += sorted((lines[row], name) for name, flags in batch.absent.items() for row in flags.arg_true())
        self.extra.update(*batch.extra_columns.values())
        self.file_faults += batch.file_faults.values()
        self.reading = batch.reading
        return self


def options_for(schema, user_reader=None, complete=None, **runtime):
    fields = {name: SchemaField.model_validate(settings) for name, settings in schema.items()}
    return ReadOptions(fields, Runtime.model_validate(runtime), user_reader, Complete(**complete or {}))


def chunks_of(data, options, name="a.csv", part=0, step=1 << 30, **more):
    return list(read_chunks(Trickle(data, step), InputFile(name, part, lambda: io.BytesIO(data), **more), options))


def load(data, schema, name="a.csv", step=1 << 30, together=False, **runtime):
    options = options_for(schema, **runtime)
    data = data.encode() if isinstance(data, str) else data
    outcome = Outcome()
    chunks = chunks_of(data, options, name, step=step, skip=lambda line, text: outcome.skipped.append(line))
    assert all(chunk.records <= options.runtime.chunking.records for chunk in chunks)
    groups = [list(same) for _, same in groupby(chunks, lambda c: c.layout)] if together else [[c] for c in chunks]
    for group in groups:
        outcome.add(parse_chunks(group, options), options)
    assert sum(chunk.records for chunk in chunks) == len(outcome.rows) + len(outcome.damaged)
    return outcome


def refusal(data, schema, name="a.csv", **runtime):
    data = data.encode() if isinstance(data, str) else data
    with pytest.raises(FileFault) as caught:
        chunks_of(data, options_for(schema, **runtime), name)
    return str(caught.value)


def placed(column, values, dtype):
    places = {SPLIT: pl.Series([0] * len(values), dtype=pl.Int32), LINE: pl.Series(range(len(values)), dtype=pl.Int64)}
    return pl.DataFrame({**places, column: pl.Series(values, dtype=dtype)})


def replay(records, reading, schema, **runtime):
    options = options_for(schema, **runtime)
    return Outcome().add(parse_stored(placed("record", records, pl.String), reading, options), options)


def workbook(change=None, **sheets):
    import openpyxl  # It brings NumPy, which one test must be without.

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if change:
        change(sheet)
    output = io.BytesIO()
    book.save(output)
    return output.getvalue()


def xls_workbook(rows):
    """A cell may be a value with its number format."""
    book, output = xlwt.Workbook(), io.BytesIO()
    sheet = book.add_sheet("S")
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            value, number_format = cell if isinstance(cell, tuple) else (cell, "General")
            sheet.write(row, column, value, xlwt.easyxf(num_format_str=number_format))
    book.save(output)
    return output.getvalue()


def saved_as(kind, text):
    """The bytes and name of comma-separated text without quotes, as it is or as a spreadsheet would save it."""
    if kind == "csv":
        return text.encode(), "a.csv"

    def typed(cell):
        return float(cell) if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", cell) else cell or None

    return workbook(S=[[typed(cell) for cell in line.split(",")] for line in text.splitlines()]), "a.xlsx"
