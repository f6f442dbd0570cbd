"""A folder or a prefix in a bucket. Paths are relative to it, with forward slashes."""

import hashlib
import io
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from flow_defs.problems import FlowError, OutageError


class Entry(NamedTuple):
    path: str
    size: int
    # Seconds since 1970. A sender can set `modified` to anything; `changed` is the store's own clock.
    modified: float
    changed: float
    # Differs whenever the bytes may differ.
    version: str


class ChangedError(FlowError):
    """The file is gone, or is no longer the version that was asked for."""


class UnreadableError(OutageError):
    """The store works, but will not give out this one file."""


class UndecryptableError(UnreadableError):
    """The file is at fault. The message quotes nothing of it."""


class StillWrittenError(FlowError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path} is open for writing.")


class OutOfTimeError(Exception):
    pass


def check_time(deadline: float | None) -> None:
    if deadline is not None and time.monotonic() >= deadline:
        raise OutOfTimeError


def digest_of(stream: BinaryIO, deadline: float | None = None, algorithm: str = "sha256") -> str:
    found = hashlib.new(algorithm)
    while block := stream.read(1 << 20):
        found.update(block)
        check_time(deadline)
    return found.hexdigest()


class _Blocks(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._held = self._held or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._held))
        buffer[:size], self._held = self._held[:size], self._held[size:]
        return size


def as_stream(blocks: Iterator[bytes]) -> BinaryIO:
    """No block may be empty."""
    return io.BufferedReader(_Blocks(blocks))


class Store(ABC):
    """Every method raises OutageError if the disk or the server fails."""

    url: str
    # Its folder on this machine, where libraries can read its files by themselves.
    local_path: Path | None = None
    # It holds raw records. A store that has permissions keeps what it writes from other users.
    is_private = False
    # Whether a file is listed while it is still being sent, with nothing but its growth to show that.
    shows_partial_files = False
    # If not, other bytes may have the same version, as when that is only a size and a time in whole seconds.
    has_exact_versions = True

    @abstractmethod
    def list(self, folder: str = "", enter: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        """Every file below a folder. `enter` may spare the store from sub-folders that do not matter."""

    @abstractmethod
    def entry(self, path: str) -> Entry | None: ...

    @abstractmethod
    def open(self, path: str, version: str | None = None) -> AbstractContextManager[BinaryIO]:
        """A forward-only stream. With `version`, raises ChangedError unless every byte was of that version."""

    @abstractmethod
    def writing(self, path: str, *, replace: bool = True) -> AbstractContextManager[Path]:
        """A local file to fill. It appears at `path` whole and durable when the block ends, or not at all.

        Without `replace`, raises FileExistsError if the path is taken.
        """

    def adopt(self, source: "Store", source_path: str, path: str) -> None:
        """Makes another store's immutable file appear here too, without copying it where that can be done."""
        with self.writing(path) as draft, source.open(source_path) as stream, draft.open("wb") as copy:
            shutil.copyfileobj(stream, copy)

    @abstractmethod
    def delete(self, paths: Iterable[str]) -> None:
        """Missing files are no fault."""

    @abstractmethod
    def delete_version(self, path: str, version: str) -> None:
        """Keeps the file, and raises ChangedError or StillWrittenError, if it is or may become another version."""

    @abstractmethod
    def read_range(self, path: str, start: int, end: int) -> bytes: ...

    def exists(self) -> bool:
        """False if its own folder is missing, which a listing would not tell from an empty one."""
        return True

    def check(self) -> None:
        """Raises if it cannot be listed. It may be empty, or not be there yet."""
        next(self.list("", lambda folder: False), None)

    def delete_content(self, path: str, version: str, is_same: Callable[[BinaryIO], bool]) -> None:
        """As `delete_version`. A store without exact versions also asks `is_same` about the bytes."""
        self.delete_version(path, version)

    def object_store_options(self) -> AbstractContextManager[dict[str, str] | None]:
        """What deltalake needs to reach a store that `holds_tables`. Open the table inside the block."""
        return nullcontext()

    def being_written(self, paths: Iterable[str]) -> set[str]:
        """Those that a process has open for writing. In a bucket, a file appears only when it is whole."""
        return set()

    def sweep_deleted(self, folder: str, enter: Callable[[str], bool]) -> dict[str, str]:
        """Finishes what `delete_version` put off. Gives the files written to since, and where each is kept."""
        return {}

    def locate(self, path: str) -> str:
        return f"{self.url}/{path}"

    def read(self, path: str) -> bytes:
        with self.open(path) as stream:
            return stream.read()

    def digest(self, path: str, version: str | None = None, deadline: float | None = None) -> str:
        """Raises OutOfTimeError once the monotonic clock reaches `deadline`."""
        check_time(deadline)
        with self.open(path, version) as stream:
            return digest_of(stream, deadline)

    def write(self, path: str, content: bytes) -> None:
        with self.writing(path) as draft:
            draft.write_bytes(content)

    def folders(self, folder: str) -> set[str]:
        """The names of a folder's sub-folders."""
        below = (entry.path.removeprefix(f"{folder}/") for entry in self.list(folder))
        return {path.partition("/")[0] for path in below if "/" in path}

    def delete_folder(self, folder: str) -> None:
        self.delete([entry.path for entry in self.list(folder)])
