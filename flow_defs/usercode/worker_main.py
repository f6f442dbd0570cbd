"""The worker process: `python -m flow_defs.usercode.worker_main PROJECT ENVIRONMENT SOCKET`."""

import os
import signal
import site
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from flow_defs.problems import FlowError
from flow_defs.usercode.failures import StepRaised


def serve(root: Path, connection: Connection) -> None:
    try:
        import pyarrow as pa

        from flow_defs.usercode.host import Host
        from flow_defs.usercode.wire import pack, unpack
    except Exception as error:
        reason = f"pandas and pyarrow do not import with the pins in options.packages: {error}"
        connection.send(FlowError(f"{reason}. Pin versions of them that suit the others."))
        return
    host = Host(root)
    lookups: dict[str, pa.Table] = {}

    def call(reference: str, frame: bytes, changed: dict[str, bytes], names: list[str]) -> tuple[bytes, bytes | None]:
        lookups.update({name: unpack(data) for name, data in changed.items()})
        table, origins = host.call(reference, unpack(frame), {name: lookups[name] for name in names})
        return pack(table), None if origins is None else pack(pa.table({"origins": origins}))

    connection.send(None)
    while True:
        method, arguments = connection.recv()
        try:
            reply: Any = (call if method == "call" else getattr(host, method))(*arguments)
        except (FlowError, StepRaised) as error:
            reply = error
        except MemoryError:
            reply = StepRaised("MemoryError in the worker process", "", outage=True)
        except Exception as error:
            # A traceback on standard error could quote a record.
            reply = FlowError(
                f"{type(error).__name__} in the worker. Do the pinned pandas and pyarrow suit each other?"
            )
        connection.send(reply)


def _end_with(parent: int) -> None:
    """Ends this process when its parent is gone, so that a killed run does not leave its step running."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


if __name__ == "__main__":
    project, environment, descriptor = sys.argv[1:]
    # Ctrl-C reaches the whole process group; the parent decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    # A child of the user's code that held the socket would hide this process's death.
    os.set_inheritable(int(descriptor), False)
    # PYTHONPATH has put the pins first; this runs their .pth files.
    site.addsitedir(environment)
    with suppress(EOFError, ConnectionError):
        serve(Path(project), Connection(int(descriptor)))
