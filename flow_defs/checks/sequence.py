"""The checks in their order, with the write modes between them."""

from flow_defs.checks.balance import RecordsAddUp
from flow_defs.checks.check import Check, FirstOf, StagedLoad
from flow_defs.checks.dependents import DependentsStayWhole
from flow_defs.checks.empty_overwrite import OverwriteHasRecords
from flow_defs.checks.past_references import PastReferencesStayPast, RestoredRowsLetGoAgain
from flow_defs.checks.readable_splits import ReadableSplits
from flow_defs.checks.reload_rejects import ReloadPassesAgain
from flow_defs.checks.source_faults import SourceAgrees
from flow_defs.checks.steps import StepsRanThrough
from flow_defs.checks.thresholds import BadRecordLimits
from flow_defs.checks.totals import TotalsStayWhole
from flow_defs.checks.unknown_keys import RejectedKeysAreKnown
from flow_defs.checks.verdict import Verdict

# They see the staged rows. All of them run, so that one run blames every split that is at fault.
BEFORE_WRITE_MODES: tuple[Check, ...] = (
    ReadableSplits(),
    SourceAgrees(),
    FirstOf(ReloadPassesAgain(), BadRecordLimits(), OverwriteHasRecords(), RejectedKeysAreKnown()),
    StepsRanThrough(),
    TotalsStayWhole(),
)
# They see each table's change. Each runs only while nothing has failed.
AFTER_WRITE_MODES: tuple[Check, ...] = (
    DependentsStayWhole(),
    RestoredRowsLetGoAgain(),
    PastReferencesStayPast(),
    RecordsAddUp(),
)


def check_load(load: StagedLoad) -> Verdict:
    """If it has not failed, `load.writes` holds each table's change afterwards."""
    verdict = Verdict(load.selection)
    for check in BEFORE_WRITE_MODES:
        if failure := check.failure(load):
            verdict.add(failure)
    # After a failed step some rows are not staged, so what the modes found would mislead.
    if load.staged.failed_task is None:
        if verdict.faults or load.selection.faults:
            load.writes.distrust_splits()
        for failure in load.writes.apply_modes():
            verdict.add(failure)
    for check in AFTER_WRITE_MODES:
        if not verdict.has_failed and (failure := check.failure(load)):
            verdict.add(failure)
    return verdict
