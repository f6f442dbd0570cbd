"""What a load of files means for each of them: in the run's result, and in the ledger."""

from collections.abc import Mapping, Sequence

from flow_defs.ledger.file_state import LoadedFile
from flow_defs.ledger.ledger import Ledger
from flow_defs.ledger.records import Delivery
from flow_defs.ledger.updates import AddDeliveries, MarkFilesLoaded, Update
from flow_defs.records.result import FileOutcome, Result
from flow_defs.sources.files.after import after_action
from flow_defs.sources.run import Run
from flow_defs.sources.selection import Selection
from flow_defs.sources.source import SplitFault, SplitOutcome


def report_files(run: Run, selection: Selection, outcomes: Sequence[SplitOutcome], result: Result) -> None:
    result.files = [
        FileOutcome(
            path=outcome.split.source,
            status="processed",
            records=outcome.records,
            rejected=outcome.rejected,
            lines_skipped=outcome.lines_skipped,
        )
        for outcome in outcomes
    ]
    result.identical_files = selection.identical | _identical_files(run, outcomes)


def _identical_files(run: Run, outcomes: Sequence[SplitOutcome]) -> dict[str, str]:
    """Files with records whose bytes were also loaded under another name."""
    digests = {outcome.split.source: outcome.digest for outcome in outcomes if outcome.digest and outcome.records}
    earlier = {} if run.wipes else run.services.ledger.deliveries.by_digest(run.pipeline.name, set(digests.values()))
    first_names = {digest: deliveries[0].path for digest, deliveries in earlier.items()}
    twins = {path: first_names.setdefault(digest, path) for path, digest in digests.items()}
    return {path: twin for path, twin in twins.items() if twin != path}


def updates_for_loaded_files(run: Run, selection: Selection, outcomes: Sequence[SplitOutcome]) -> list[Update]:
    is_traced, replaced = "source_file" in run.runtime.metadata.columns, set(selection.replaced)
    files, deliveries = [], []
    for outcome in outcomes:
        split, digest = outcome.split, outcome.digest
        assert digest is not None and split.modified is not None and split.version is not None
        # The file list knows the name of an archived file, which by now may be another file's.
        if split.archived is None:
            files.append(LoadedFile(split.source, split.size, split.modified, split.version, digest))
        # A reloaded file is the delivery that it was.
        if selection.kind == "new":
            deliveries.append(
                Delivery(
                    load=split.load,
                    place=split.order,
                    path=split.source,
                    digest=digest,
                    size=split.size,
                    modified=split.modified,
                    traced=is_traced,
                    replaced=split.source in replaced,
                )
            )
    after = after_action(run.pipeline, run.runtime)
    return [AddDeliveries(deliveries=deliveries), MarkFilesLoaded(files=files, after=after)]


def fail_files(
    ledger: Ledger, pipeline: str, selection: Selection, faults: Mapping[int, SplitFault], result: Result
) -> None:
    """The files that are not at fault are pending again."""
    failed: dict[str, SplitFault] = {}
    for index, (split, outcome) in enumerate(zip(selection.splits, result.files, strict=True)):
        fault = faults.get(index)
        outcome.status, outcome.error = ("failed", fault.reason) if fault else ("pending", None)
        if fault and split.archived is None:
            failed[split.source] = fault
    for path, reason in selection.faults.items():
        failed[path] = SplitFault(f"{path}: {reason}")
        result.files.append(FileOutcome(path=path, status="failed", error=failed[path].reason))
    ledger.files.change(
        pipeline, failed, lambda file: file.failed(failed[file.path].reason, failed[file.path].waits_on)
    )
