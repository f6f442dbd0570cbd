"""Files of JSON Lines, JSON documents and the output of a user's reader."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import polars as pl

from flow_defs.formats.columns import describe_missing
from flow_defs.formats.cutting import LineChunk, cut, joined, places_of
from flow_defs.formats.input_file import InputFile
from flow_defs.formats.line_runs import runs_between_control_lines
from flow_defs.formats.lines import Lines
from flow_defs.formats.objects.document import JsonDocument, fault_of
from flow_defs.formats.objects.parsing import extract, parse_objects
from flow_defs.formats.objects.routes import read_record
from flow_defs.formats.options import ReadOptions
from flow_defs.formats.text import Utf8Lines, decoded
from flow_defs.records.batch import BadRecord, FileFault, TextBatch
from flow_defs.records.hidden_columns import LINE, SPLIT

_OPENING_BYTES = 256
# Such as a number over two lines, which must not be mended by taking the layout out.
_BROKEN_TOKEN = r"[0-9A-Za-z.+-]\r[ \t\r]*[0-9A-Za-z.+-]"
_OPENS_LIST = re.compile(r"\ufeff?\s*\[\s*(?:\{|\]\s*$)")


@dataclass(frozen=True)
class ObjectLayout:
    def parse(self, chunks: Sequence[LineChunk], options: ReadOptions) -> TextBatch:
        return parse_objects(_texts(chunks), places_of(chunks), options)


@dataclass(frozen=True)
class DocumentLayout(ObjectLayout):
    def parse(self, chunks: Sequence[LineChunk], options: ReadOptions) -> TextBatch:
        batch = super().parse(chunks, options)
        faults: dict[int, str] = {}
        for split, line, record in batch.damaged.filter(code="invalid_json").select(SPLIT, LINE, "record").iter_rows():
            if split not in faults and (fault := fault_of(json.loads(record), line)):
                faults[split] = fault
        return replace(batch, file_faults=faults)


def _texts(chunks: Sequence[LineChunk]) -> pl.Series:
    data = joined(b"{}\n", chunks)
    texts = pl.read_lines(data).to_series().slice(1)
    if not isinstance(chunks[0].layout, DocumentLayout) or b"\r" not in data:
        return texts
    texts = texts.str.strip_chars_start("\r")
    if not texts.str.contains("\r", literal=True).any():
        return texts
    return texts.zip_with(texts.str.contains(_BROKEN_TOKEN), texts.str.replace_all(r"\r[ \t\r]*", ""))


def read_json_lines(
    blocks: Iterable[bytes], encoding: str, file: InputFile, options: ReadOptions
) -> Iterator[LineChunk]:
    runs = runs_between_control_lines(Lines(iter(Utf8Lines(blocks, encoding))), file, options)
    return with_columns_checked(cut(runs, file.split, ObjectLayout(), options.runtime.chunking), options, "")


def is_one_list(blocks: Iterator[bytes], encoding: str) -> tuple[bool, Iterator[bytes]]:
    """Whether what is called JSON Lines opens a list of records instead; and the blocks again."""
    head = b""
    while len(head) < _OPENING_BYTES and (block := next(blocks, None)) is not None:
        head += block
    opening = head[:_OPENING_BYTES].decode(encoding, "ignore")
    return _OPENS_LIST.match(opening) is not None, chain([head], blocks)


def read_json(blocks: Iterable[bytes], split: int, options: ReadOptions) -> Iterator[LineChunk]:
    runtime = options.runtime
    document = JsonDocument(decoded(blocks, runtime.content.encoding), runtime.serialization.record_path)
    chunks = cut(document.records(), split, DocumentLayout(), runtime.chunking)
    return with_columns_checked(chunks, options, " If the records lie in a list, set serialization.record_path.")


def with_columns_checked(chunks: Iterable[LineChunk], options: ReadOptions, advice: str) -> Iterator[LineChunk]:
    """The chunks, checked for missing columns: a record may leave a key out, but not every record of the file."""
    if options.envelope:
        # Each event is checked by itself.
        yield from chunks
        return
    matcher = options.matcher
    missing = set(matcher.needed)
    others: set[str] = set()
    has_objects = False
    for chunk in chunks:
        # The first record nearly always settles it.
        if missing:
            missing -= _fields_of_first(chunk, options)
        if missing or matcher.refuses_extra:
            found = extract(_texts([chunk]), options)
            missing -= found.seen
            has_objects |= len(found.refused) + len(chunk.damaged) < chunk.records
            others = others or {key for keys, _ in found.extra[:100] for key in keys}
            matcher.check_extra(sorted(others))
        yield chunk
    if missing and has_objects:
        raise FileFault(describe_missing([name for name in matcher.needed if name in missing], others) + advice)


def _fields_of_first(chunk: LineChunk, options: ReadOptions) -> set[str]:
    if not chunk.runs:
        return set()
    data = chunk.runs[0].data
    try:
        return set(read_record(data[: data.index(b"\n")].decode(), options.routes)[0])
    except BadRecord:
        return set()
