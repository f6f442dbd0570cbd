"""A file's digest, from the same pass that loads it."""

import hashlib
import io
from typing import BinaryIO

from flow_defs.problems import OutageError


class HashedStream(io.RawIOBase):
    """Hashes the very bytes that are loaded, in the same pass."""

    def __init__(self, stream: BinaryIO, path: str) -> None:
        self._stream = stream
        self._path = path
        self._digest = hashlib.sha256()

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        try:
            data = self._stream.read(-1 if size is None else size)
        except OSError as error:
            raise OutageError(f"Could not read {self._path}: {error.strerror}.") from None
        self._digest.update(data)
        return data

    def finish(self) -> str:
        while self.read(1 << 16):
            pass
        return self._digest.hexdigest()
