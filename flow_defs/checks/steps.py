"""No step failed as a whole, as one does that raises on every try."""

from flow_defs.checks.check import Check, StagedLoad
from flow_defs.writes.failure import DataFailure


class StepsRanThrough(Check):
    def failure(self, load: StagedLoad) -> DataFailure | None:
        task = load.staged.failed_task
        if task is None or task.failure is None:
            return None
        return load.blame(dict.fromkeys(task.blamed, task.failure)) if task.blamed else DataFailure(task.failure)
