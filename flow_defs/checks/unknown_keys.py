"""A delivery that is the whole truth has no rejected record whose key cannot be read: that row would be deleted."""

from flow_defs.checks.check import Check, StagedLoad
from flow_defs.sources.source import SplitFault
from flow_defs.writes.failure import DataFailure


class RejectedKeysAreKnown(Check):
    def failure(self, load: StagedLoad) -> DataFailure | None:
        faults = {
            split: SplitFault(
                f"{load.selection.splits[split].place(line)}: This bad record's key cannot be read, so nobody can tell "
                "which stored row has to stay. Have the file corrected."
            )
            for split, line in load.staged.unknown_keys.items()
        }
        return DataFailure("", faults) if faults else None
