"""The FormatReader of each built-in format. Those that take long to import are imported on use."""

from collections.abc import Iterator

from flow_defs.formats.compression import extension, spooled
from flow_defs.formats.cutting import cut
from flow_defs.formats.delimited.reader import read_delimited
from flow_defs.formats.input_file import InputFile
from flow_defs.formats.objects.reader import ObjectLayout, is_one_list, read_json, read_json_lines, with_columns_checked
from flow_defs.formats.options import ReadOptions
from flow_defs.records.batch import FileChunk


def read_csv(blocks: Iterator[bytes], name: str, file: InputFile, options: ReadOptions) -> Iterator[FileChunk]:
    yield from read_delimited(blocks, extension(name), file, options)


def read_jsonl(blocks: Iterator[bytes], name: str, file: InputFile, options: ReadOptions) -> Iterator[FileChunk]:
    serialization, encoding = options.runtime.serialization, options.runtime.content.encoding
    is_list = False
    if serialization.format is None:
        is_list, blocks = is_one_list(blocks, encoding)
    if is_list or serialization.record_path:
        options.refuse_control_lines()
        yield from read_json(blocks, file.split, options)
    else:
        yield from read_json_lines(blocks, encoding, file, options)


def read_json_document(
    blocks: Iterator[bytes], name: str, file: InputFile, options: ReadOptions
) -> Iterator[FileChunk]:
    yield from read_json(blocks, file.split, options)


def read_avro(blocks: Iterator[bytes], name: str, file: InputFile, options: ReadOptions) -> Iterator[FileChunk]:
    from flow_defs.formats.avro.container import container_runs

    chunks = cut(container_runs(blocks), file.split, ObjectLayout(), options.runtime.chunking)
    yield from with_columns_checked(chunks, options, "")


def read_parquet_file(blocks: Iterator[bytes], name: str, file: InputFile, options: ReadOptions) -> Iterator[FileChunk]:
    from flow_defs.formats.parquet.reader import read_parquet

    with spooled(blocks, "table.parquet") as path:
        yield from read_parquet(path, file.split, options)


def read_excel(blocks: Iterator[bytes], name: str, file: InputFile, options: ReadOptions) -> Iterator[FileChunk]:
    from flow_defs.formats.workbook.reader import read_workbook

    with spooled(blocks, "workbook.xlsx") as path:
        yield from read_workbook(path, file, options)
