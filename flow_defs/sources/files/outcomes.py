"""What a load of files means for each of them: in the run's result, and in the ledger."""

from collections.abc import Mapping, Sequence

from flow_defs.ledger.file_state import FileRecord, LoadedFile
from flow_defs.ledger.ledger import Ledger
from flow_defs.ledger.records import Delivery
from flow_defs.ledger.updates import AddDeliveries, MarkFilesLoaded, Update
from flow_defs.records.result import FileOutcome, Result
from flow_defs.sources.files.after import after_action
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.companions import CHECKSUM_VERSION
from flow_defs.sources.files.filters import folder_of, takes_folders
from flow_defs.sources.files.order import sort_key_in
from flow_defs.sources.run import Run
from flow_defs.sources.selection import Selection
from flow_defs.sources.source import SplitFault, SplitOutcome
from flow_defs.spec.pipeline import Pipeline


def report_files(
    run: Run, collection: FileCollection, selection: Selection, outcomes: Sequence[SplitOutcome], result: Result
) -> None:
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
    result.identical_files = selection.identical | _identical_files(run, collection, outcomes)


def _identical_files(run: Run, collection: FileCollection, outcomes: Sequence[SplitOutcome]) -> dict[str, str]:
    """Files with records whose bytes were also loaded under another name, with the same path fields."""
    with_records = [outcome for outcome in outcomes if outcome.digest and outcome.records]
    digests = {outcome.digest for outcome in with_records if outcome.digest}
    earlier = {} if run.wipes else run.services.ledger.deliveries.by_digest(run.pipeline.name, digests)
    replaced = {position for outcome in outcomes for position in outcome.split.placement.replaces}
    first_names: dict[tuple[str | None, str], str] = {}
    for delivery in (delivery for same in earlier.values() for delivery in same):
        if delivery.placement.position not in replaced and (delivery.held_by or not delivery.lacking):
            first_names.setdefault((delivery.digest, repr(collection.fields_of(delivery))), delivery.path)
    twins = {}
    for outcome in with_records:
        split = outcome.split
        twins[split.source] = first_names.setdefault((outcome.digest, repr(split.placement.fields)), split.source)
    return {path: twin for path, twin in twins.items() if twin != path}


def sent_twice(run: Run, selection: Selection, result: Result) -> dict[int, str]:
    """The new files that an append would double, unless `files.skip_identical` says what is meant."""
    if selection.kind != "new" or run.runtime.files.skip_identical is not None:
        return {}
    twins = result.identical_files if run.appends else _of_further_parts(run, selection, result.identical_files)
    loaded_before = {} if run.wipes else run.services.ledger.deliveries.by_path(run.pipeline.name, twins)
    digests_of = run.services.ledger.deliveries.by_path(run.pipeline.name, twins.values())
    faults = {}
    for index, split in enumerate(selection.splits):
        if split.source not in twins:
            continue
        own = {delivery.digest for delivery in loaded_before.get(split.source, ())}
        if not own.intersection(delivery.digest for delivery in digests_of.get(twins[split.source], ())):
            faults[index] = (
                f"It has the same bytes as {twins[split.source]}, so its rows would be appended twice. Set "
                "files.skip_identical to true if it is a copy, or to false if they are new rows."
            )
    return faults


def _of_further_parts(run: Run, selection: Selection, twins: Mapping[str, str]) -> dict[str, str]:
    """A part that completes a folder adds to a dataset in any mode. An export may come again under other names."""
    if all(run.services.settings.targets[name].key for name in run.pipeline.target_names):
        return {}
    completed = set(selection.completed)
    further = {split.source for split in selection.splits if split.placement.delivery in completed}
    return {path: twin for path, twin in twins.items() if path in further and folder_of(path) == folder_of(twin)}


def updates_for_loaded_files(run: Run, selection: Selection, outcomes: Sequence[SplitOutcome]) -> list[Update]:
    is_traced = "source_file" in run.runtime.metadata.columns
    files, deliveries = [], []
    for outcome in outcomes:
        split, digest = outcome.split, outcome.digest
        assert digest is not None and split.modified is not None and split.version is not None
        # The file list knows the name of an archived file, which by now may be another file's.
        if split.archived is None and not split.is_prefix:
            files.append(LoadedFile(split.source, split.size, split.modified, split.version, digest, split.came_at))
        # A reloaded file is the delivery that it was.
        if selection.kind == "new":
            placement = split.placement if outcome.records else split.placement.model_copy(update={"is_empty": True})
            deliveries.append(
                Delivery(
                    load=split.load,
                    place=split.order,
                    path=split.source,
                    digest=digest,
                    size=split.size,
                    records=outcome.records,
                    modified=split.modified,
                    traced=is_traced,
                    replaced=bool(split.placement.replaces),
                    stated_placement=placement.model_dump(mode="json", exclude_defaults=True),
                    sort_key=sort_key_in(split.placement.delivery),
                    former_paths=split.former_paths or None,
                )
            )
    after = after_action(run.pipeline, run.runtime)
    return [AddDeliveries(deliveries=deliveries), MarkFilesLoaded(files=files, after=after)]


def fail_files(
    ledger: Ledger, pipeline: Pipeline, selection: Selection, faults: Mapping[int, SplitFault], result: Result
) -> None:
    """The files that are not at fault are pending again, unless a reset has asked for them and they are loaded."""
    failed: dict[str, SplitFault] = {}
    if takes_folders(pipeline):
        faults = _with_their_folders(selection, faults)
    for index, (split, outcome) in enumerate(zip(selection.splits, result.files, strict=True)):
        fault = faults.get(index)
        outcome.status, outcome.error = ("failed", fault.reason) if fault else ("pending", None)
        if fault and split.archived is None:
            checked_by = [CHECKSUM_VERSION + split.checksum.version] if split.checksum else []
            failed[split.source] = SplitFault(fault.reason, [*(fault.waits_on or ()), *checked_by] or None)
    for path, reason in selection.faults.items():
        failed[path] = SplitFault(f"{path}: {reason}")
        result.files.append(FileOutcome(path=path, status="failed", error=failed[path].reason))
    fails_a_reset = any(file.is_reset for file in ledger.files.named(pipeline.name, failed).values())
    ledger.files.change(
        pipeline.name, failed, lambda file: file.failed(failed[file.path].reason, failed[file.path].waits_on)
    )
    if fails_a_reset:
        _call_off_reset(ledger, pipeline, [outcome for outcome in result.files if outcome.status == "pending"])


def _call_off_reset(ledger: Ledger, pipeline: Pipeline, others: Sequence[FileOutcome]) -> None:
    paths = [outcome.path for outcome in others]
    ledger.files.change(pipeline.name, paths, FileRecord.reset_called_off)
    files = ledger.files.named(pipeline.name, paths)
    for outcome in others:
        if outcome.path in files and files[outcome.path].status == "processed":
            outcome.status = "processed"


def _with_their_folders(selection: Selection, faults: Mapping[int, SplitFault]) -> dict[int, SplitFault]:
    """A delivery fails as a whole, so that it steps aside for the others."""
    at_fault = {selection.splits[index].source: fault.waits_on for index, fault in faults.items()}
    at_fault |= dict.fromkeys(selection.faults)
    by_folder = {folder_of(path): path for path in at_fault}
    parts = {}
    for index, split in enumerate(selection.splits):
        if path := by_folder.get(folder_of(split.source)):
            reason = f"{split.source}: It is a part of one delivery with {path}, and is tried again with that."
            parts[index] = SplitFault(reason, at_fault[path])
    return parts | dict(faults)
