"""Lets DuckDB read ranges of files in remote stores, without its httpfs extension."""

from datetime import UTC, datetime
from typing import Any

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from flow_defs.storage.store import Entry, Store


class MountedStores(AbstractFileSystem):  # type: ignore[misc]
    protocol = "flowstore"
    cachable = False

    def __init__(self, stores: dict[str, Store]) -> None:
        super().__init__()
        self._stores = stores
        # Only immutable files are read this way.
        self._entries: dict[str, Entry] = {}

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
        entry = self._entries.get(store.locate(path)) or store.entry(path)
        if entry is None:
            raise FileNotFoundError(store.locate(path))
        return self._entries.setdefault(store.locate(path), entry)

    def _open(self, path: str, mode: str = "rb", **options: Any) -> "_File":
        return _File(self, path, mode, block_size=1 << 20)


class _File(AbstractBufferedFile):  # type: ignore[misc]
    def _fetch_range(self, start: int, end: int) -> bytes:
        store, path = self.fs.locate(self.path)
        data: bytes = store.read_range(path, start, end) if end > start else b""
        return data
