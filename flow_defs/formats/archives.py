"""The members of a zip or tar archive. None is ever written under its own name, so no name can lead anywhere."""

import errno
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from flow_defs.formats.limits import BLOCK_BYTES, MAX_MEMBERS, broken, check_expansion
from flow_defs.problems import some
from flow_defs.records.batch import FileFault
from flow_defs.spec.patterns import Pattern, natural_key

# By their number in the zip format. Windows turns to Deflate64 by itself for large files.
_UNREAD_METHODS = {1: "Shrink", 6: "Implode", 9: "Deflate64", 93: "Zstandard", 95: "XZ", 98: "PPMd"}
_PACKING = re.compile(r"\.(gz|gzip|bz2|zstd?)$", re.IGNORECASE)


class Member(NamedTuple):
    name: str
    size: int
    blocks: Callable[[], Iterator[bytes]]
    # Why it cannot be read, which matters only if it is wanted.
    obstacle: str | None


@contextmanager
def zip_faults(fault: FileFault) -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        ValueError,
        NotImplementedError,
    ):
        raise fault from None
    except OSError as error:
        # Bad data comes without a number, or as a seek to an impossible place; anything else is the disk.
        if error.errno in (None, errno.EINVAL):
            raise fault from None
        raise


@contextmanager
def members_of(path: Path, kind: str, glob: str | None) -> Iterator[list[Member]]:
    """Those that match, in the natural order of their names. Without a glob, the archive must hold one file."""
    with zip_faults(broken(kind)):
        archive = zipfile.ZipFile(path) if kind == "zip" else tarfile.open(path, "r:", errors="replace")  # noqa: SIM115
    with archive:
        with zip_faults(broken(kind)):
            found = _zip_members(archive) if isinstance(archive, zipfile.ZipFile) else _tar_members(archive, path)
            members = _chosen([member for member in found if not _is_litter(member.name)], glob)
        check_expansion(path.stat().st_size, sum(member.size for member in members))
        yield members


def _chosen(members: list[Member], glob: str | None) -> list[Member]:
    names = [member.name for member in members]
    if any(".." in name.split("/") for name in names):
        raise FileFault("a member's name leads out of the archive. Have it packed without `..`.")
    if glob is None and len(members) != 1:
        raise FileFault(
            f"the archive holds {len(members):,} files, and must hold one unless content.member says which."
        )
    if glob is not None:
        # Zipping a folder puts everything below its name.
        tops = {name.partition("/")[0] for name in names}
        top, pattern = f"{tops.pop()}/" if len(tops) == 1 else "", Pattern(glob)
        members = [m for m in members if pattern.matches(m.name) or pattern.matches(m.name.removeprefix(top))]
        if near := _nearly_matching(names, {member.name for member in members}, top, glob):
            raise FileFault(
                f"content.member only nearly matches {some(near)}, which would be left out. Have it named like the "
                "others, or change the pattern."
            )
        if not members:
            raise FileFault(f"no member matches content.member. The archive has {some(sorted(names)) or 'no files'}.")
    if len({member.name for member in members}) < len(members):
        raise FileFault("the archive has two members of one name. Have it packed anew.")
    if obstacle := next((member.obstacle for member in members if member.obstacle), None):
        raise FileFault(obstacle)
    return sorted(members, key=lambda member: (natural_key(member.name), member.name))


def _nearly_matching(names: list[str], chosen: set[str], top: str, glob: str) -> list[str]:
    """But for their case, or their being compressed. A compressed copy of a chosen one is not meant."""
    lenient, near = Pattern(glob.lower()), []
    for name in names:
        plain = _PACKING.sub("", name)
        spellings = (text.lower() for whole in (name, plain) for text in (whole, whole.removeprefix(top)))
        if chosen.isdisjoint((name, plain)) and any(map(lenient.matches, spellings)):
            near.append(name)
    return sorted(near)


def _plain_name(name: str) -> str:
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


def _is_litter(name: str) -> bool:
    return name.startswith("__MACOSX/") or name.rpartition("/")[2].startswith(".")


def _check_count(count: int) -> None:
    if count > MAX_MEMBERS:
        raise FileFault(f"the archive has more members than the limit of {MAX_MEMBERS:,}.")


def _zip_members(archive: zipfile.ZipFile) -> Iterator[Member]:
    _check_count(len(archive.infolist()))
    for about in archive.infolist():
        obstacle = "the archive has a password. Deliver it without one." if about.flag_bits & 1 else None
        if method := _UNREAD_METHODS.get(about.compress_type):
            obstacle = f"{method} is not read, and the archive is packed with it. Have it sent as .gz, or with Deflate."
        if not about.filename.endswith(("/", "\\")):
            blocks = partial(_blocks, "zip", partial(archive.open, about))
            yield Member(_plain_name(about.filename), about.file_size, blocks, obstacle)


def _tar_members(archive: tarfile.TarFile, path: Path) -> Iterator[Member]:
    for count, about in enumerate(archive, 1):
        _check_count(count)
        name = _plain_name(about.name)
        obstacle = None if about.isfile() else f"the member {name} is a link or a device. Have the file itself packed."
        if not about.isdir():
            yield Member(name, about.size, partial(_blocks, "tar", partial(archive.extractfile, about)), obstacle)
    # The library takes a cut or damaged header for the end. A whole archive ends with zeros, and with nothing else.
    with path.open("rb") as content:
        content.seek(archive.offset)
        is_whole = content.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
        if not is_whole or any(block.strip(b"\0") for block in iter(partial(content.read, BLOCK_BYTES), b"")):
            raise broken("tar")


def _blocks(kind: str, open_member: Callable[[], IO[bytes] | None]) -> Iterator[bytes]:
    with zip_faults(broken(kind)), open_member() or io.BytesIO() as content:
        yield from iter(partial(content.read, BLOCK_BYTES), b"")
