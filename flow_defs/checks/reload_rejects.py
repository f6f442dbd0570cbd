"""A reload rejects no record that other tables hold: an error record could not say that only some tables lack it."""

from flow_defs.checks.check import Check, StagedLoad
from flow_defs.writes.failure import DataFailure


class ReloadPassesAgain(Check):
    def failure(self, load: StagedLoad) -> DataFailure | None:
        if load.selection.is_held_elsewhere and load.run.runtime.errors.are_listed and load.bad.new_rejects:
            return load.bad.failure(
                "Other tables hold these records, which passed when they were first loaded. They must pass again."
            )
        return None
