"""Ledgers that stay open in a server. Opening one costs more than all that a sensor's idle tick does with it."""

import os
import threading
from pathlib import Path

from flow_defs.ledger.ledger import Ledger

_lock = threading.Lock()
# By process, location and lease: a ledger, and the file that it was opened on.
_open: dict[tuple[int, Path | str, float], tuple[Ledger, int | None]] = {}


def lasting_ledger(location: Path | str, lease_seconds: float) -> Ledger:
    """Nobody closes it. If its file is lost or replaced, the next caller gets the new one."""
    key, file = (os.getpid(), location, lease_seconds), location.stat().st_ino if isinstance(location, Path) else None
    with _lock:
        ledger, opened_on = _open.get(key, (None, None))
        if ledger and opened_on == file:
            ledger.bring_up_to_date()
            return ledger
        if ledger:
            ledger.close()
        _open[key] = Ledger(location, lease_seconds), file
        return _open[key][0]
