"""Avro container files. Only decoding shows where a record ends, so any damage fails the whole file."""

import bz2
import json
import lzma
import mmap
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from flow_defs.formats.avro.bulk import decode_blocks_in_bulk
from flow_defs.formats.avro.decoding import AvroDecoder, AvroInput
from flow_defs.formats.avro.schema import AvroSchema, InvalidAvroSchema, avro_type
from flow_defs.formats.compression import spooled
from flow_defs.formats.cutting import LineRun
from flow_defs.formats.limits import MAX_AVRO_BLOCK_BYTES, MEGABYTE, check_expansion
from flow_defs.records.batch import BadRecord, FileFault

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_BYTES_AT_ONCE = 24 * MEGABYTE
# With fewer blocks than this, one record of each is not worth a step.
_FEW_BLOCKS = 100
_RECORDS_IN_A_RUN = 1_000
_DAMAGED = "the file is damaged, cut short or not Avro. Have it sent again, or set serialization.format."
_LARGE_BLOCK = f"a block of the file is larger than the limit of {MAX_AVRO_BLOCK_BYTES // MEGABYTE} MB."


class _Block(NamedTuple):
    records: int
    data: bytes


def container_runs(blocks: Iterator[bytes]) -> Iterator[LineRun]:
    """The records as JSON Lines. A record's line is its number."""
    with spooled(blocks, "records.avro") as path, path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise FileFault(_DAMAGED)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            try:
                yield from _runs(AvroInput(content))
            except BadRecord as error:
                code, message = error.args
                raise FileFault(message if code == "too_large" else _DAMAGED) from None


def _runs(file: AvroInput) -> Iterator[LineRun]:
    file.take(len(_MAGIC))
    header = {file.string(): file.sized() for _ in file.items()}
    decoder, unpack = _decoder(header.get("avro.schema", b"")), _codec(header.get("avro.codec", b"null"))
    line = 1
    for group in _groups_of_blocks(file, unpack):
        for records, text in _decoded(group, decoder):
            yield LineRun(line, records, f"{text}\n".encode())
            line += records


def _groups_of_blocks(file: AvroInput, unpack: Callable[[bytes], bytes]) -> Iterator[list[_Block]]:
    sync = file.take(_SYNC_BYTES)
    group: list[_Block] = []
    unpacked = before_group = 0
    while file.left:
        count, size = file.integer(), file.integer()
        if size > MAX_AVRO_BLOCK_BYTES:
            raise FileFault(_LARGE_BLOCK)
        data = unpack(file.take(size))
        unpacked += len(data)
        check_expansion(file.position, unpacked)
        if file.take(_SYNC_BYTES) != sync or not 0 <= count <= len(data) or (data and not count):
            raise FileFault(_DAMAGED)
        if count:
            group.append(_Block(count, data))
        if unpacked - before_group >= _BYTES_AT_ONCE:
            yield group
            group, before_group = [], unpacked
    yield group


def _decoded(blocks: list[_Block], decoder: AvroDecoder) -> Iterator[tuple[int, str]]:
    """Lines of JSON, and how many they are."""
    texts = pl.Series(dtype=pl.String).clear(len(blocks))
    if len(blocks) >= _FEW_BLOCKS:
        payloads = pl.Series([block.data for block in blocks], dtype=pl.Binary)
        texts = decode_blocks_in_bulk(payloads, [block.records for block in blocks], decoder.schema)
    for block, text in zip(blocks, texts, strict=True):
        if text is not None:
            yield block.records, text
            continue
        data = AvroInput(block.data)
        for start in range(0, block.records, _RECORDS_IN_A_RUN):
            count = min(_RECORDS_IN_A_RUN, block.records - start)
            yield count, "\n".join([decoder.next_record(data) for _ in range(count)])
        if data.left:
            raise FileFault(_DAMAGED)


def _decoder(definition: bytes) -> AvroDecoder:
    try:
        decoder = AvroDecoder(AvroSchema(json.loads(definition)))
    except (ValueError, RecursionError):
        raise FileFault(_DAMAGED) from None
    except InvalidAvroSchema as error:
        raise FileFault(f"the file's Avro schema cannot be used: {error}.") from None
    if avro_type(decoder.schema.root) not in ("record", "map", "union"):
        raise FileFault("the file holds Avro values that are not records.")
    return decoder


def _codec(name: bytes) -> Callable[[bytes], bytes]:
    codecs: dict[bytes, Callable[[bytes], bytes]] = {
        b"null": bytes,
        b"deflate": partial(_unpack_stream, partial(zlib.decompressobj, -zlib.MAX_WBITS)),
        b"snappy": _unpack_snappy,
        b"zstandard": partial(_unpack_stream, zstd.ZstdDecompressor),
        b"bzip2": partial(_unpack_stream, bz2.BZ2Decompressor),
        b"xz": partial(_unpack_stream, lzma.LZMADecompressor),
    }
    if name not in codecs:
        raise FileFault(f"the file's codec is none of {b', '.join(codecs).decode()}. Have it sent in one of these.")
    return codecs[name]


def _unpack_stream(new_decompressor: Callable[[], Any], packed: bytes) -> bytes:
    decompressor = new_decompressor()
    try:
        data: bytes = decompressor.decompress(packed, MAX_AVRO_BLOCK_BYTES + 1)
    except (zlib.error, zstd.ZstdError, lzma.LZMAError, OSError):
        raise FileFault(_DAMAGED) from None
    if len(data) > MAX_AVRO_BLOCK_BYTES:
        raise FileFault(_LARGE_BLOCK)
    if not decompressor.eof:
        raise FileFault(_DAMAGED)
    return data


def _unpack_snappy(packed: bytes) -> bytes:
    """It begins with its unpacked size, and Avro adds a checksum."""
    import pyarrow as pa

    size = 0
    for index, byte in enumerate(packed[:5]):
        size |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            break
    if size > MAX_AVRO_BLOCK_BYTES:
        raise FileFault(_LARGE_BLOCK)
    try:
        data: bytes = pa.decompress(packed[:-4], size, "snappy", asbytes=True)
    except (pa.ArrowException, OSError):
        raise FileFault(_DAMAGED) from None
    if zlib.crc32(data).to_bytes(4) != packed[-4:]:
        raise FileFault(_DAMAGED)
    return data
