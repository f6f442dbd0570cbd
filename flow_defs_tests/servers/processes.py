"""Starting test servers on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest


def unavailable(reason):
    """Without its server a test skips and says why; in CI it fails."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name, package, path=None):
    found = shutil.which(name) or shutil.which(name, path=path or "/usr/sbin")
    return found or unavailable(f"{name} is not installed (Debian: apt-get install {package})")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=60, every=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(every)
    return result


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, port=None, log=None, stop_with=signal.SIGTERM, **options):
    """A process in a group of its own, ended with all its children."""
    with open(log or os.devnull, "ab") as output:  # noqa: PTH123
        process = subprocess.Popen(
            [str(word) for word in command], stdout=output, stderr=subprocess.STDOUT, start_new_session=True, **options
        )
    try:
        if port:
            wait_until(lambda: listens(port) or process.poll() is not None, f"{command[0]} to listen", seconds=120)
            assert process.poll() is None, f"{command[0]} ended at once; see {log}"
        yield process
    finally:
        process.send_signal(stop_with)
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
