"""`complete.checksum`: what a checksum file states, and whether the file that is read has that sum."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from posixpath import basename, dirname, join, normpath
from typing import BinaryIO, cast

from flow_defs.problems import some
from flow_defs.records.batch import FileFault
from flow_defs.records.split import Checksum, Split
from flow_defs.sources.files.companions import version_of
from flow_defs.sources.files.contents import Contents
from flow_defs.sources.files.hashing import HashedStream
from flow_defs.storage.store import Entry, Store, UnreadableError, digest_of

# By the length of their sum.
_ALGORITHMS = {32: "md5", 40: "sha1", 56: "sha224", 64: "sha256", 96: "sha384", 128: "sha512"}
_SUM = "|".join(f"[0-9a-f]{{{length}}}" for length in _ALGORITHMS)
# As sha256sum writes them; as BSD and OpenSSL do; and a sum among other words.
_LINES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"\\?(?P<sum>{_SUM})(?:\s+\*?(?P<name>.+))?",
        rf"[\w-]+ ?\((?P<name>.+)\) ?= ?(?P<sum>{_SUM})",
        rf"(?:(?P<name>.*\S)[\s,;:=]+)?(?P<sum>{_SUM})",
        rf"SHA\d+\s+(?P<sum>{_SUM})\s+(?P<name>.+)",
    )
]
_MOST_BYTES = 16 << 20


class ChecksumFile:
    def __init__(self, store: Store, entry: Entry, is_missing: Callable[[str], bool]) -> None:
        """`is_missing` tells of a path that the pipeline would need, and that has not come."""
        self._entry = entry
        # By the file's name, which is empty if the line has none.
        self._sums: dict[str, str] = {}
        self._fault = ""
        try:
            self._parse(store.read(entry.path) if entry.size <= _MOST_BYTES else b"")
        except UnreadableError as error:
            self._fault = str(error)
        paths = (join(dirname(entry.path), name) for name in self._sums) if len(self._sums) > 1 else ()
        if missing := sorted(filter(is_missing, paths)):
            self._fault = f"{entry.path} also lists {some(missing)}, which has not come."

    def _parse(self, content: bytes) -> None:
        # PowerShell writes UTF-16.
        for line in content.decode(json.detect_encoding(content), "replace").splitlines():
            if found := next(filter(None, (form.fullmatch(line.strip()) for form in _LINES)), None):
                name = basename(normpath((found["name"] or "").replace("\\", "/")))
                self._sums[name] = found["sum"].lower()

    def of(self, path: str, plain_path: str) -> Checksum:
        only = next(iter(self._sums.values())) if len(self._sums) == 1 else ""
        digest = self._sums.get(basename(path)) or self._sums.get(basename(plain_path)) or only
        fault = self._fault or (
            "" if digest else f"{self._entry.path} states no MD5, SHA-1 or SHA-2 sum for this file."
        )
        return Checksum(path=self._entry.path, version=version_of(self._entry), digest=digest, fault=fault)


@contextmanager
def opened_with_checksum(store: Store, contents: Contents, split: Split, checksum: Checksum) -> Iterator[BinaryIO]:
    """Raises FileFault unless the bytes have the sum. For an encrypted file, it may be that of its plain text."""
    if checksum.fault:
        raise FileFault(checksum.fault)
    algorithm = _ALGORITHMS[len(checksum.digest)]
    mismatch = FileFault(f"the file does not have the sum that {checksum.path} states. Have both sent again.")
    with store.open(split.source, split.version) as stream:
        hashed = HashedStream(stream, split.source, algorithm)
        if contents.is_encrypted(split.source):
            with contents.decrypted(cast(BinaryIO, hashed), split.size) as plain:
                if checksum.digest != hashed.finish() and checksum.digest != digest_of(plain, None, algorithm):
                    raise mismatch
                plain.seek(0)
                yield plain
            return
        try:
            yield cast(BinaryIO, hashed)
        except FileFault:
            # Whatever else is wrong with it follows from that.
            if hashed.finish() == checksum.digest:
                raise
        if hashed.finish() != checksum.digest:
            raise mismatch
