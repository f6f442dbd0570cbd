"""A folder on an SFTP server. It tells only a file's size, and a time in whole seconds that the sender may set."""

import os
import posixpath
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import asyncssh
from asyncssh.constants import FILEXFER_TYPE_DIRECTORY, FILEXFER_TYPE_REGULAR, FILEXFER_TYPE_SYMLINK

from flow_defs.problems import OutageError
from flow_defs.spec.places import server_of
from flow_defs.spec.stores import SftpAddress, SftpSystem
from flow_defs.storage.ssh import CONNECTION_ERRORS, SftpSession, reason_of, session_for
from flow_defs.storage.store import ChangedError, Entry, Store, UnreadableError, as_stream

_BLOCK_BYTES = 2 << 20
_BLOCKS_AHEAD = 4
_MISSING = (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath)


class SftpStore(Store):
    shows_partial_files = True
    has_exact_versions = False

    def __init__(self, config: SftpSystem, project: Path) -> None:
        self.url = config.url.rstrip("/")
        self._root = SftpAddress.of(self.url).folder
        self._login = config.model_copy(update={"url": server_of(self.url), "pgp": None})
        self._project = project

    @property
    def _session(self) -> SftpSession:
        return session_for(self._login, self._project, os.getpid())

    def exists(self) -> bool:
        about = self._stat("")
        return about is not None and about.type == FILEXFER_TYPE_DIRECTORY

    def list(self, folder: str = "", enter: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        now = time.time()
        waiting = [f"{folder}/" if folder else ""]
        while waiting:
            prefix = waiting.pop()
            for name, about in self._children(prefix):
                path, is_link = prefix + name, about.type == FILEXFER_TYPE_SYMLINK
                about = (self._stat(path) or about) if is_link else about
                if about.type == FILEXFER_TYPE_REGULAR:
                    yield _entry(path, about, now)
                elif about.type == FILEXFER_TYPE_DIRECTORY and (enter is None or enter(path)):
                    waiting += [] if is_link and self._leads_back(path) else [f"{path}/"]

    def _children(self, folder: str) -> Iterator[tuple[str, Any]]:
        with self._outages("list", folder), suppress(*_MISSING):
            for child in self._session.ask(lambda sftp: sftp.readdir(self._remote(folder))):
                name = os.fsdecode(child.filename)
                if name not in ("", ".", "..") and "/" not in name:
                    yield name, child.attrs

    def _leads_back(self, link: str) -> bool:
        """Whether a linked folder is, or holds, one of those on the way to it."""
        parts = link.split("/")
        with self._outages("list", link):
            *above, real = (self._real_path("/".join(parts[:end])) for end in range(len(parts) + 1))
        return any(f"{folder}/".startswith(f"{real.rstrip('/')}/") for folder in above)

    def _real_path(self, path: str) -> str:
        return str(self._session.ask(lambda sftp: sftp.realpath(self._remote(path))))

    def entry(self, path: str) -> Entry | None:
        about = self._stat(path)
        return _entry(path, about, time.time()) if about and about.type == FILEXFER_TYPE_REGULAR else None

    def _stat(self, path: str) -> asyncssh.SFTPAttrs | None:
        with self._outages("read", path), suppress(*_MISSING):
            return self._session.ask(lambda sftp: sftp.stat(self._remote(path)))
        return None

    @contextmanager
    def open(self, path: str, version: str | None = None) -> Iterator[BinaryIO]:
        entry = self._require_version(path, version)
        with self._opened(path) as file, closing(self._blocks(file, path, 0, entry.size)) as blocks:
            try:
                yield as_stream(blocks)
            except OutageError:
                raise
            except Exception:
                # A fault in half-written bytes is not the file's.
                self._require_version(path, entry.version)
                raise
            self._require_version(path, entry.version)

    def read_range(self, path: str, start: int, end: int) -> bytes:
        with self._opened(path) as file:
            return b"".join(self._blocks(file, path, start, end))

    @contextmanager
    def _opened(self, path: str) -> Iterator[asyncssh.SFTPClientFile]:
        with self._outages("read", path):
            try:
                file = self._session.ask(lambda sftp: sftp.open(self._remote(path), "rb"))
            except asyncssh.SFTPPermissionDenied:
                raise UnreadableError(f"This user may not read {self.locate(path)}.") from None
        try:
            yield file
        finally:
            self._session.start(file.close())

    def _blocks(self, file: asyncssh.SFTPClientFile, path: str, start: int, end: int) -> Any:
        """Several are asked for ahead, so that the server is never waiting for a request."""
        session = self._session
        asked: deque[Future[bytes]] = deque()
        with self._outages("read", path):
            for offset in range(start, end, _BLOCK_BYTES):
                asked.append(session.start(_read(file, path, offset, min(_BLOCK_BYTES, end - offset))))
                if len(asked) > _BLOCKS_AHEAD:
                    yield session.wait(asked.popleft())
            while asked:
                yield session.wait(asked.popleft())

    @contextmanager
    def writing(self, path: str, *, replace: bool = True) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="flow-") as folder:
            draft = Path(folder, "upload")
            yield draft
            unnamed = _beside(path, f".{uuid.uuid4().hex}.tmp")
            try:
                with self._outages("write", path):
                    self._upload(draft, unnamed)
                    self._publish(unnamed, path, replace=replace)
            except Exception:
                with suppress(OutageError):
                    self.delete([unnamed])
                raise

    def _upload(self, draft: Path, path: str) -> None:
        session, folder = self._session, posixpath.dirname(path)
        if self._stat(folder) is None:
            session.do(session.client.makedirs(self._remote(folder), exist_ok=True))
        file = session.do(session.client.open(self._remote(path), "xb"))
        try:
            with draft.open("rb") as content:
                for block in iter(partial(content.read, _BLOCK_BYTES), b""):
                    session.do(file.write(block))
            with suppress(asyncssh.SFTPOpUnsupported):
                session.do(file.fsync())
        finally:
            session.do(file.close())

    def _publish(self, unnamed: str, path: str, *, replace: bool) -> None:
        session, before = self._session, self.entry(path)
        if before and not replace:
            raise FileExistsError(path)
        if before:
            # Our own writes at least get a version of their own.
            later = max(int(before.modified) + 1, int(time.time()))
            with suppress(asyncssh.SFTPPermissionDenied, asyncssh.SFTPOpUnsupported):
                session.do(session.client.utime(self._remote(unnamed), (later, later)))
            with suppress(asyncssh.SFTPOpUnsupported):
                session.do(session.client.posix_rename(self._remote(unnamed), self._remote(path)))
                return
            self.delete([path])
        self._rename(unnamed, path)

    def _rename(self, path: str, new_path: str) -> None:
        """The protocol's rename replaces nothing, and raises FileExistsError here."""
        try:
            self._session.do(self._session.client.rename(self._remote(path), self._remote(new_path)))
        except (asyncssh.SFTPFailure, asyncssh.SFTPFileAlreadyExists):
            if self._stat(new_path):
                raise FileExistsError(new_path) from None
            raise

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with self._outages("delete", path), suppress(*_MISSING):
                self._session.do(self._session.client.remove(self._remote(path)))

    def delete_version(self, path: str, version: str) -> None:
        self._delete_if(path, version, None)

    def delete_content(self, path: str, version: str, is_same: Callable[[BinaryIO], bool]) -> None:
        self._delete_if(path, version, is_same)

    def _delete_if(self, path: str, version: str, is_same: Callable[[BinaryIO], bool] | None) -> None:
        # Checking and then deleting would lose a file that arrives in between, so it is moved aside first.
        aside = self._move_aside(path, version)
        try:
            if is_same:
                with self.open(aside, version) as stream:
                    if not is_same(stream):
                        raise ChangedError(path)
            self._require_version(aside, version)
        except ChangedError:
            self._put_back(aside, path)
            raise ChangedError(f"{path} changed after it was read.") from None
        self.delete([aside])

    def _move_aside(self, path: str, version: str) -> str:
        """Gives its new path; or the same, on a server that lets this user delete but not rename."""
        aside = _beside(path, f".flow-{uuid.uuid5(uuid.NAMESPACE_URL, posixpath.basename(path)).hex}")
        if self.entry(aside):
            return aside
        self._require_version(path, version)
        with self._outages("delete", path):
            try:
                self._rename(path, aside)
            except (asyncssh.SFTPPermissionDenied, asyncssh.SFTPOpUnsupported, asyncssh.SFTPFailure):
                return path
        return aside

    def _put_back(self, aside: str, path: str) -> None:
        if aside == path or self.entry(aside) is None:
            return
        with self._outages("restore", path):
            try:
                self._rename(aside, path)
            except FileExistsError:
                stem, extension = posixpath.splitext(path)
                self._rename(aside, f"{stem}.{uuid.uuid4().hex[:8]}{extension}")

    def _require_version(self, path: str, version: str | None) -> Entry:
        found = self.entry(path)
        if found is None or version not in (None, found.version):
            raise ChangedError(f"{path} changed or was removed after it was listed.")
        return found

    def _remote(self, path: str) -> str:
        return f"{self._root}/{path}".rstrip("/")

    @contextmanager
    def _outages(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except FileExistsError:
            raise
        except (asyncssh.Error, *CONNECTION_ERRORS) as error:
            if isinstance(error, _MISSING) and action in ("read", "delete"):
                raise ChangedError(f"{path} is no longer there.") from None
            raise OutageError(f"Could not {action} {self.locate(path)}: {reason_of(error)}.") from None


async def _read(file: asyncssh.SFTPClientFile, path: str, offset: int, size: int) -> bytes:
    """A server may answer with less than was asked for."""
    data = b""
    while len(data) < size:
        more = await file.read(size - len(data), offset + len(data))
        if not more:
            raise ChangedError(f"{path} changed while it was being read.")
        assert isinstance(more, bytes)
        data += more
    return data


def _beside(path: str, name: str) -> str:
    return posixpath.join(posixpath.dirname(path), name)


def _entry(path: str, about: asyncssh.SFTPAttrs, seen_at: float) -> Entry:
    """The server's clock may be far from ours, so a version counts as changed when we first see it."""
    return Entry(path, about.size or 0, about.mtime or 0, seen_at, f"{about.size}:{about.mtime}")
