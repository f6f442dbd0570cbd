"""The source refuses none of the splits, now that it knows their content."""

from flow_defs.checks.check import Check, StagedLoad
from flow_defs.sources.opening import feed_of
from flow_defs.writes.failure import DataFailure


class SourceAgrees(Check):
    def failure(self, load: StagedLoad) -> DataFailure | None:
        faults = feed_of(load.run, load.selection).faults(load.run, load.selection, load.result)
        return load.blame(faults) if faults else None
