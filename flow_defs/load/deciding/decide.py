"""Step 3. Up to the last line of `_record` a load can still be discarded; after it, it only goes forward."""

from functools import cached_property

from sqlalchemy import delete

from flow_defs.ledger import tables
from flow_defs.ledger.effects import Effects, ErrorBlob, LoadedFile, forget_failed_attempts, record_errors
from flow_defs.ledger.files import change_files
from flow_defs.ledger.loads import close
from flow_defs.load.agreement import check_agreement
from flow_defs.load.deciding.bad_records import BadRecords
from flow_defs.load.deciding.changes import Changes, targets_to_lock
from flow_defs.load.deciding.draft import DataFailure
from flow_defs.load.deciding.history import errors_may_be_open, note_writes
from flow_defs.load.deciding.references import find_orphans
from flow_defs.load.deciding.summary import summarise
from flow_defs.load.decision import Decision, write_journal
from flow_defs.load.plan import Plan, check_deadline
from flow_defs.load.progress import Progress
from flow_defs.load.reports import Staged, TaskReport
from flow_defs.load.result import FileOutcome, Result
from flow_defs.load.turns import lock_targets
from flow_defs.problems import FlowError, plural
from flow_defs.records.rejects import DERIVED
from flow_defs.rejects.store import store_errors
from flow_defs.sources.origin import origin_of
from flow_defs.sources.source import Run
from flow_defs.storage.sql import Sql

_MOST_FAULTS_SHOWN = 20


def decide(run: Run, plan: Plan, progress: Progress) -> Decision | Result:
    """A decision that has been recorded, or the result of a load that failed on its data and has been closed."""
    services = run.services
    # An earlier attempt may have lost only the answer to its last write.
    if (row := services.ledger.loads.get(plan.load)) and row.state == "decided":
        return Decision.model_validate_json(row.decision)
    reports = services.ledger.loads.task_reports(plan.load)
    lock_targets(services, plan.load, targets_to_lock(run, plan), progress)
    if len(reports) < len(plan.tasks):
        raise FlowError(f"Only {len(reports)} of {len(plan.tasks)} units were staged, so nothing was committed.")
    staged = Staged([TaskReport.model_validate_json(reports[task]) for task in range(len(plan.tasks))], run.fields)
    if staged.failed_task is None:
        check_deadline(run, plan.started_at)
    # This also rolls back what an earlier attempt prepared.
    services.warehouse.close()
    check_agreement(run)
    with services.sql() as sql:
        return _Decider(run, plan, staged, sql).decide()


class _Decider:
    def __init__(self, run: Run, plan: Plan, staged: Staged, sql: Sql) -> None:
        self._run = run
        self._services = run.services
        self._plan = plan
        self._staged = staged
        self._sql = sql
        self._changes = Changes(run, plan, staged, sql)
        orphans = find_orphans(
            sql, self._changes.outputs, self._changes.write, inline=run.runtime.errors.mode == "inline"
        )
        self._bad = BadRecords(run, sql, plan.splits, staged, orphans)
        self._result = summarise(run, plan, staged, self._bad)

    def decide(self) -> Decision | Result:
        splits, staged = self._plan.splits, self._staged
        faults = {index: f"{splits[index].label}: {fault}" for index, fault in staged.faults.items()}
        headlines, waits_on = [], {}
        excess = self._bad.excess(self._result.records_read)
        if self._differs_from_the_first_load():
            excess = "Other tables hold these records, which passed when they were first loaded. They must pass again."
        if excess is None and self._would_empty_by_accident():
            excess = "Some records were bad and none passed, so an overwrite would empty the table."
        if excess is not None:
            headlines.append(excess)
            faults, waits_on = self._bad.faults() | faults, self._bad.waits_on()
        try:
            if task := staged.failed_task:
                by_split = {index: f"{splits[index].label}: {task.failure}" for index in task.blamed}
                raise DataFailure("" if by_split else str(task.failure), by_split)
            self._changes.apply_modes()
            if not faults and not self._plan.selection.faults:
                self._changes.keep_references_whole()
        except DataFailure as failure:
            headlines.append(str(failure))
            blamed = failure.faults or dict.fromkeys(range(len(splits)), str(failure))
            waits_on = {split: targets for split, targets in waits_on.items() if split not in blamed}
            waits_on |= dict.fromkeys(blamed, failure.waits_on) if failure.waits_on else {}
            faults = blamed | faults
        if faults or self._plan.selection.faults:
            return self._fail(headlines, faults, waits_on)
        if not self._result.balances:
            raise FlowError(
                "The counts of this load do not balance, so it was not committed. This is a bug in Flow Defs."
            )
        return self._record()

    @cached_property
    def _new_rejects(self) -> str | None:
        """Without the rows that a step made, and that were set aside when this input was first loaded."""
        rejects, set_aside = self._bad.rejects, self._plan.selection.set_aside
        if rejects and set_aside:
            earlier = self._sql.parquet(self._services.staging, [set_aside.path])
            known = f"FROM {earlier} e WHERE e.record = coalesce(r.original, r.record)"
            rejects = self._sql.view(f"FROM {rejects} r WHERE {DERIVED} = 0 OR NOT EXISTS ({known})")
        return rejects if rejects and self._bad.rejected and self._sql.exists(rejects) else None

    @property
    def _lists_errors(self) -> bool:
        # An answer must be the same when its request comes again, so `origin` keeps the records too.
        return any(route in self._run.runtime.errors.to for route in ("file", "origin"))

    def _differs_from_the_first_load(self) -> bool:
        """An error record could not say that it is missing from some tables only."""
        return self._plan.selection.is_held and self._lists_errors and self._new_rejects is not None

    def _would_empty_by_accident(self) -> bool:
        wipes = any(write.wipe for write in self._changes.outputs)
        replaces = self._run.pipeline.overwrites and not self._run.is_replay
        return (
            (wipes or replaces)
            and self._result.records_rejected + self._result.records_flagged > 0
            and self._result.records_passed == 0
        )

    def _store_errors(self) -> ErrorBlob | None:
        run, selection, routes = self._run, self._plan.selection, self._run.runtime.errors.to
        if self._new_rejects is None or ("discard" in routes and not run.is_replay):
            return None
        earlier_ids = None
        if run.is_replay and selection.input:
            earlier_ids = self._sql.parquet(self._services.staging, [selection.input.path])
        blob = store_errors(
            self._services,
            self._sql,
            self._plan.load,
            run.id,
            self._new_rejects,
            self._plan.splits,
            of_files=run.pipeline.source.kind == "files",
            mixes_splits=self._bad.loses_splits,
            earlier_ids=earlier_ids,
        )
        blob.listed = self._lists_errors or run.is_replay
        blob.destinations = sorted({d.model_dump_json(exclude_none=True) for d in run.runtime.errors.destinations})
        self._result.errors_file = blob.path
        return blob

    def _fail(self, headlines: list[str], faults: dict[int, str], waits_on: dict[int, list[str]]) -> Result:
        run, plan, result = self._run, self._plan, self._result
        early = {path: f"{path}: {reason}" for path, reason in plan.selection.faults.items()}
        reasons = list(dict.fromkeys([*filter(None, headlines), *early.values(), *(faults[i] for i in sorted(faults))]))
        more = (
            [f"And {plural(len(reasons) - _MOST_FAULTS_SHOWN, 'more')}."] if len(reasons) > _MOST_FAULTS_SHOWN else []
        )
        result.status, result.fault, result.error = "failed", "data", "\n".join(reasons[:_MOST_FAULTS_SHOWN] + more)
        failed = {}
        if run.pipeline.source.kind == "files" and not run.is_replay:
            for index, outcome in enumerate(result.files):
                outcome.status, outcome.error = ("failed", faults[index]) if index in faults else ("pending", None)
            result.files += [FileOutcome(path=path, status="failed", error=reason) for path, reason in early.items()]
            waiting = {plan.splits[index].source: f"|{'|'.join(targets)}|" for index, targets in waits_on.items()}
            # The file list knows the name, which by now may be another file's.
            from_archive = {split.source for split in plan.splits if split.archived}
            failed = {
                outcome.path: {"status": "failed", "error": outcome.error, "waits_on": waiting.get(outcome.path)}
                for outcome in result.files
                if outcome.error and outcome.path not in from_archive
            }
        # A replay that fails leaves its records open as they were.
        errors = None if run.is_replay else self._store_errors()
        with self._services.ledger.loads.fenced(plan.load) as connection:
            change_files(connection, plan.pipeline, failed)
            if not run.is_replay:
                forget_failed_attempts(connection, plan.pipeline, [split.source for split in plan.splits])
            if errors:
                record_errors(connection, plan.load, errors.model_copy(update={"listed": True}), committed=False)
            connection.execute(delete(tables.chunks).where(tables.chunks.c.pipeline == plan.pipeline))
            close(connection, plan.load, "discarded")
        return result

    def _record(self) -> Decision:
        services, plan, result = self._services, self._plan, self._result
        writes = self._changes.in_commit_order()
        result.outputs = {write.name: dict(write.counts) for write in writes}
        result.conflicting_keys = [plan.splits[split].label for split in sorted(self._changes.conflicts)]
        self._keep_skipped_lines()
        effects = self._effects()

        services.ledger.loads.require_lease(plan.load)
        states = {
            write.name: write.table.ensure(write.layout, emptied=self._run.wipes and write in self._changes.outputs)
            for write in writes
        }
        changes = [write.to_change(plan.load, states[write.name].id) for write in writes]
        effects.changed_targets = [change.target for change in changes if not change.is_empty]
        known = services.ledger.loads.pipeline(plan.pipeline)
        decision = Decision(
            pipeline=plan.pipeline,
            number=plan.number,
            previous=known.last_committed if known and not self._run.wipes else None,
            changes=changes,
            effects=effects,
            result=result,
            write_retries=self._run.runtime.errors.write_retries,
        )
        for write in writes:
            write.table.prepare(changes, decision.marker)
        write_journal(services.metadata_store, decision)
        services.ledger.loads.decide(plan.load, decision.model_dump_json(exclude_defaults=True))
        return decision

    def _keep_skipped_lines(self) -> None:
        """Before the decision, so that no file can be deleted without them."""
        runtime, plan = self._run.runtime, self._plan
        keeps_nothing = "discard" in runtime.errors.to and runtime.after.action != "delete"
        if keeps_nothing or plan.selection.effects.redone or self._run.pipeline.source.kind != "files":
            return
        for number, staged in enumerate(self._staged.skipped_files, 1):
            path = f"{plan.pipeline}/skipped/{plan.number}-{number}.jsonl"
            self._services.error_store.adopt(self._services.staging, staged, path)
            self._result.skipped_lines_files.append(path)

    def _effects(self) -> Effects:
        run, plan, changes = self._run, self._plan, self._changes
        effects = plan.selection.effects.model_copy(deep=True)
        effects.targets = [name for name in run.pipeline.target_names if name not in plan.selection.skip]
        effects.origin = None if run.is_replay else origin_of(self._services, run.pipeline)
        effects.replaced_all = run.wipes
        effects.errors = self._store_errors()
        if not run.is_replay:
            effects.sources = list(dict.fromkeys(split.source for split in plan.splits))
        if run.pipeline.source.kind == "files" and not run.is_replay:
            effects.files = [
                LoadedFile(split=split, digest=self._staged.digests[i]) for i, split in enumerate(plan.splits)
            ]
        for write in changes.outputs:
            is_needed = (effects.errors and effects.errors.listed) or errors_may_be_open(self._services, write.name)
            incoming = changes.incoming.get(write.name)
            if is_needed and (entry := note_writes(self._services, write, plan.load, plan.splits, incoming)):
                effects.history[write.name] = entry.model_dump_json()
        if effects.receipt:
            effects.receipt.result = self._result.model_dump(mode="json")
        return effects
