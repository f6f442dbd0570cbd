"""A staged load in numbers."""

from collections.abc import Iterator, Sequence

from flow_defs.checks.bad_records import BadRecords
from flow_defs.load.plan import Plan
from flow_defs.problems import plural
from flow_defs.records.result import Result
from flow_defs.sources.opening import source_of
from flow_defs.sources.run import Run
from flow_defs.sources.source import SplitOutcome
from flow_defs.transform.reports import Staged
from flow_defs.writes.table_write import TableWrite


def summarise(run: Run, plan: Plan, staged: Staged, bad: BadRecords) -> Result:
    counts = staged.counts
    return Result(
        run_id=run.id,
        status="succeeded",
        load=plan.number,
        action=plan.selection.kind if plan.selection.kind != "new" else "reset" if run.resets else None,
        records_combined=counts["records_combined"],
        rows_of_combined=counts["rows_of_combined"],
        records_read=counts["read"],
        records_filtered=counts["filtered"],
        records_rejected=bad.rejected,
        records_flagged=bad.flagged,
        records_added=counts["added"],
        records_passed=counts["passed"] - bad.orphaned,
        lines_skipped=sum(staged.lines_skipped.values()),
        reasons=bad.reasons(),
        notes=list(plan.selection.notes),
        chunks=len(staged.chunks),
        chunks_reused=sum(chunk.reused for chunk in staged.chunks),
        tombstones=counts["tombstones"] + counts["skipped_tombstones"],
        lag=plan.selection.lag,
        days=_days(run, plan),
        extra_columns={plan.splits[index].label: names for index, names in staged.extra_columns.items()},
    )


def _days(run: Run, plan: Plan) -> list[str]:
    if run.pipeline.partitions is None:
        return []
    day_of = source_of(run.services, run.pipeline).day_of
    return sorted({day for split in plan.splits if (day := day_of(split.source))})


def split_outcomes(plan: Plan, staged: Staged, bad: BadRecords) -> list[SplitOutcome]:
    rejected = bad.rejected_by_split()
    return [
        SplitOutcome(
            split,
            records=staged.read[index],
            rejected=rejected.get(index, 0),
            lines_skipped=staged.lines_skipped.get(index, 0),
            digest=staged.digests.get(index),
        )
        for index, split in enumerate(plan.splits)
    ]


def superseded_notes(writes: Sequence[TableWrite]) -> Iterator[str]:
    for write in writes:
        if count := write.counts["superseded"]:
            or_repeated = ", or loaded before" if write.run.pipeline.source.envelope else ""
            yield f"{plural(count, 'record')} for {write.name} superseded by later ones{or_repeated}."
