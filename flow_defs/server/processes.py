"""What the web processes share: their port, their way of stopping, and Dagster's programs as their children."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from flow_defs.problems import UsageError

_STOP_SECONDS = 20


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise UsageError(f"Cannot listen on {host} port {port}: {reason}. Choose another with --port.") from None


@contextmanager
def until_stopped() -> Iterator[None]:
    # A shell script that starts this in the background has it ignore SIGINT, by which Dagster stops itself.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield


@contextmanager
def dagster_program(command: Sequence[str], workspace: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """It ends with the block, in good order if it can."""
    options = ["-w", str(workspace), "--log-level", "warning"]
    child = subprocess.Popen([sys.executable, *command, *options], cwd=workspace.parent, stdout=sys.stderr)
    try:
        yield child
    finally:
        with suppress(KeyboardInterrupt, subprocess.TimeoutExpired):
            child.send_signal(signal.SIGINT)
            child.wait(_STOP_SECONDS)
        child.kill()
