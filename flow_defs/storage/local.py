"""A folder on this machine."""

import errno
import io
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from flow_defs.problems import OutageError
from flow_defs.spec.places import resolved
from flow_defs.spec.systems import FilesSystem
from flow_defs.storage.privacy import make_private_file, make_private_folder, private_mode
from flow_defs.storage.store import ChangedError, Entry, StillWrittenError, Store, UnreadableError
from flow_defs.storage.writers import Writers

_NO_HARD_LINKS = (errno.EXDEV, errno.EPERM, errno.ENOTSUP, errno.EMLINK)
# Where a writer could be hidden from this user, a deleted file waits for a day in a folder named after its state.
_HELD = re.compile(r"(?P<folder>(?:.*/)?)\.flow-deleted-(?P<state>[\d_-]+)/(?P<name>[^/]+)", re.DOTALL)
_HELD_SECONDS = 24 * 3600


class LocalStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = self.local_path = root
        self.url = str(root)

    @classmethod
    def from_config(cls, config: FilesSystem, project: Path) -> Self:
        return cls(Path(resolved(config.url, project)))

    def exists(self) -> bool:
        return self.root.is_dir()

    def list(self, folder: str = "", enter: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        waiting: list[tuple[str, tuple[str, ...]]] = [(f"{folder}/" if folder else "", ())]
        with self._outages("list", folder):
            while waiting:
                prefix, ancestors = waiting.pop()
                real = os.path.realpath(self.locate(prefix))
                if real in ancestors or not Path(real).is_dir():
                    continue
                with os.scandir(real) as children:
                    for child in children:
                        try:
                            if child.is_file():
                                yield _entry(prefix + child.name, child.stat())
                            elif child.is_dir() and (enter is None or enter(prefix + child.name)):
                                waiting.append((f"{prefix}{child.name}/", (*ancestors, real)))
                        except FileNotFoundError:
                            continue

    def entry(self, path: str) -> Entry | None:
        with self._outages("read", path), suppress(FileNotFoundError, NotADirectoryError):
            return _entry(path, self._file(path).stat())
        return None

    @contextmanager
    def open(self, path: str, version: str | None = None) -> Iterator[BinaryIO]:
        with self._outages("read", path):
            try:
                stream = open(self.locate(path), "rb", io.DEFAULT_BUFFER_SIZE)  # noqa: SIM115, PTH123
            except FileNotFoundError:
                raise ChangedError(f"{path} is no longer there.") from None
            except PermissionError:
                raise UnreadableError(f"This user may not read {self.locate(path)}.") from None

        def require_version() -> None:
            if version is not None and _version(os.fstat(stream.fileno())) != version:
                raise ChangedError(f"{path} changed while it was being read.")

        with stream:
            require_version()
            try:
                yield stream
            except Exception:
                # A fault in half-written bytes is not the file's.
                require_version()
                raise
            require_version()

    @contextmanager
    def writing(self, path: str, *, replace: bool = True) -> Iterator[Path]:
        final = self._file(path)
        draft = final.with_name(f".{uuid.uuid4().hex}.tmp")
        with self._outages("write", path):
            self._make_folder(final.parent)
            try:
                if self.is_private and final.parent == self.root:
                    make_private_file(draft)
                yield draft
                if self.is_private:
                    draft.chmod(private_mode(final.parent))
                flush(draft)
                if replace:
                    draft.replace(final)
                else:
                    _publish_new(draft, final)
                flush(final.parent)
            finally:
                draft.unlink(missing_ok=True)

    def adopt(self, source: Store, source_path: str, path: str) -> None:
        with self.writing(path) as draft:
            if source.local_path:
                # A link has the mode of its original, which may be private. It gets that of a new file here.
                draft.touch()
                mode = draft.stat().st_mode
                draft.unlink()
                try:
                    draft.hardlink_to(source.locate(source_path))
                    with suppress(PermissionError):
                        draft.chmod(mode)
                    return
                except OSError as error:
                    if error.errno not in (*_NO_HARD_LINKS, errno.ENOENT):
                        raise
            with source.open(source_path) as stream, draft.open("wb") as copy:
                shutil.copyfileobj(stream, copy)

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with self._outages("delete", path):
                self._file(path).unlink(missing_ok=True)

    def folders(self, folder: str) -> set[str]:
        return {child.name for child in (self.root / folder).glob("*/")}

    def delete_folder(self, folder: str) -> None:
        shutil.rmtree(self.root / folder, ignore_errors=True)

    def delete_version(self, path: str, version: str) -> None:
        # Checking and then deleting would lose a file that arrives in between, so it is moved aside first.
        file = self._file(path)
        aside = file.with_name(f".flow-{uuid.uuid5(uuid.NAMESPACE_URL, file.name).hex}")
        with self._outages("delete", path):
            if not aside.exists():
                found = self.entry(path)
                if found is None or found.version != version:
                    raise ChangedError(f"{path} changed after it was read.")
                file.rename(aside)
            # In this order: a writer that closes the file after the first look has left its mark for the second.
            is_writing = Writers().is_writing(aside)
            is_same = _state(_entry(path, aside.stat()).version) == _state(version)
            if is_same and is_writing is None:
                held = file.with_name(f".flow-deleted-{_state(version)}") / file.name
                held.parent.mkdir(exist_ok=True)
                aside.rename(held)
                return
            if is_same and not is_writing:
                aside.unlink()
                return
            try:
                _publish_new(aside, file)
            except FileExistsError:
                aside.rename(file.with_stem(f"{file.stem}.{uuid.uuid4().hex[:8]}"))
            aside.unlink(missing_ok=True)
        raise StillWrittenError(path) if is_same else ChangedError(f"{path} changed after it was read.")

    def being_written(self, paths: Iterable[str]) -> set[str]:
        writers = Writers()
        with self._outages("read", ""):
            return {path for path in paths if writers.is_writing(self.locate(path))}

    def sweep_deleted(self, folder: str, enter: Callable[[str], bool]) -> dict[str, str]:
        grown = {}
        for entry in self.list(folder, lambda below: enter(below) or _HELD.fullmatch(f"{below}/any") is not None):
            held = _HELD.fullmatch(entry.path)
            if held and held["state"] != _state(entry.version):
                grown[held["folder"] + held["name"]] = self.locate(entry.path)
            elif held and time.time() - entry.changed > _HELD_SECONDS:
                self.delete([entry.path])
                with suppress(OSError):
                    self._file(entry.path).parent.rmdir()
        return grown

    def read_range(self, path: str, start: int, end: int) -> bytes:
        with self.open(path) as stream:
            return os.pread(stream.fileno(), end - start, start)

    def _make_folder(self, folder: Path) -> None:
        try:
            if not self.is_private:
                folder.mkdir(parents=True, exist_ok=True)
                return
            # A root that is there may hold other people's things, and keeps its mode.
            if not self.root.is_dir():
                make_private_folder(self.root)
            for below in reversed([folder, *folder.parents][: len(folder.parts) - len(self.root.parts)]):
                make_private_folder(below)
        except FileExistsError:
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR)) from None

    def _file(self, path: str) -> Path:
        # An S3 key may begin with a slash, and its archived copy must still lie in this folder.
        return self.root / path.lstrip("/")

    @contextmanager
    def _outages(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except FileExistsError:
            raise
        except OSError as error:
            raise OutageError(f"Could not {action} {self.locate(path)}: {error.strerror or error}.") from None


def _entry(path: str, stat: os.stat_result) -> Entry:
    return Entry(path, stat.st_size, stat.st_mtime, stat.st_ctime, _version(stat))


def _version(stat: os.stat_result) -> str:
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ino}:{stat.st_ctime_ns}"


def _state(version: str) -> str:
    """Without the change time, which renaming sets."""
    return version.rpartition(":")[0].replace(":", "_")


def _publish_new(draft: Path, final: Path) -> None:
    try:
        final.hardlink_to(draft)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        if final.exists():
            raise FileExistsError(final) from None
        draft.rename(final)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
