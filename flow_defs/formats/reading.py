"""Bytes to batches of text, through the format's plugin. Cutting is sequential; parsing can run on any thread."""

import json
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import BinaryIO, cast

import polars as pl

from flow_defs import plugins
from flow_defs.formats.compression import extension, spooled, unpacked
from flow_defs.formats.input_file import InputFile
from flow_defs.formats.objects.reader import read_json_lines
from flow_defs.formats.options import ChunkParser, ReadOptions
from flow_defs.formats.stored import parse_stored
from flow_defs.records.batch import FileChunk, FileFault, TextBatch

# Takes a file's content in blocks and its name, both without any compression.
FormatReader = Callable[[Iterator[bytes], str, InputFile, ReadOptions], Iterator[FileChunk]]

_DEFAULT_FORMAT = "csv"
_DEFAULT_MESSAGE_FORMAT = "json"
_UNREAD_SPREADSHEETS = ("xlsb", "ods", "numbers")


def format_of(name: str) -> str:
    suffix = extension(name)
    # The usual case imports no other plugin.
    if suffix in plugins.formats and suffix in plugins.formats[suffix].extensions:
        return suffix
    claiming = [format_name for format_name, plugin in plugins.formats.all().items() if suffix in plugin.extensions]
    if len(claiming) > 1:
        raise FileFault(f"the formats {' and '.join(claiming)} both read .{suffix} files. Set serialization.format.")
    if not claiming and suffix in _UNREAD_SPREADSHEETS:
        raise FileFault("this kind of spreadsheet is not read. Save it as .xlsx or .csv, or set serialization.reader.")
    return claiming[0] if claiming else _DEFAULT_FORMAT


def read_chunks(stream: BinaryIO, file: InputFile, options: ReadOptions) -> Iterator[FileChunk]:
    """Only calls `stream.read(n)`, and lets its errors through. A FileFault may come after some chunks."""
    if options.runtime.content.member:
        from flow_defs.formats.members import read_members

        yield from read_members(stream, file, options, _counted_chunks)
        return
    with unpacked(stream, file.name, options.runtime.content.compression) as (blocks, inner):
        yield from _counted_chunks(blocks, inner, file, options)


def _counted_chunks(blocks: Iterator[bytes], name: str, file: InputFile, options: ReadOptions) -> Iterator[FileChunk]:
    records = 0
    for chunk in _chunks(blocks, name, file, options):
        records += chunk.records
        yield chunk
    file.check_count(records)


def _chunks(blocks: Iterator[bytes], name: str, file: InputFile, options: ReadOptions) -> Iterator[FileChunk]:
    if options.user_reader:
        with spooled(blocks, name) as path:
            yield from read_json_lines(options.user_reader(path), "utf-8", file, options)
        return
    format_name = options.runtime.serialization.format or format_of(name)
    if options.envelope and format_name not in ("json", "jsonl", "avro"):
        if format_name != _DEFAULT_FORMAT:
            raise FileFault("change events are read from JSON and Avro files, and this is neither.")
        format_name = "jsonl"
    if not plugins.formats[format_name].checks_control_lines:
        options.refuse_control_lines()
    yield from _reader(format_name)(blocks, name, file, options)


@cache
def _reader(format_name: str) -> FormatReader:
    reader: FormatReader = plugins.formats[format_name].load()
    return reader


def parse_chunks(chunks: Sequence[FileChunk], options: ReadOptions) -> TextBatch:
    """The chunks have equal layouts and are in order."""
    return cast(ChunkParser, chunks[0].layout).parse(chunks, options)


def parse_messages(messages: pl.DataFrame, options: ReadOptions) -> TextBatch:
    """From the columns SPLIT, LINE and `value`. Each message is one record."""
    plugin = plugins.formats[options.runtime.serialization.format or _DEFAULT_MESSAGE_FORMAT]
    assert plugin.message_parser is not None
    batch: TextBatch = pkgutil.resolve_name(plugin.message_parser)(messages, options)
    return batch


def parse_rejected(records: pl.DataFrame, reading: str, options: ReadOptions) -> TextBatch:
    """Error records with the columns SPLIT, LINE and `record`, read again with the schema as it is now."""
    if line_format := json.loads(reading).get("line_format"):
        batch: TextBatch = plugins.formats[line_format].load().parse_rejected(records, reading, options)
        return batch
    return parse_stored(records, reading, options)
