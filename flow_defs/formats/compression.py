"""A file's bytes, unpacked as they are read."""

import sys
import tempfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from flow_defs.formats.limits import BLOCK_BYTES, broken, check_expansion
from flow_defs.records.batch import FileFault

PGP_EXTENSIONS = ("pgp", "gpg", "asc")
ARCHIVE_KINDS = ("zip", "tar")
_BY_EXTENSION = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "zip": "zip", "tar": "tar"}
_TAR_EXTENSIONS = {"tgz": "gz", "tbz": "bz2", "tbz2": "bz2", "tzst": "zst"}


def extension(name: str) -> str:
    _, dot, suffix = name.rpartition("/")[2].rpartition(".")
    return suffix.lower() if dot else ""


@contextmanager
def unpacked(stream: BinaryIO, name: str, compression: str | None) -> Iterator[tuple[Iterator[bytes], str]]:
    """The content in blocks, and the name that it has without the packing. An archive must hold one file."""
    blocks, inner, kind = decompressed(iter(partial(stream.read, BLOCK_BYTES), b""), name, compression)
    if kind is None:
        yield blocks, inner
        return
    from flow_defs.formats.archives import members_of

    with spooled(blocks, "archive") as path, members_of(path, kind, None) as [member]:
        content = _not_empty(member.blocks(), "the file in the archive is empty (zero bytes).")
        yield content, member.name if extension(member.name) else inner


def decompressed(
    blocks: Iterator[bytes], name: str, compression: str | None
) -> tuple[Iterator[bytes], str, str | None]:
    """The content, its name without the packing, and the kind of archive that it is, if any."""
    blocks, suffix = _not_empty(blocks, "the file is empty (zero bytes)."), extension(name)
    if compression is None:
        blocks = _not_encrypted(blocks, suffix)
    if compression == "none":
        return blocks, name[: -len(suffix) - 1] if suffix in _BY_EXTENSION and suffix != "tar" else name, None
    if suffix in _TAR_EXTENSIONS:
        name, suffix = f"{name[: -len(suffix)]}tar.{_TAR_EXTENSIONS[suffix]}", _TAR_EXTENSIONS[suffix]
    compression = compression or _BY_EXTENSION.get(suffix, "none")
    inner = name[: -len(suffix) - 1] if suffix in _BY_EXTENSION else name
    if compression == "none":
        return blocks, inner, None
    if compression in ARCHIVE_KINDS:
        return blocks, inner, compression
    content = _not_empty(_decompress(blocks, compression), "the file is empty (zero bytes) once unpacked.")
    return (content, inner[: -len(".tar")], "tar") if extension(inner) == "tar" else (content, inner, None)


def _not_encrypted(blocks: Iterator[bytes], suffix: str) -> Iterator[bytes]:
    """Plain text exports are called .asc too. A PGP packet starts with a byte that no ASCII text or BOM has."""
    first = next(blocks)
    is_armoured = first[:200].removeprefix(BOM_UTF8).lstrip().startswith(b"-----BEGIN PGP")
    if is_armoured or (suffix in PGP_EXTENSIONS and first[0] in b"\x84\x85\x8c\xc1\xc3"):
        raise FileFault(
            "the file is encrypted. Give its system `pgp`, and have its name end in .pgp, .gpg or .asc. "
            "Inside an archive, nothing is decrypted."
        )
    yield first
    yield from blocks


@contextmanager
def spooled(blocks: Iterable[bytes], name: str) -> Iterator[Path]:
    """A temporary copy, for readers that need to seek."""
    with tempfile.TemporaryDirectory(prefix="flow-") as folder:
        path = Path(folder, PurePosixPath(name).name or "file")
        with path.open("wb") as copy:
            copy.writelines(blocks)
        yield path


def _not_empty(blocks: Iterator[bytes], message: str) -> Iterator[bytes]:
    first = next(blocks, None)
    if first is None:
        raise FileFault(message)
    yield first
    yield from blocks


def _decompressor(compression: str) -> tuple[Callable[[], Any], type[Exception]]:
    if compression == "gzip":
        return partial(zlib.decompressobj, wbits=31), zlib.error
    if compression == "bz2":
        import bz2

        return bz2.BZ2Decompressor, OSError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdDecompressor, zstd.ZstdError


def _decompress(blocks: Iterator[bytes], compression: str) -> Iterator[bytes]:
    """The content of every stream in the file.

    The library's file objects will not do: bz2's takes a damaged stream for the end.
    """
    start, error = _decompressor(compression)
    stream = None
    packed = size = 0
    for data in blocks:
        packed += len(data)
        # Tape-style tools pad the end with zeros.
        while stream or (data := data.lstrip(b"\0")):
            stream = stream or start()
            try:
                block = stream.decompress(data, BLOCK_BYTES)
            except error:
                raise broken(compression) from None
            size += len(block)
            check_expansion(packed, size)
            if block:
                yield block
            if stream.eof:
                data, stream = stream.unused_data, None
            elif block:
                data = getattr(stream, "unconsumed_tail", b"")
            else:
                break
    if stream:
        raise broken(compression)
