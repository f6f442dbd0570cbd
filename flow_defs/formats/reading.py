"""Bytes to batches of text. Cutting is sequential and raises every fault of a file; parsing can run on any thread."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO, cast

from flow_defs.formats.compression import extension, spooled, unpacked
from flow_defs.formats.delimited.reader import read_delimited
from flow_defs.formats.messages import parse_messages
from flow_defs.formats.objects.reader import is_one_list, read_json, read_json_lines
from flow_defs.formats.options import Layout, ReadOptions
from flow_defs.formats.stored import parse_stored
from flow_defs.records.batch import Chunk, FileFault, TextBatch

__all__ = ["ReadOptions", "format_of", "parse_chunks", "parse_messages", "parse_stored", "read_chunks"]

_BY_EXTENSION = {
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "json",
    "parquet": "parquet",
    "pq": "parquet",
    "xlsx": "xlsx",
    "xlsm": "xlsx",
}


def format_of(name: str) -> str:
    """Delimited text goes by many names (.tsv, .txt, .dat), so it is whatever is nothing else."""
    if extension(name) in ("xls", "xlsb", "ods", "numbers"):
        raise FileFault("this kind of spreadsheet is not read. Save it as .xlsx or .csv, or set serialization.reader.")
    return _BY_EXTENSION.get(extension(name), "csv")


def read_chunks(stream: BinaryIO, name: str, part: int, options: ReadOptions) -> Iterator[Chunk]:
    """Only calls `stream.read(n)`, and lets its errors through. A FileFault may come after some chunks."""
    runtime = options.runtime
    with unpacked(stream, name, runtime.content.compression) as (blocks, inner):
        if options.user_reader:
            with spooled(blocks, inner) as path:
                yield from read_json_lines(options.user_reader(path), "utf-8", part, options)
            return
        kind = runtime.serialization.format or format_of(inner)
        if kind == "jsonl" and not runtime.serialization.format:
            listed, blocks = is_one_list(blocks, runtime.content.encoding)
            kind = "json" if listed else kind
        if kind == "csv":
            yield from read_delimited(blocks, extension(inner), part, options)
        elif kind == "jsonl" and not runtime.serialization.record_path:
            yield from read_json_lines(blocks, runtime.content.encoding, part, options)
        elif kind in ("json", "jsonl"):
            yield from read_json(blocks, part, options)
        elif kind == "parquet":
            from flow_defs.formats.parquet.reader import read_parquet

            with spooled(blocks, "table.parquet") as path:
                yield from read_parquet(path, part, options)
        else:
            from flow_defs.formats.workbook.reader import read_workbook

            with spooled(blocks, "workbook.xlsx") as path:
                yield from read_workbook(path, part, options)


def parse_chunks(chunks: Sequence[Chunk], options: ReadOptions) -> TextBatch:
    """The chunks have equal layouts and are in order."""
    return cast(Layout, chunks[0].layout).parse(chunks, options)
