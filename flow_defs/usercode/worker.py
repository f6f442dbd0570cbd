"""The parent's end of a worker process. It has the methods of host.Host."""

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import pyarrow as pa

from flow_defs.problems import OutageError
from flow_defs.usercode.wire import pack, unpack

_STDERR = 2
_SECONDS_TO_EXIT = 2


class Worker:
    def __init__(self, root: Path, environment: Path) -> None:
        self._lookups: dict[str, pa.Table] = {}
        self._connection, theirs = Pipe()
        search_path = os.pathsep.join(filter(None, [str(environment), os.environ.get("PYTHONPATH")]))
        with theirs:
            module = "flow_defs.usercode.worker_main"
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", module, root, environment, str(theirs.fileno())],
                env=os.environ | {"PYTHONPATH": search_path},
                stdin=subprocess.DEVNULL,
                stdout=_STDERR,
                pass_fds=[theirs.fileno()],
            )
        if failure := self._exchange(None):
            self.close()
            raise failure

    @property
    def closed(self) -> bool:
        return self._connection.closed

    def call(self, reference: str, frame: pa.Table, lookups: Mapping[str, pa.Table]) -> tuple[pa.Table, Any]:
        # The search for a bad record calls many times with the same lookups.
        changed = {name: pack(table) for name, table in lookups.items() if self._lookups.get(name) is not table}
        request = reference, pack(frame), changed, list(lookups)
        self._lookups.update(lookups)
        table, origins = self._ask("call", *request)
        return unpack(table), origins and unpack(origins)["origins"].combine_chunks()

    def open_reading(self, reference: str, path: str) -> int:
        return int(self._ask("open_reading", reference, path))

    def next_block(self, handle: int) -> bytes:
        return bytes(self._ask("next_block", handle))

    def close_reading(self, handle: int) -> None:
        if not self.closed:
            self._ask("close_reading", handle)

    def close(self) -> None:
        """Ends the worker. An idle one sees the socket close and ends in good order, flushing the user's files."""
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_EXIT)
        self._process.kill()
        self._process.wait()

    def _ask(self, method: str, *arguments: Any) -> Any:
        reply = self._exchange((method, arguments))
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _exchange(self, request: Any) -> Any:
        try:
            if request:
                self._connection.send(request)
            return self._connection.recv()
        except (EOFError, OSError):
            self.close()
            status = self._process.returncode
            how = f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"
            raise OutageError(f"The process that runs the pipeline's Python {how}. Did it run out of memory?") from None
        except BaseException:
            # After an interrupt, the next request would get this one's reply.
            self.close()
            raise
