"""Reads a decision of format 2, which has one object of `effects` in place of the list of updates."""

from collections.abc import Iterator
from typing import Any

from flow_defs.ledger.file_state import LoadedFile
from flow_defs.ledger.inputs import PipelineRecords
from flow_defs.ledger.records import Delivery, InputKey, Receipt
from flow_defs.ledger.updates import (
    AddDeliveries,
    AddErrors,
    AddLogEntry,
    AddReceipt,
    AddReplay,
    CloseAllErrors,
    CloseErrors,
    DropDeliveries,
    DropPendingReloads,
    FinishReloads,
    ForgetFailedRuns,
    MarkFilesLoaded,
    MoveCheckpoint,
    RecordLoad,
    ReplaceDeliveries,
    RestoreRecords,
    RetryWaitingFiles,
    StartAfresh,
    Update,
    WriteOff,
)

Json = dict[str, Any]

_RECORDS_BY_TABLE = {
    "flow_loads": "loads",
    "flow_deliveries": "deliveries",
    "flow_errors": "errors",
    "flow_replays": "replays",
    "flow_requests": "receipts",
}
_RENAMED_COLUMNS = {
    "position": "checkpoint",
    "position_before": "checkpoint_before",
    "only_in": "held_by",
    "copy": "archived_copy",
}


def from_format_2(decision: Json) -> Json:
    """Any key of the effects may be missing, if it had its default value."""
    effects, number = decision["effects"], decision["number"]
    updates = [*_of_recovery(effects), *_of_load(effects), *_of_files(effects, number), *_of_errors(effects)]
    for target, entry in effects.get("history", {}).items():
        updates.append(AddLogEntry(target=target, entry=entry))
    if receipt := effects.get("receipt"):
        updates.append(AddReceipt(receipt=Receipt(load=number, **receipt)))
    return decision | {"format": 3, "updates": updates}


def _of_recovery(effects: Json) -> Iterator[Update]:
    if earlier_rows := effects.get("earlier_rows"):
        records = {_RECORDS_BY_TABLE[table]: list(map(_renamed, rows)) for table, rows in earlier_rows.items()}
        yield RestoreRecords(records=PipelineRecords.model_validate(records))
    if lost := effects.get("lost"):
        yield WriteOff(lost=lost)


def _renamed(row: Json) -> Json:
    return {_RENAMED_COLUMNS.get(column, column): value for column, value in row.items()}


def _of_load(effects: Json) -> Iterator[Update]:
    targets = effects.get("targets", [])
    yield RecordLoad(targets=targets, origin=effects.get("origin"))
    yield RetryWaitingFiles(targets=effects.get("changed_targets", []))
    if effects.get("replaced_all"):
        yield StartAfresh()
    if effects.get("settles_all"):
        yield DropPendingReloads()
    if reloaded := effects.get("redone"):
        files = [InputKey(file["part"].get("load", 0), file["part"]["source"]) for file in effects.get("files", [])]
        yield FinishReloads(inputs=files or list(map(InputKey, reloaded)), targets=targets)
    elif effects.get("position") is not None:
        yield MoveCheckpoint(before=effects.get("position_before"), after=effects["position"])


def _of_files(effects: Json, number: int) -> Iterator[Update]:
    files = [{"size": 0, "order": 0, **file["part"], "digest": file["digest"]} for file in effects.get("files", [])]
    in_source = [
        LoadedFile(file["source"], file["size"], file["modified"], file["version"], file["digest"])
        for file in files
        if not file.get("archived")
    ]
    yield MarkFilesLoaded(files=in_source, after=effects.get("after"))
    if effects.get("redone"):
        return
    replaced = set(effects.get("replaced", []))
    yield ReplaceDeliveries(paths=sorted(replaced))
    yield DropDeliveries(deliveries=[InputKey(load, path) for path, load in effects.get("reread", {}).items()])
    deliveries = [
        Delivery(
            load=number,
            path=file["source"],
            digest=file["digest"],
            size=file["size"],
            traced=effects.get("traced", False),
            place=file["order"],
            modified=file["modified"],
            replaced=file["source"] in replaced,
        )
        for file in files
    ]
    yield AddDeliveries(deliveries=deliveries)


def _of_errors(effects: Json) -> Iterator[Update]:
    yield CloseErrors(since=effects.get("reread", {}))
    yield ForgetFailedRuns(sources=effects.get("sources", []))
    if effects.get("outdates_errors"):
        yield CloseAllErrors()
    if errors := effects.get("errors"):
        yield AddErrors(errors=errors)
    if replayed := effects.get("replayed"):
        yield AddReplay(blob=replayed, via=effects.get("replayed_via", {}))
