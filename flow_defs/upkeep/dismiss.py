"""Giving up failed files and error records. That is journalled like a load, so that a rebuilt ledger knows it too."""

from collections.abc import Sequence
from posixpath import dirname

from flow_defs.ledger.handlers import apply_updates
from flow_defs.ledger.records import LoadId, LoadState, RulingRecord
from flow_defs.ledger.updates import AddRuling, ForgetFailedRuns, PassOverFiles, RecordLoad, Update
from flow_defs.problems import FlowError, UsageError, suggest
from flow_defs.records.result import Result
from flow_defs.rejects.store import open_errors
from flow_defs.services import Services
from flow_defs.spec.pipeline import Pipeline
from flow_defs.storage.blobs import write_query
from flow_defs.transaction.decision import FORMAT, Decision
from flow_defs.transaction.inconsistency import inconsistency
from flow_defs.transaction.journal import write_journal
from flow_defs.transaction.locks import exclusive
from flow_defs.transaction.progress import Progress


def dismiss_files(services: Services, pipeline: Pipeline, paths: Sequence[str], progress: Progress) -> list[str]:
    """No run takes them, and they hold back no other, until they are sent again or a reset names them.

    Gives their paths, and those of the other failed parts of their deliveries.
    """
    with exclusive(services, pipeline.name, [], progress) as holder:
        failed = {file.path: file for file in services.ledger.files.with_status(pipeline.name, "failed", "unmatched")}
        known = services.ledger.files.named(pipeline.name, paths)
        for path in paths:
            if path in known and known[path].status not in ("failed", "unmatched", "dismissed"):
                raise UsageError(f"{path} is {known[path].status}. Only a failed file can be dismissed.")
            if path not in known:
                hint = suggest(path, failed) if failed else "No file has failed."
                raise UsageError(f"{pipeline.name} has no file '{path}'; paths are relative to the system. {hint}")
        parts = [path for path in paths if known[path].status == "failed" and pipeline.source.delivery_unit == "folder"]
        folders = set(map(dirname, parts))
        dismissed = list(dict.fromkeys([*paths, *(path for path in failed if dirname(path) in folders)]))
        files = [failed[path].dismissed() for path in dismissed if path in failed]
        _record(services, pipeline, holder, [PassOverFiles(files=files), ForgetFailedRuns(sources=dismissed)])
    return dismissed


def dismiss_errors(services: Services, pipeline: Pipeline, condition: str, progress: Progress) -> int:
    """Closes the open error records that meet an SQL condition, also for when they are read again. Gives how many."""
    with exclusive(services, pipeline.name, [], progress) as holder, services.sql() as sql:
        view = open_errors(services, sql, pipeline.name)
        if view is None or not sql.exists(f"{view} WHERE {condition}"):
            return 0
        prefix = f"{pipeline.name}/{holder.number}-dismissed-"
        blob = write_query(sql, services.error_store, prefix, f"SELECT id FROM {view} WHERE {condition}")
        ruling = RulingRecord(load=holder.number, kind="dismissed", blob=blob.path)
        _record(services, pipeline, holder, [AddRuling(ruling=ruling)])
    return blob.rows


def _record(services: Services, pipeline: Pipeline, holder: LoadId, updates: list[Update]) -> None:
    ledger = services.ledger
    for target in pipeline.target_names:
        if reason := inconsistency(services, pipeline.name, target):
            raise FlowError(f"{reason} Nothing was dismissed. First: flow recover {pipeline.name}")
    decision = Decision(
        format=FORMAT,
        pipeline=pipeline.name,
        number=holder.number,
        previous=ledger.pipelines.get(pipeline.name).last_committed,
        changes=[],
        updates=[*updates, RecordLoad(targets=[])],
        result=Result(run_id=f"dismissal-{holder.number}", status="succeeded"),
        write_retries=0,
    )
    write_journal(services.metadata_store, decision)
    with ledger.fenced(holder):
        apply_updates(ledger, holder, decision.updates)
        ledger.loads.close(holder, LoadState.COMMITTED)
