"""The failures that the checks and the write modes have found, together."""

from flow_defs.sources.selection import Selection
from flow_defs.sources.source import SplitFault
from flow_defs.writes.failure import DataFailure

_MOST_REASONS_SHOWN = 20


class Verdict:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._headlines: list[str] = []
        # By the split's index.
        self.faults: dict[int, SplitFault] = {}

    @property
    def has_failed(self) -> bool:
        return bool(self._headlines or self.faults or self._selection.faults)

    def add(self, failure: DataFailure) -> None:
        """A split keeps its first reason. It waits only on what its last fault does."""
        headline = str(failure)
        if headline:
            self._headlines.append(headline)
        everyone = dict.fromkeys(range(len(self._selection.splits)), SplitFault(headline, failure.waits_on))
        for index, fault in (failure.faults or everyone).items():
            self.faults[index] = SplitFault(self.faults.get(index, fault).reason, fault.waits_on)

    def message(self) -> str:
        before_reading = [f"{source}: {reason}" for source, reason in self._selection.faults.items()]
        by_split = [self.faults[index].reason for index in sorted(self.faults)]
        reasons = list(dict.fromkeys([*self._headlines, *before_reading, *by_split]))
        if len(reasons) > _MOST_REASONS_SHOWN:
            reasons[_MOST_REASONS_SHOWN:] = [f"And {len(reasons) - _MOST_REASONS_SHOWN:,} more."]
        return "\n".join(reasons)
