"""Whether a process on this machine has a file open for writing."""

import fcntl
import os
import signal
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

# Network file systems refuse a lease for reasons of their own.
_WITH_EXACT_LEASES = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay")


class Writers:
    """For one look at some files: it remembers the processes that it has seen.

    The kernel grants a read lease only on a file that nobody is writing, in any container, but only to the file's owner
    or to root. /proc answers for any file, but only of the processes that this user may inspect.
    """

    def is_writing(self, file: str | Path) -> bool | None:
        """None if a writer could be hidden from this user."""
        try:
            descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
        except (FileNotFoundError, PermissionError):
            return None
        try:
            about = os.fstat(descriptor)
            try:
                # Someone who opens the file meanwhile causes a signal. The default one would end this process.
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except OSError as error:
                refusal = error
            else:
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
                return False
            if isinstance(refusal, BlockingIOError) and self._file_system(descriptor) in _WITH_EXACT_LEASES:
                return True
        finally:
            os.close(descriptor)
        if (about.st_dev, about.st_ino) in self._open_for_writing:
            return True
        return None if isinstance(refusal, PermissionError) else False

    def _file_system(self, descriptor: int) -> str | None:
        about = Path(f"/proc/self/fdinfo/{descriptor}").read_text().split()
        return self._mounts.get(about[about.index("mnt_id:") + 1])

    @cached_property
    def _mounts(self) -> dict[str, str]:
        lines = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
        return {line.split()[0]: line.partition(" - ")[2].split()[0] for line in lines}

    @cached_property
    def _open_for_writing(self) -> set[tuple[int, int]]:
        found = set()
        for link in _descriptors():
            with suppress(OSError):
                # The link has the mode in which its file was opened.
                if link.lstat().st_mode & stat.S_IWUSR:
                    about = link.stat()
                    found.add((about.st_dev, about.st_ino))
        return found


def _descriptors() -> Iterator[Path]:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            yield from (process / "fd").iterdir()
