"""How a write mode or a check says that a load's data cannot go in."""

from collections.abc import Mapping

from flow_defs.problems import FlowError
from flow_defs.sources.source import SplitFault


class DataFailure(FlowError):
    def __init__(
        self, headline: str, faults: Mapping[int, SplitFault] | None = None, waits_on: list[str] | None = None
    ) -> None:
        """`faults` blames splits, by index. Without any, the headline blames all, and they wait on `waits_on`."""
        super().__init__(headline)
        self.faults = dict(faults or {})
        self.waits_on = waits_on
