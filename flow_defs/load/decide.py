"""Step 3: check the staged load, work out each table's change, and record the decision.

Until `record_decision` a load can still be discarded; after it, it only goes forward.
"""

from collections.abc import Sequence
from dataclasses import replace

from flow_defs.checks.bad_records import BadRecords
from flow_defs.checks.check import StagedLoad
from flow_defs.checks.late_rejects import find_late_rejects
from flow_defs.checks.sequence import check_load
from flow_defs.checks.verdict import Verdict
from flow_defs.ledger.errors import ErrorBlob
from flow_defs.ledger.records import LoadState, RowCount
from flow_defs.ledger.updates import (
    AddErrors,
    AddReceipt,
    ForgetFailedRuns,
    RecordLoad,
    RetryWaitingFiles,
    StartAfresh,
    Update,
)
from flow_defs.load.plan import Plan, check_deadline
from flow_defs.load.shares import Shares
from flow_defs.load.silences import Silences
from flow_defs.load.summary import split_outcomes, summarise, superseded_notes
from flow_defs.problems import FlowError
from flow_defs.records.result import Result
from flow_defs.recovery.consistency import check_consistency
from flow_defs.rejects.store import store_errors
from flow_defs.sources.opening import feed_of, source_of
from flow_defs.sources.positions import Positions
from flow_defs.sources.run import Run
from flow_defs.storage.sql import Sql
from flow_defs.targets.change import Change
from flow_defs.targets.table import RefusedRowError
from flow_defs.transaction.decision import FORMAT, Decision
from flow_defs.transaction.journal import open_decision, record_decision
from flow_defs.transaction.locks import lock_targets
from flow_defs.transaction.progress import Progress
from flow_defs.transform.reports import Staged, TaskReport
from flow_defs.writes.load_writes import LoadWrites, targets_to_lock
from flow_defs.writes.table_write import TableWrite


def decide(run: Run, plan: Plan, progress: Progress) -> Decision | Result:
    """A decision that has been recorded, or the result of a load that failed on its data and has been closed."""
    services = run.services
    # An earlier attempt may have lost only the answer to its last write.
    if decision := open_decision(services.ledger, plan.load):
        return decision
    reports = services.ledger.staging.task_reports(plan.load)
    lock_targets(services, plan.load, targets_to_lock(run, plan.selection), progress)
    if len(reports) < len(plan.tasks):
        raise FlowError(
            f"Only {len(reports)} of {len(plan.tasks)} units of work were staged, so nothing was committed."
        )
    staged = Staged([TaskReport.model_validate_json(reports[task]) for task in range(len(plan.tasks))], run.fields)
    if staged.failed_task is None:
        check_deadline(run, plan.started_at)
    # This also rolls back what an earlier attempt prepared.
    services.warehouse.close()
    check_consistency(run)
    try:
        with services.sql() as sql:
            return _Decider(run, plan, staged, sql).decide()
    except RefusedRowError:
        if not plan.screened_targets:
            raise
    services.warehouse.close()
    with services.sql() as sql:
        return _Decider(run, plan, staged, sql, needs_trial=True).decide()


class _Decider:
    def __init__(self, run: Run, plan: Plan, staged: Staged, sql: Sql, *, needs_trial: bool = False) -> None:
        self._run = run
        self._services = run.services
        self._ledger = run.services.ledger
        self._plan = plan
        self._staged = staged
        self._sql = sql
        self._feed = feed_of(run, plan.selection)
        self._writes = LoadWrites(run, plan.selection, staged, sql, plan.load)
        is_inline = run.runtime.errors.mode == "inline"
        late_rejects = find_late_rejects(self._writes, plan.screened_targets, inline=is_inline, needs_trial=needs_trial)
        self._bad = BadRecords(run, sql, plan.selection, staged, late_rejects)
        self._silences = {
            write.name: Silences(write, table_adds_values=plan.refusals[write.name].adds_values)
            for write in self._writes.outputs
            if write.name in plan.screened_targets
        }
        self._outcomes = split_outcomes(plan, staged, self._bad)
        self._result = summarise(run, plan, staged, self._bad)
        self._feed.report(run, plan.selection, self._outcomes, self._result)
        self._shares = Shares(self._writes.outputs) if run.shared_with else None

    def decide(self) -> Decision | Result:
        load = StagedLoad(self._run, self._plan.selection, self._staged, self._writes, self._bad, self._result)
        verdict = check_load(load)
        return self._discard(verdict) if verdict.has_failed else self._record()

    def _discard(self, verdict: Verdict) -> Result:
        plan, ledger, result = self._plan, self._ledger, self._result
        result.status, result.fault, result.error = "failed", "data", verdict.message()
        # The requests at fault are then loaded alone.
        result.blamed = sorted(verdict.faults) if self._shares else []
        # A replay that fails leaves its records open as they were.
        errors = self._store_errors() if plan.kind.reads_source and not self._shares else None
        with ledger.fenced(plan.load):
            self._feed.record_failure(plan.selection, verdict.faults, result)
            if plan.kind.reads_source:
                ledger.errors.forget_failed_runs(plan.pipeline, self._sources)
            if errors:
                ledger.errors.add(plan.load, errors, committed=False)
            ledger.staging.forget_chunks(plan.pipeline)
            ledger.loads.close(plan.load, LoadState.DISCARDED)
        return result

    def _record(self) -> Decision:
        run, plan, result = self._run, self._plan, self._result
        errors = self._store_errors()
        log_entries = self._writes.save_logs(opens_errors=errors is not None and errors.listed)
        writes = self._writes.in_commit_order()
        result.notes += superseded_notes(writes)
        result.outputs = {write.name: dict(write.counts) for write in writes}
        conflicting = {index for write in writes for index in write.conflicting_splits}
        result.conflicting_keys = [plan.splits[index].label for index in sorted(conflicting)]
        if self._shares:
            result.shares = self._shares.results(result, plan.splits, self._staged, self._bad)
        self._keep_skipped_lines()
        updates = [*self._updates(errors), *log_entries]

        self._ledger.loads.require_lease(plan.load)
        changes = self._changes(writes)
        updates.append(RetryWaitingFiles(targets=[change.target for change in changes if not change.is_empty]))
        decision = Decision(
            format=FORMAT,
            pipeline=plan.pipeline,
            number=plan.number,
            previous=None if run.wipes else self._ledger.pipelines.get(plan.pipeline).last_committed,
            changes=changes,
            updates=updates,
            row_counts=[self._row_count(write, change) for write, change in zip(writes, changes, strict=True)],
            result=result,
            write_retries=run.runtime.errors.write_retries,
        )
        for write in writes:
            write.table.prepare(changes, decision.marker)
        record_decision(self._services, decision)
        return decision

    def _changes(self, writes: Sequence[TableWrite]) -> list[Change]:
        """Makes or alters each table first."""
        states = [write.table.ensure(write.definition, emptied=write.is_emptied) for write in writes]
        return [self._change(write, state.id) for write, state in zip(writes, states, strict=True)]

    def _change(self, write: TableWrite, table_id: str) -> Change:
        silences = self._silences.get(write.name)
        if silences is None:
            return write.to_change(self._plan.load, table_id)
        silences.mark_rows()
        return silences.described_in(write.to_change(self._plan.load, table_id))

    def _row_count(self, write: TableWrite, change: Change) -> RowCount:
        """The ledger's count goes on from load to load. It starts from the table's when it has none."""
        known = self._ledger.marks.row_count(write.name)
        if change.wipe:
            rows = sum(blob.rows for blob in change.rows)
        elif known and known.table_id == change.table_id:
            rows = known.row_count + write.growth
        else:
            rows = (write.table.row_count() if write.exists else 0) + write.growth
        return RowCount(target=write.name, table_id=change.table_id, row_count=rows)

    @property
    def _sources(self) -> list[str]:
        return list(dict.fromkeys(split.source for split in self._plan.splits))

    def _updates(self, errors: ErrorBlob | None) -> list[Update]:
        run, plan = self._run, self._plan
        updates = [*plan.selection.updates, *self._feed.commit_updates(run, plan.selection, self._outcomes)]
        written = RecordLoad(targets=[write.name for write in self._writes.outputs])
        updates.append(written)
        if plan.kind.reads_source:
            written.origin = source_of(self._services, run.pipeline).origin()
            updates.append(ForgetFailedRuns(sources=self._sources))
        if run.wipes:
            updates.append(StartAfresh())
        if errors:
            updates.append(AddErrors(errors=errors))
        shares = {share.load: share for share in self._result.shares}
        for answered in updates:
            if isinstance(answered, AddReceipt):
                result = shares.get(answered.receipt.load, self._result)
                answered.receipt = replace(
                    answered.receipt, result=result.model_dump(mode="json", exclude_defaults=True)
                )
        return updates

    def _store_errors(self) -> ErrorBlob | None:
        run, plan, errors = self._run, self._plan, self._run.runtime.errors
        are_open_already = not plan.kind.reads_source
        if self._bad.new_rejects is None or ("discard" in errors.to and not are_open_already):
            return None
        ids = plan.selection.error_ids
        blob = store_errors(
            self._services,
            self._sql,
            plan.load,
            run.id,
            Positions(self._sql, self._services.staging, plan.selection).added_to(self._bad.new_rejects),
            plan.splits,
            of_files=run.pipeline.source.plugin.lists_files,
            has_members=run.pipeline.source.plugin.has_whole_splits,
            mixes_splits=self._bad.loses_splits,
            earlier_ids=self._sql.parquet(self._services.staging, [ids.path]) if ids else None,
        )
        # A destination gets no sensitive value, so it cannot be the only place that has the record.
        blob.listed = errors.are_listed or are_open_already or run.pipeline.has_sensitive_fields
        blob.destinations = sorted(
            {destination.model_dump_json(exclude_none=True) for destination in errors.destinations}
        )
        self._result.errors_file = blob.path
        return blob

    def _keep_skipped_lines(self) -> None:
        """Before the decision, so that no file can be deleted without them."""
        runtime, plan = self._run.runtime, self._plan
        is_unwanted = "discard" in runtime.errors.to and runtime.after.action != "delete"
        if is_unwanted or not plan.kind.keeps_skipped_lines or not self._run.pipeline.source.plugin.lists_files:
            return
        for number, staged in enumerate(self._staged.skipped_files, 1):
            path = f"{plan.pipeline}/skipped/{plan.number}-{number}.jsonl"
            self._services.error_store.adopt(self._services.staging, staged, path)
            self._result.skipped_lines_files.append(path)
