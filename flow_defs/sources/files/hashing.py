"""A file's digest, from the same pass that loads it; and the digests of its beginnings."""

import hashlib
import io
from collections.abc import Iterable
from typing import BinaryIO

from flow_defs.ledger.file_state import FileRecord
from flow_defs.problems import OutageError
from flow_defs.storage.store import Store


class HashedStream(io.RawIOBase):
    """Hashes the very bytes that are loaded, in the same pass."""

    def __init__(self, stream: BinaryIO, path: str, algorithm: str = "sha256") -> None:
        self._stream = stream
        self._path = path
        self._digest = hashlib.new(algorithm)
        self._is_at_end = False

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        try:
            data = self._stream.read(-1 if size is None else size)
        except OSError as error:
            raise OutageError(f"Could not read {self._path}: {error.strerror}.") from None
        self._digest.update(data)
        self._is_at_end = size != 0 and not data
        return data

    def so_far(self) -> str:
        return self._digest.hexdigest()

    def finish(self) -> str:
        while not self._is_at_end:
            self.read(1 << 16)
        return self._digest.hexdigest()


class Prefix(io.RawIOBase):
    """The first bytes of a stream."""

    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._stream = stream
        self._left = size

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        data = self._stream.read(self._left if size is None or size < 0 else min(size, self._left))
        self._left -= len(data)
        return data


def prefix_digests(store: Store, file: FileRecord, sizes: Iterable[int]) -> dict[int, str]:
    """The digests that the file had at those sizes, if it has only grown since. It is read once."""
    digests, digest, offset = {}, hashlib.sha256(), 0
    with store.open(file.path, file.version) as stream:
        for size in sorted(size for size in set(sizes) if size <= file.size):
            part = Prefix(stream, size - offset)
            while block := part.read(1 << 20):
                digest.update(block)
            digests[size], offset = digest.hexdigest(), size
    return digests
