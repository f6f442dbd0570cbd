"""How long to wait after failed runs."""

import time
from collections.abc import Callable, Sequence
from itertools import islice, takewhile

import dagster as dg

from flow_defs.orchestration.own_runs import OwnRuns
from flow_defs.spec.options import backoff_seconds

# Enough to reach the longest wait.
_RECENT_RUNS = 6


def recent_runs(runs: OwnRuns, filters: dg.RunsFilter) -> list[dg.RunRecord]:
    """Newest first."""
    return list(islice(runs.matching(filters), _RECENT_RUNS))


def seconds_to_wait(recent: Sequence[dg.RunRecord], has_failed: Callable[[dg.DagsterRun], bool]) -> float:
    """It grows with each failure in a row."""
    failures = list(takewhile(lambda record: has_failed(record.dagster_run), recent))
    if not failures:
        return 0
    return max(0, (failures[0].end_time or 0) + backoff_seconds(len(failures)) - time.time())
