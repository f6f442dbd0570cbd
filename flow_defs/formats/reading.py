"""Bytes to batches of text. Cutting is sequential; parsing can run on any thread."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO, cast

from flow_defs.formats.compression import extension, spooled, unpacked
from flow_defs.formats.delimited.reader import read_delimited
from flow_defs.formats.input_file import InputFile
from flow_defs.formats.messages import parse_messages
from flow_defs.formats.objects.reader import is_one_list, read_json, read_json_lines
from flow_defs.formats.options import ChunkParser, ReadOptions
from flow_defs.formats.stored import parse_stored
from flow_defs.records.batch import FileChunk, FileFault, TextBatch

__all__ = ["InputFile", "ReadOptions", "format_of", "parse_chunks", "parse_messages", "parse_stored", "read_chunks"]

_BY_EXTENSION = {
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "json",
    "parquet": "parquet",
    "pq": "parquet",
    "xlsx": "xlsx",
    "xlsm": "xlsx",
    "xls": "xls",
}


def format_of(name: str) -> str:
    """Delimited text goes by many names (.tsv, .txt, .dat), so it is whatever is nothing else."""
    if extension(name) in ("xlsb", "ods", "numbers"):
        raise FileFault("this kind of spreadsheet is not read. Save it as .xlsx or .csv, or set serialization.reader.")
    return _BY_EXTENSION.get(extension(name), "csv")


def read_chunks(stream: BinaryIO, file: InputFile, options: ReadOptions) -> Iterator[FileChunk]:
    """Only calls `stream.read(n)`, and lets its errors through. A FileFault may come after some chunks."""
    records = 0
    with unpacked(stream, file.name, options.runtime.content.compression) as (blocks, inner):
        for chunk in _chunks(blocks, inner, file, options):
            records += chunk.records
            yield chunk
    file.check_count(records)


def _chunks(blocks: Iterator[bytes], name: str, file: InputFile, options: ReadOptions) -> Iterator[FileChunk]:
    serialization, encoding = options.runtime.serialization, options.runtime.content.encoding
    if options.user_reader:
        with spooled(blocks, name) as path:
            yield from read_json_lines(options.user_reader(path), "utf-8", file, options)
        return
    kind = serialization.format or format_of(name)
    if kind == "jsonl" and not serialization.format:
        listed, blocks = is_one_list(blocks, encoding)
        kind = "json" if listed else kind
    if kind == "csv":
        yield from read_delimited(blocks, extension(name), file, options)
    elif kind == "jsonl" and not serialization.record_path:
        yield from read_json_lines(blocks, encoding, file, options)
    elif kind in ("xlsx", "xls"):
        from flow_defs.formats.workbook.reader import read_workbook

        with spooled(blocks, "workbook.xlsx") as path:
            yield from read_workbook(path, file, options)
    elif options.complete.patterns:
        raise FileFault("source.complete needs lines to look at, so the file must be CSV, JSON Lines or a workbook.")
    elif kind == "parquet":
        from flow_defs.formats.parquet.reader import read_parquet

        with spooled(blocks, "table.parquet") as path:
            yield from read_parquet(path, file.split, options)
    else:
        yield from read_json(blocks, file.split, options)


def parse_chunks(chunks: Sequence[FileChunk], options: ReadOptions) -> TextBatch:
    """The chunks have equal layouts and are in order."""
    return cast(ChunkParser, chunks[0].layout).parse(chunks, options)
