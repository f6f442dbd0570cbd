"""What a file holds: its bytes, or the plain text of an encrypted one. That is what is hashed and loaded."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import BinaryIO

from flow_defs.formats.compression import PGP_EXTENSIONS, extension
from flow_defs.formats.limits import most_unpacked
from flow_defs.ledger.file_state import FileRecord
from flow_defs.services import Services
from flow_defs.sources.files.hashing import prefix_digests
from flow_defs.storage.store import Store, UndecryptableError, check_time, digest_of


class Contents:
    """A `store` argument stands for an archive, in place of the system's own."""

    def __init__(self, services: Services, system: str | None, store: Store) -> None:
        self._services = services
        self._pgp = services.files_system(system).pgp
        self._store = store

    def is_encrypted(self, path: str) -> bool:
        """Or has to be: a file without the extension must not get past a required signer."""
        return self._pgp is not None and (extension(path) in PGP_EXTENSIONS or bool(self._pgp.signer_key_file))

    def plain_name(self, path: str) -> str:
        return path.rpartition(".")[0] if self._pgp and extension(path) in PGP_EXTENSIONS else path

    def may_be_same(self, path: str, size: int, loaded_size: int) -> bool:
        """By their sizes. The same text, encrypted again, may have another."""
        return size == loaded_size or self.is_encrypted(path)

    def open(
        self, path: str, version: str | None = None, store: Store | None = None
    ) -> AbstractContextManager[BinaryIO]:
        store = store or self._store
        return self._open_decrypted(store, path, version) if self.is_encrypted(path) else store.open(path, version)

    @contextmanager
    def _open_decrypted(
        self, store: Store, path: str, version: str | None, deadline: float | None = None
    ) -> Iterator[BinaryIO]:
        entry = store.entry(path)
        with store.open(path, version) as stream, self.decrypted(stream, entry.size if entry else 0, deadline) as plain:
            yield plain

    def decrypted(self, stream: BinaryIO, size: int, deadline: float | None = None) -> AbstractContextManager[BinaryIO]:
        from flow_defs.storage.pgp import keyring_for

        assert self._pgp is not None
        keyring = keyring_for(self._pgp, self._services.project.root)
        return keyring.decrypted(stream, self._services.scratch, most_unpacked(size), deadline)

    def digest(self, path: str, version: str, deadline: float | None = None, store: Store | None = None) -> str:
        store = store or self._store
        if not self.is_encrypted(path):
            return store.digest(path, version, deadline)
        check_time(deadline)
        with self._open_decrypted(store, path, version, deadline) as plain:
            return digest_of(plain, deadline)

    def digest_if_any(self, path: str, version: str, store: Store | None = None) -> str | None:
        with suppress(UndecryptableError):
            return self.digest(path, version, store=store)
        return None

    def digest_of_copy(self, file: FileRecord, stream: BinaryIO) -> str:
        if not self.is_encrypted(file.path):
            return digest_of(stream)
        with self.decrypted(stream, file.size) as plain:
            return digest_of(plain)

    def digests_at(self, file: FileRecord, sizes: Iterable[int]) -> dict[int, str]:
        """See prefix_digests. An encrypted file cannot grow."""
        if self.is_encrypted(file.path):
            return {file.size: self.digest(file.path, file.version)} if file.size in sizes else {}
        return prefix_digests(self._store, file, sizes)
