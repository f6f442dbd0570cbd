"""What every store must do: a file appears whole or not at all, and only the version that was read is removed."""

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from flow_defs.storage.local import LocalStore
from flow_defs.storage.store import ChangedError, Store
from flow_defs.testing.contracts.contract import Contract
from flow_defs.testing.kills import kill_at
from flow_defs.testing.sandbox import Sandbox


class StoreContract(Contract):
    @abstractmethod
    def create_system(self, box: Sandbox) -> dict[str, Any]:
        """Makes an empty place. Gives its entry under `systems`, with `type: files` and a `url`."""

    @pytest.fixture
    def store(self, box: Sandbox) -> Iterator[Store]:
        with box.system("inbox", **self.create_system(box)).services() as services:
            yield services.system_store("inbox")

    @staticmethod
    def _version(store: Store, path: str) -> str:
        entry = store.entry(path)
        assert entry is not None
        return entry.version

    def test_what_is_written_is_listed_and_read(self, store: Store) -> None:
        contents = {"a.csv": b"12345", "in/b é+%20#.csv": b"", "in/deep/c.csv": bytes(range(256)), "inner/d.csv": b"d"}
        for path, content in contents.items():
            store.write(path, content)
        assert {entry.path: entry.size for entry in store.list()} == {path: len(c) for path, c in contents.items()}
        assert {entry.path for entry in store.list("in")} == {"in/b é+%20#.csv", "in/deep/c.csv"}
        assert {path: store.read(path) for path in contents} == contents
        assert {entry.path: entry.version for entry in store.list()} == {p: self._version(store, p) for p in contents}
        assert (store.read_range("a.csv", 1, 3), store.folders("in")) == (b"23", {"deep"})

    def test_what_is_missing_is_no_outage(self, store: Store) -> None:
        assert (store.entry("absent"), list(store.list("absent"))) == (None, [])
        store.delete(["absent"])
        with pytest.raises(ChangedError):
            store.read("absent")

    def test_a_file_appears_only_when_it_is_whole(self, store: Store) -> None:
        with pytest.raises(KeyError), store.writing("a") as draft:
            draft.write_bytes(b"half")
            assert store.entry("a") is None
            raise KeyError
        assert list(store.list()) == []

    def test_a_file_is_not_replaced_unless_that_is_allowed(self, store: Store) -> None:
        store.write("a", b"first")
        with pytest.raises(FileExistsError), store.writing("a", replace=False) as draft:
            draft.write_bytes(b"second")
        assert store.read("a") == b"first"

    def test_another_version_is_neither_read_nor_deleted(self, store: Store) -> None:
        store.write("a", b"first")
        first = self._version(store, "a")
        store.write("a", b"other")
        with pytest.raises(ChangedError), store.open("a", first) as stream:
            stream.read()
        with pytest.raises(ChangedError):
            store.delete_version("a", first)
        assert store.read("a") == b"other"
        store.delete_version("a", self._version(store, "a"))
        assert store.entry("a") is None

    def test_it_adopts_a_file_of_another_store(self, store: Store, tmp_path: Path) -> None:
        other = LocalStore(tmp_path / "other")
        other.write("a", b"content")
        store.adopt(other, "a", "in/b")
        other.delete(["a"])
        assert store.read("in/b") == b"content"

    def test_files_load_and_are_archived_once_through_kills(self, box: Sandbox, store: Store) -> None:
        after = {"action": "archive", "archive_url": store.locate("archive")}
        box.target("t", {"id": "int"}).pipeline(
            "p", {"id": "int"}, "t", runtime={"after": after, "files": {"settle_seconds": 0}}
        )
        boundaries = ["planned", "decided", "finished", "archive place chosen", "copied to archive"]
        for number, boundary in enumerate(boundaries):
            store.write(f"p/{number}.csv", f"id\n{number}\n".encode())
            kill_at(box, "p", boundary)
            box.load_all("p")
        assert box.column("t", "id") == list(range(len(boundaries)))
        assert sorted(entry.path for entry in store.list("archive")) == [
            f"archive/p/{n}.csv" for n in range(len(boundaries))
        ]
        assert [entry.path for entry in store.list("p") if "/." not in entry.path] == []
