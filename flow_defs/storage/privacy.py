"""Keeps raw records from other users. A folder with the setgid bit shares them with its group."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def _is_shared(folder: Path) -> bool:
    return bool(folder.stat().st_mode & stat.S_ISGID)


def private_mode(folder: Path) -> int:
    """For a file in this folder."""
    return 0o660 if _is_shared(folder) else 0o600


def make_private_folder(folder: Path) -> None:
    """Also closes one that is there already, if it is this user's."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    mode = stat.S_IMODE(folder.stat().st_mode)
    wanted = 0o2770 if mode & stat.S_ISGID else 0o700
    if mode != wanted:
        with suppress(PermissionError):
            folder.chmod(wanted)


def make_private_file(file: Path) -> None:
    """An empty one, unless it is there. At no moment can anyone else open a new one."""
    mode = private_mode(file.parent)
    # Closing a descriptor of a database would drop this process's locks on it, so one that is there is not opened.
    with suppress(FileExistsError):
        os.close(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
    if stat.S_IMODE(file.stat().st_mode) != mode and file.is_file():
        with suppress(PermissionError):
            file.chmod(mode)
