"""What every check is, and what it gets to see."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from flow_defs.checks.bad_records import BadRecords
from flow_defs.records.load_kind import LOAD_KINDS, LoadKind
from flow_defs.records.result import Result
from flow_defs.sources.run import Run
from flow_defs.sources.selection import Selection
from flow_defs.sources.source import SplitFault
from flow_defs.transform.reports import Staged
from flow_defs.writes.failure import DataFailure
from flow_defs.writes.load_writes import LoadWrites


@dataclass(frozen=True)
class StagedLoad:
    """A load between its staging and its decision. Its targets are locked."""

    run: Run
    selection: Selection
    staged: Staged
    writes: LoadWrites
    bad: BadRecords
    # The counts so far.
    result: Result

    @property
    def kind(self) -> LoadKind:
        return LOAD_KINDS[self.selection.kind]

    def blame(self, reasons: Mapping[int, str]) -> DataFailure:
        """A failure of these splits, each reason under its split's name."""
        splits = self.selection.splits
        return DataFailure("", {index: SplitFault(f"{splits[index].label}: {why}") for index, why in reasons.items()})


class Check(ABC):
    @abstractmethod
    def failure(self, load: StagedLoad) -> DataFailure | None:
        """None lets the load pass."""


class FirstOf(Check):
    """For checks that blame the same records, of which one headline is enough."""

    def __init__(self, *checks: Check) -> None:
        self._checks = checks

    def failure(self, load: StagedLoad) -> DataFailure | None:
        return next(filter(None, (check.failure(load) for check in self._checks)), None)
