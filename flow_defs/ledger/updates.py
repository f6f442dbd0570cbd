"""What a commit or a recovery changes in the ledger, as a list of small updates. The journal keeps that list.

`kind` is stored, so it never changes. Each update has one handler, in handlers.py.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer

from flow_defs.ledger.errors import ErrorBlob
from flow_defs.ledger.file_state import AfterAction, FileRecord, LoadedFile
from flow_defs.ledger.inputs import PipelineRecords
from flow_defs.ledger.records import Checkpoint, Delivery, InputKey, Receipt, RulingRecord
from flow_defs.records.stored import Stored


class _Update(Stored):
    # Built once here, and not again inside each model that holds updates.
    model_config = ConfigDict(defer_build=False)

    kind: str

    @model_serializer(mode="wrap")
    def _with_kind(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Also where defaults are left out."""
        return {"kind": self.kind, **serialize(self)}


class RestoreRecords(_Update):
    """The ledger as it was before, where the journal that would give it was gone. Only 0.1.0 wrote these."""

    kind: Literal["restore_records"] = "restore_records"
    records: PipelineRecords


class WriteOff(_Update):
    """Targets have lost these loads, so their input awaits a reload."""

    kind: Literal["write_off"] = "write_off"
    # For each load, the targets that do not have its rows.
    lost: dict[int, list[str]]


class StartAfresh(_Update):
    """This load took the place of every row, so nothing that was loaded before counts any more."""

    kind: Literal["start_afresh"] = "start_afresh"


class DropPendingReloads(_Update):
    """This load read all of its source."""

    kind: Literal["drop_pending_reloads"] = "drop_pending_reloads"


class FinishReloads(_Update):
    kind: Literal["finish_reloads"] = "finish_reloads"
    inputs: list[InputKey]
    targets: list[str]


class RecordLoad(_Update):
    """Every commit has this one."""

    kind: Literal["record_load"] = "record_load"
    # Those that it wrote.
    targets: list[str]
    # Where it read from, if it read the source.
    origin: str | None = None


class MoveCheckpoint(_Update):
    kind: Literal["move_checkpoint"] = "move_checkpoint"
    before: Checkpoint | None = None
    after: Checkpoint


class MoveDeliveries(_Update):
    """Their files have other paths now. The ledger may know that already."""

    kind: Literal["move_deliveries"] = "move_deliveries"
    deliveries: list[Delivery]


class ReplaceDeliveries(_Update):
    """This load took the place of every earlier version of these files, and of their error records."""

    kind: Literal["replace_deliveries"] = "replace_deliveries"
    paths: list[str]


class DropDeliveries(_Update):
    """This load read their files again, and stands for them from now on."""

    kind: Literal["drop_deliveries"] = "drop_deliveries"
    deliveries: list[InputKey]


class AddDeliveries(_Update):
    kind: Literal["add_deliveries"] = "add_deliveries"
    deliveries: list[Delivery]


class MarkFilesLoaded(_Update):
    kind: Literal["mark_files_loaded"] = "mark_files_loaded"
    files: list[LoadedFile]
    after: AfterAction | None = None


class PassOverFiles(_Update):
    """No load will take these bytes: an operator has dismissed them, or a later version has their place."""

    kind: Literal["pass_over_files"] = "pass_over_files"
    files: list[FileRecord]


class CloseErrors(_Update):
    """Their input was read again, so what is still bad has been found again."""

    kind: Literal["close_errors"] = "close_errors"
    # For each source, the first load whose error records are closed.
    since: dict[str, int]


class CloseAllErrors(_Update):
    """The targets were rebuilt from all the input, so only this load's errors still mean anything."""

    kind: Literal["close_all_errors"] = "close_all_errors"


class ForgetFailedRuns(_Update):
    """What a failed run said of these sources is outdated."""

    kind: Literal["forget_failed_runs"] = "forget_failed_runs"
    sources: list[str]


class AddErrors(_Update):
    kind: Literal["add_errors"] = "add_errors"
    errors: ErrorBlob


class AddReplay(_Update):
    kind: Literal["add_replay"] = "add_replay"
    # The file of the ids that it closed.
    blob: str
    # The loads through which the targets that it skipped have its records.
    via: dict[str, int] = {}


class AddRuling(_Update):
    kind: Literal["add_ruling"] = "add_ruling"
    ruling: RulingRecord


class AddLogEntry(_Update):
    kind: Literal["add_log_entry"] = "add_log_entry"
    target: str
    entry: str


class AddReceipt(_Update):
    kind: Literal["add_receipt"] = "add_receipt"
    receipt: Receipt


class AddSharedInputs(_Update):
    """Requests that came in this load, and that a recovery must still tell apart."""

    kind: Literal["add_shared_inputs"] = "add_shared_inputs"
    numbers: list[int]
    targets: list[str]


class RetryWaitingFiles(_Update):
    """These targets have changed, which may fix the failed files that wait on them."""

    kind: Literal["retry_waiting_files"] = "retry_waiting_files"
    targets: list[str]


Update = Annotated[
    RestoreRecords
    | WriteOff
    | StartAfresh
    | DropPendingReloads
    | FinishReloads
    | RecordLoad
    | MoveCheckpoint
    | MoveDeliveries
    | ReplaceDeliveries
    | DropDeliveries
    | AddDeliveries
    | MarkFilesLoaded
    | PassOverFiles
    | CloseErrors
    | CloseAllErrors
    | ForgetFailedRuns
    | AddErrors
    | AddReplay
    | AddRuling
    | AddLogEntry
    | AddReceipt
    | AddSharedInputs
    | RetryWaitingFiles,
    Field(discriminator="kind"),
]

U = TypeVar("U", bound=_Update)


def find_update(updates: Iterable[Update], update_type: type[U]) -> U | None:
    return next((update for update in updates if isinstance(update, update_type)), None)
