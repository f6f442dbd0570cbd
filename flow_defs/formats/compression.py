"""A file's bytes, unpacked as they are read."""

import errno
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from flow_defs.formats.limits import check_expansion
from flow_defs.records.batch import FileFault

# Small enough that each pass over a block finds it in the processor's cache.
BLOCK_BYTES = 1 << 18
_BY_EXTENSION = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "zip": "zip"}
# By their number in the zip format. Windows turns to Deflate64 by itself for large files.
_UNREAD_METHODS = {1: "Shrink", 6: "Implode", 9: "Deflate64", 93: "Zstandard", 95: "XZ", 98: "PPMd"}


def extension(name: str) -> str:
    _, dot, suffix = name.rpartition("/")[2].rpartition(".")
    return suffix.lower() if dot else ""


@contextmanager
def unpacked(stream: BinaryIO, name: str, compression: str | None) -> Iterator[tuple[Iterator[bytes], str]]:
    """The content in blocks, and the name that it has without the packing."""
    blocks = _not_empty(iter(partial(stream.read, BLOCK_BYTES), b""), "the file is empty (zero bytes).")
    suffix = extension(name)
    compression = compression or _BY_EXTENSION.get(suffix, "none")
    inner = name[: -len(suffix) - 1] if suffix in _BY_EXTENSION else name
    if compression == "none":
        yield blocks, inner
    elif compression == "zip":
        with spooled(blocks, "archive.zip") as path:
            member = _only_member(path)
            content = _not_empty(_unzip(path, member), "the file in the archive is empty (zero bytes).")
            yield content, member if extension(member) else inner
    else:
        yield _not_empty(_decompress(blocks, compression), "the file is empty (zero bytes) once unpacked."), inner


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


def _broken(compression: str) -> FileFault:
    return FileFault(
        f"the file is damaged, cut short or not {compression} data. "
        "Have it sent again, or set content.compression if its name is misleading."
    )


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
                raise _broken(compression) from None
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
        raise _broken(compression)


@contextmanager
def zip_faults(fault: FileFault) -> Iterator[None]:
    import lzma
    import zipfile

    try:
        yield
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, NotImplementedError):
        raise fault from None
    except OSError as error:
        # Bad data comes without a number, or as a seek to an impossible place; anything else is the disk.
        if error.errno in (None, errno.EINVAL):
            raise fault from None
        raise


def _only_member(path: Path) -> str:
    import zipfile

    with zip_faults(_broken("zip")), zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if not member.filename.endswith("/")
            and not member.filename.startswith("__MACOSX/")
            and not PurePosixPath(member.filename).name.startswith(".")
        ]
    if len(members) != 1:
        raise FileFault(f"the archive holds {len(members):,} files, and must hold one. Deliver them one by one.")
    if members[0].flag_bits & 1:
        raise FileFault("the archive has a password. Deliver it without one.")
    if method := _UNREAD_METHODS.get(members[0].compress_type):
        raise FileFault(
            f"{method} is not read, and the archive is packed with it. Have it sent as .gz, or with Deflate."
        )
    check_expansion(path.stat().st_size, members[0].file_size)
    return members[0].filename


def _unzip(path: Path, member: str) -> Iterator[bytes]:
    import zipfile

    with zip_faults(_broken("zip")), zipfile.ZipFile(path) as archive, archive.open(member) as content:
        yield from iter(partial(content.read, BLOCK_BYTES), b"")
