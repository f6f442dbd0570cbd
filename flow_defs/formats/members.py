"""`content.member`: several members of an archive, read one after the other as one file."""

import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO, cast

import polars as pl

from flow_defs.formats.archives import Member, members_of
from flow_defs.formats.compression import decompressed, spooled
from flow_defs.formats.input_file import InputFile
from flow_defs.formats.limits import BLOCK_BYTES, check_expansion
from flow_defs.formats.options import ChunkParser, ReadOptions
from flow_defs.records.batch import FileChunk, FileFault, TextBatch
from flow_defs.records.hidden_columns import LINE, LINES_IN_A_MEMBER, SPLIT
from flow_defs.storage.store import as_stream

ContentReader = Callable[[Iterator[bytes], str, InputFile, ReadOptions], Iterator[FileChunk]]


def read_members(stream: BinaryIO, file: InputFile, options: ReadOptions, read: ContentReader) -> Iterator[FileChunk]:
    content = options.runtime.content
    packed = _Counted(iter(partial(stream.read, BLOCK_BYTES), b""))
    blocks, _, kind = decompressed(packed, file.name, content.compression)
    if kind is None:
        raise FileFault("content.member is for zip and tar archives. If this is one, set content.compression.")
    with spooled(blocks, "archive") as path, members_of(path, kind, content.member) as members:
        unpacked = 0
        for index, member in enumerate(members):
            try:
                blocks, name, kind = decompressed(member.blocks(), member.name, None)
                if kind:
                    raise FileFault("an archive inside an archive is not read.")
                counted = _Counted(blocks)
                for chunk in read(counted, name, _as_file(member, file), options):
                    # Members may be compressed themselves.
                    check_expansion(packed.size, unpacked + counted.size)
                    yield _MemberChunk(chunk, _MemberLayout(chunk.layout, index, member.name))
                unpacked += counted.size
            except FileFault as fault:
                raise FileFault(f"In {member.name}: {fault}", fault.detail) from None


def _as_file(member: Member, archive: InputFile) -> InputFile:
    skip = partial(archive.skip, member=member.name)
    return InputFile(
        member.name, archive.split, lambda: nullcontext(as_stream(member.blocks())), skip, archive.sums, is_member=True
    )


class _Counted:
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self.size = 0

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        block = next(self._blocks)
        self.size += len(block)
        return block


@dataclass(frozen=True)
class _MemberLayout:
    own: Hashable
    index: int
    name: str

    def parse(self, chunks: Sequence["_MemberChunk"], options: ReadOptions) -> TextBatch:
        batch = cast(ChunkParser, self.own).parse([chunk.own for chunk in chunks], options)
        after_earlier_members = pl.col(LINE) + self.index * LINES_IN_A_MEMBER
        return replace(
            batch,
            places=batch.places.select(SPLIT, after_earlier_members),
            damaged=batch.damaged.with_columns(after_earlier_members),
            file_faults={split: f"In {self.name}: {fault}" for split, fault in batch.file_faults.items()},
            reading=json.dumps(json.loads(batch.reading) | {"member": self.name}),
        )


@dataclass(frozen=True)
class _MemberChunk:
    own: FileChunk
    layout: _MemberLayout

    @property
    def split(self) -> int:
        return self.own.split

    @property
    def size(self) -> int:
        return self.own.size

    @property
    def records(self) -> int:
        return self.own.records
