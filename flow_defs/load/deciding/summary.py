"""A staged load in numbers."""

from flow_defs.load.deciding.bad_records import BadRecords
from flow_defs.load.plan import Plan
from flow_defs.load.reports import Staged
from flow_defs.load.result import FileOutcome, Result
from flow_defs.sources.source import Run


def summarise(run: Run, plan: Plan, staged: Staged, bad: BadRecords) -> Result:
    counts, splits = staged.counts, plan.splits
    result = Result(
        run_id=run.id,
        status="succeeded",
        load=plan.number,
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
        extra_columns={splits[split].label: names for split, names in staged.extra_columns.items()},
    )
    if run.is_replay:
        return result
    if run.pipeline.source.kind == "topics":
        result.offsets = [{"topic": p.source, "partition": p.partition, "start": p.start, "end": p.end} for p in splits]
    if run.pipeline.source.kind == "files":
        rejected = bad.rejected_by_split()
        result.files = [
            FileOutcome(
                path=split.source,
                status="processed",
                records=staged.read[index],
                rejected=rejected.get(index, 0),
                lines_skipped=staged.lines_skipped.get(index, 0),
            )
            for index, split in enumerate(splits)
        ]
        result.identical_files = _identical_files(run, plan, staged)
    return result


def _identical_files(run: Run, plan: Plan, staged: Staged) -> dict[str, str]:
    """Files with records whose bytes were also loaded under another name."""
    digests = {
        plan.splits[index].source: digest for index, digest in sorted(staged.digests.items()) if staged.read[index]
    }
    earlier = {} if run.wipes else run.services.ledger.files.deliveries_of_content(plan.pipeline, set(digests.values()))
    first_names = {digest: rows[0].path for digest, rows in earlier.items()}
    twins = {path: first_names.setdefault(digest, path) for path, digest in digests.items()}
    return plan.selection.identical | {path: twin for path, twin in twins.items() if twin != path}
