"""What each update does to the ledger."""

from collections.abc import Callable, Iterable
from typing import Any

from flow_defs.ledger.file_state import LOADED_STATES, FileRecord, FileState, LoadedFile
from flow_defs.ledger.ledger import Ledger
from flow_defs.ledger.records import LoadId, ReplayRecord, WriteLogRecord
from flow_defs.ledger.updates import (
    AddDeliveries,
    AddErrors,
    AddLogEntry,
    AddReceipt,
    AddReplay,
    AddRuling,
    AddSharedInputs,
    CloseAllErrors,
    CloseErrors,
    DropDeliveries,
    DropPendingReloads,
    FinishReloads,
    ForgetFailedRuns,
    MarkFilesLoaded,
    MoveCheckpoint,
    MoveDeliveries,
    PassOverFiles,
    RecordLoad,
    ReplaceDeliveries,
    RestoreRecords,
    RetryWaitingFiles,
    StartAfresh,
    Update,
    WriteOff,
)
from flow_defs.ledger.write_off import write_off


def apply_updates(ledger: Ledger, load: LoadId, updates: Iterable[Update]) -> None:
    """In one transaction, and in the order of _HANDLERS whatever their own: what removes comes before what adds."""
    order = list(_HANDLERS)
    with ledger.transaction():
        for update in sorted(updates, key=lambda update: order.index(type(update))):
            _HANDLERS[type(update)](ledger, load, update)


def _restore_records(ledger: Ledger, load: LoadId, update: RestoreRecords) -> None:
    ledger.inputs.restore(load, update.records)


def _write_off(ledger: Ledger, load: LoadId, update: WriteOff) -> None:
    write_off(ledger, load.pipeline, update.lost)


def _start_afresh(ledger: Ledger, load: LoadId, update: StartAfresh) -> None:
    pipeline = load.pipeline
    ledger.loads.start_afresh(load)
    ledger.inputs.give_up(pipeline, ledger.loads.awaiting_reload(pipeline))
    ledger.deliveries.drop_all(pipeline)
    ledger.errors.close_all(pipeline)
    # A file that this load did not take has lost its rows, so it waits to be loaded again.
    done = ledger.files.in_states(pipeline, (*LOADED_STATES, FileState.SKIPPED))
    ledger.files.save(pipeline, [file.unloaded() for file in done])


def _drop_pending_reloads(ledger: Ledger, load: LoadId, update: DropPendingReloads) -> None:
    ledger.inputs.give_up(load.pipeline, ledger.loads.awaiting_reload(load.pipeline))
    ledger.deliveries.drop_awaiting_reload(load.pipeline)


def _finish_reloads(ledger: Ledger, load: LoadId, update: FinishReloads) -> None:
    ledger.inputs.mark_reloaded(load, update.inputs, update.targets)


def _record_load(ledger: Ledger, load: LoadId, update: RecordLoad) -> None:
    ledger.loads.set_written(load, update.targets)
    ledger.pipelines.set_last_committed(load)
    if update.origin is not None:
        ledger.pipelines.set_origin(load.pipeline, update.origin)


def _move_checkpoint(ledger: Ledger, load: LoadId, update: MoveCheckpoint) -> None:
    ledger.loads.set_checkpoints(load, update.before, update.after)
    ledger.pipelines.set_checkpoint(load.pipeline, update.after)


def _move_deliveries(ledger: Ledger, load: LoadId, update: MoveDeliveries) -> None:
    ledger.deliveries.move(load.pipeline, update.deliveries)
    # A ledger that is being rebuilt lacks the new paths. Without a version, the next sync compares their bytes.
    moved = {d.path: LoadedFile(d.path, d.size, d.modified or 0, "", d.digest) for d in update.deliveries}
    unknown = moved.keys() - ledger.files.named(load.pipeline, moved).keys()
    ledger.files.overwrite([FileRecord.loaded(load.pipeline, moved[path], None) for path in unknown])


def _replace_deliveries(ledger: Ledger, load: LoadId, update: ReplaceDeliveries) -> None:
    ledger.deliveries.drop_every_version(load.pipeline, update.paths)
    ledger.errors.close(load.pipeline, dict.fromkeys(update.paths, 0))


def _drop_deliveries(ledger: Ledger, load: LoadId, update: DropDeliveries) -> None:
    ledger.deliveries.drop(load.pipeline, update.deliveries)


def _add_deliveries(ledger: Ledger, load: LoadId, update: AddDeliveries) -> None:
    ledger.deliveries.add(load.pipeline, update.deliveries)


def _mark_files_loaded(ledger: Ledger, load: LoadId, update: MarkFilesLoaded) -> None:
    records = [FileRecord.loaded(load.pipeline, file, update.after) for file in update.files]
    ledger.files.overwrite(records)


def _pass_over_files(ledger: Ledger, load: LoadId, update: PassOverFiles) -> None:
    ledger.files.overwrite(update.files)


def _close_errors(ledger: Ledger, load: LoadId, update: CloseErrors) -> None:
    ledger.errors.close(load.pipeline, update.since)


def _close_all_errors(ledger: Ledger, load: LoadId, update: CloseAllErrors) -> None:
    ledger.errors.close_all(load.pipeline)


def _forget_failed_runs(ledger: Ledger, load: LoadId, update: ForgetFailedRuns) -> None:
    ledger.errors.forget_failed_runs(load.pipeline, update.sources)


def _add_errors(ledger: Ledger, load: LoadId, update: AddErrors) -> None:
    if update.errors.listed:
        ledger.errors.add(load, update.errors, committed=True)
    ledger.outbox.add(load, update.errors)


def _add_replay(ledger: Ledger, load: LoadId, update: AddReplay) -> None:
    ledger.errors.add_replay(load.pipeline, ReplayRecord(load=load.number, blob=update.blob, via=update.via))


def _add_ruling(ledger: Ledger, load: LoadId, update: AddRuling) -> None:
    ledger.errors.add_ruling(load.pipeline, update.ruling)


def _add_log_entry(ledger: Ledger, load: LoadId, update: AddLogEntry) -> None:
    ledger.write_log.add(
        WriteLogRecord(target=update.target, pipeline=load.pipeline, load=load.number, entry=update.entry)
    )


def _add_receipt(ledger: Ledger, load: LoadId, update: AddReceipt) -> None:
    ledger.receipts.save(load.pipeline, update.receipt)


def _add_shared_inputs(ledger: Ledger, load: LoadId, update: AddSharedInputs) -> None:
    ledger.loads.add_sharing(load, update.numbers, update.targets)


def _retry_waiting_files(ledger: Ledger, load: LoadId, update: RetryWaitingFiles) -> None:
    ledger.files.retry_those_waiting_on(update.targets)


_HANDLERS: dict[type, Callable[[Ledger, LoadId, Any], None]] = {
    RestoreRecords: _restore_records,
    MoveDeliveries: _move_deliveries,
    WriteOff: _write_off,
    StartAfresh: _start_afresh,
    DropPendingReloads: _drop_pending_reloads,
    FinishReloads: _finish_reloads,
    RecordLoad: _record_load,
    MoveCheckpoint: _move_checkpoint,
    ReplaceDeliveries: _replace_deliveries,
    DropDeliveries: _drop_deliveries,
    AddDeliveries: _add_deliveries,
    MarkFilesLoaded: _mark_files_loaded,
    PassOverFiles: _pass_over_files,
    CloseErrors: _close_errors,
    CloseAllErrors: _close_all_errors,
    ForgetFailedRuns: _forget_failed_runs,
    AddErrors: _add_errors,
    AddReplay: _add_replay,
    AddRuling: _add_ruling,
    AddLogEntry: _add_log_entry,
    AddReceipt: _add_receipt,
    AddSharedInputs: _add_shared_inputs,
    RetryWaitingFiles: _retry_waiting_files,
}
