"""Upkeep that comes after two loads, where it would come after a hundred. Small tables count as large."""

from contextlib import ExitStack, contextmanager
from unittest import mock

_THRESHOLDS = {
    "upkeep.routine._LOADS_BETWEEN_COPIES": 2,
    "upkeep.write_logs._NEWEST_LEFT_ALONE": 1,
    "targets.delta.small_files._MANY": 2,
    "targets.delta.skipping._FEW_ROWS": 0,
    "targets.delta.log._CHECKPOINT_INTERVAL": 3,
    "writes.history._MANY_KEYS": 0,
}
# With these, every run sweeps, and nothing is kept that is not needed.
NO_PERIODS = {"replaced_files_days": 0, "log_days": 0}


@contextmanager
def eager_upkeep(is_eager=True):
    with ExitStack() as patches:
        for name, value in _THRESHOLDS.items() if is_eager else ():
            patches.enter_context(mock.patch(f"flow_defs.{name}", value))
        yield
