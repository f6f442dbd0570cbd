"""An overwrite does not empty its table only because all its records were bad."""

from flow_defs.checks.check import Check, StagedLoad
from flow_defs.writes.failure import DataFailure


class OverwriteHasRecords(Check):
    def failure(self, load: StagedLoad) -> DataFailure | None:
        wipes = any(write.wipe for write in load.writes.outputs)
        overwrites = load.run.pipeline.overwrites and not load.kind.is_late
        if (wipes or overwrites) and load.bad.total and not load.result.records_passed:
            return load.bad.failure("Some records were bad and none passed, so an overwrite would empty the table.")
        return None
