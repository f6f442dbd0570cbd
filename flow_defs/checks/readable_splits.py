"""Every split was read to its end, and agrees with its control lines and with itself."""

from flow_defs.checks.check import Check, StagedLoad
from flow_defs.writes.failure import DataFailure


class ReadableSplits(Check):
    def failure(self, load: StagedLoad) -> DataFailure | None:
        return load.blame(load.staged.faults) if load.staged.faults else None
