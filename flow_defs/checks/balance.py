"""Every record that was read or added was filtered, rejected or passed."""

from flow_defs.checks.check import Check, StagedLoad
from flow_defs.problems import FlowError


class RecordsAddUp(Check):
    def failure(self, load: StagedLoad) -> None:
        if not load.result.balances:
            # No DataFailure, since no file is at fault.
            raise FlowError(
                "The counts of this load do not balance, so it was not committed. This is a bug in Flow Defs."
            )
