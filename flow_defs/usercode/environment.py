"""A folder of installed packages for each set of pins. It goes in front of Flow Defs' own on the import path."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from flow_defs.problems import FlowError, OutageError
from flow_defs.spec.options import normalized_pin

# An index's token can be in a URL's user, path or query.
_URL = re.compile(r"(https?://)(?:\S*@)?([^/\s`'\")?]+)[^\s`'\")]*")
_LONGEST_REASON = 2000


def ensure_environment(root: Path, packages: Sequence[str]) -> Path:
    try:
        pins = sorted(map(normalized_pin, packages))
    except ValueError as error:
        raise FlowError(f"options.packages: {error}.") from None
    identity = "\n".join([sys.implementation.cache_tag, sysconfig.get_platform(), *pins])
    folder = root / ".flow" / "environments" / hashlib.sha256(identity.encode()).hexdigest()[:16]
    try:
        if not folder.is_dir():
            _build(folder, pins, root)
    except OSError as error:
        raise OutageError(f"Could not build {folder}: {error.strerror}.") from None
    return folder


def _build(folder: Path, pins: list[str], root: Path) -> None:
    """Installs the pins into the folder, which appears whole or not at all."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = folder.with_suffix(".draft")
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.is_dir():
            return
        _install(pins, draft, root, lock.fileno())
        if (draft / "numpy").is_dir() and not (draft / "pandas").is_dir():
            # Our own pandas may not run on the NumPy that the pins brought.
            _install([*pins, "pandas>=2.2"], draft, root, lock.fileno())
        draft.rename(folder)


def _install(requirements: list[str], draft: Path, root: Path, lock: int) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    options = ["--quiet", "--color=never", "--compile-bytecode", f"--python={sys.executable}", f"--target={draft}"]
    done = subprocess.run(
        [find_uv_bin(), "pip", "install", *options, "--", *requirements],
        cwd=root,
        # A URL that is wrapped over two lines could not be masked.
        env=os.environ | {"UV_NO_WRAP": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        # If this process is killed, the installer holds the lock for as long as it writes.
        pass_fds=[lock],
    )
    if done.returncode:
        shutil.rmtree(draft, ignore_errors=True)
        reason = _URL.sub(r"\1\2", done.stderr.decode(errors="replace")).strip()[:_LONGEST_REASON]
        raise FlowError(f"Could not install {', '.join(requirements)}:\n{reason or 'the installer was ended'}")
