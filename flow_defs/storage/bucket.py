"""What the stores in a bucket share: flat keys under a prefix, and files that appear only when they are whole."""

import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from flow_defs.storage.store import ChangedError, Entry, Store

# Past this, one listing of everything takes fewer requests than one for each folder.
_MOST_FOLDERS_ONE_BY_ONE = 20


class BucketStore(Store):
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._bucket, _, prefix = self.url.partition("://")[2].partition("/")
        self._prefix = f"{prefix}/" if prefix else ""

    @abstractmethod
    def _listed(self, prefix: str, folders: set[str] | None) -> Iterator[Entry]:
        """With `folders`, only the files right under the prefix, and its sub-folders are added to that set."""

    @abstractmethod
    def _upload(self, draft: Path, path: str, *, replace: bool) -> None: ...

    @abstractmethod
    def _delete_if(self, path: str, version: str) -> None: ...

    @abstractmethod
    def _outages(self, action: str, path: str) -> AbstractContextManager[None]:
        """Turns the client's exceptions into those of a Store."""

    def list(self, folder: str = "", enter: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        prefix = f"{folder}/" if folder else ""
        if enter is None:
            yield from self._listed(prefix, None)
            return
        found: set[str] = set()
        yield from self._listed(prefix, found)
        wanted = sorted(filter(enter, found))
        if len(wanted) == len(found) > _MOST_FOLDERS_ONE_BY_ONE:
            yield from (entry for entry in self._listed(prefix, None) if "/" in entry.path.removeprefix(prefix))
            return
        for below in wanted:
            yield from self.list(below, enter) if below else self._listed("/", None)

    @contextmanager
    def writing(self, path: str, *, replace: bool = True) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="flow-") as folder:
            draft = Path(folder, "upload")
            yield draft
            with self._outages("write", path):
                self._upload(draft, path, replace=replace)

    def delete_version(self, path: str, version: str) -> None:
        # Not every compatible server honours the condition on a delete, so look first as well.
        self._require_version(path, version)
        with self._outages("delete", path):
            self._delete_if(path, version)

    def _require_version(self, path: str, version: str | None) -> Entry:
        found = self.entry(path)
        if found is None or version not in (None, found.version):
            raise self._changed(path)
        return found

    @staticmethod
    def _changed(path: str) -> ChangedError:
        return ChangedError(f"{path} changed or was removed after it was listed.")
