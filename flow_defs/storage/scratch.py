"""Local folders for spilled work. They hold record values, so those of killed processes are removed."""

import os
import shutil
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from flow_defs.problems import OutageError


def new_scratch(parent: Path) -> Path:
    host = socket.gethostname()
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for folder in parent.iterdir():
            owner, _, rest = folder.name.partition("@")
            if owner == host and not is_running(int(rest.partition("-")[0])):
                shutil.rmtree(folder, ignore_errors=True)
        return Path(tempfile.mkdtemp(prefix=f"{host}@{os.getpid()}-", dir=parent))
    except OSError as error:
        raise OutageError(f"Could not write in {parent}: {error.strerror}.") from None


def is_running(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
