"""Lets DuckDB read ranges of files in remote stores, without its httpfs extension."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from flow_defs.problems import FlowError, OutageError
from flow_defs.storage.store import Entry, Store


class MountedStores(AbstractFileSystem):  # type: ignore[misc]
    protocol = "flowstore"
    cachable = False

    def __init__(self, stores: dict[str, Store]) -> None:
        super().__init__()
        self._stores = stores
        # Only immutable files are read this way.
        self._entries: dict[str, Entry] = {}
        # DuckDB passes on only the text of an exception.
        self.failure: FlowError | None = None

    @contextmanager
    def noting_failures(self) -> Iterator[None]:
        try:
            yield
        except FlowError as error:
            self.failure = error if isinstance(error, OutageError) else OutageError(str(error))
            raise

    def locate(self, url: str) -> tuple[Store, str]:
        name, _, path = self._strip_protocol(url).partition("/")
        return self._stores[name], path

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        return {"name": self._strip_protocol(path), "size": self._entry(path).size, "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self._entry(path).modified, UTC)

    def glob(self, path: str, **options: Any) -> list[str]:
        return [self._strip_protocol(path)]

    def _entry(self, url: str) -> Entry:
        store, path = self.locate(url)
        with self.noting_failures():
            entry = self._entries.get(store.locate(path)) or store.entry(path)
            if entry is None:
                raise OutageError(f"The file {store.locate(path)} is missing.")
        return self._entries.setdefault(store.locate(path), entry)

    def _open(self, path: str, mode: str = "rb", **options: Any) -> "_File":
        return _File(self, path, mode, block_size=1 << 20)


class _File(AbstractBufferedFile):  # type: ignore[misc]
    def _fetch_range(self, start: int, end: int) -> bytes:
        store, path = self.fs.locate(self.path)
        with self.fs.noting_failures():
            data: bytes = store.read_range(path, start, end) if end > start else b""
        return data
