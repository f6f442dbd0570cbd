"""The load protocol as three calls, which may happen in different processes: begin, stage and conclude.

Each gives a Result once the run is over, and none raises: whatever goes wrong ends the run with a safe message.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from flow_defs.ledger.loads import FencedError
from flow_defs.ledger.records import LoadId, LoadState
from flow_defs.load.cleanup import clean_up
from flow_defs.load.decide import decide
from flow_defs.load.plan import Plan, definition_digest, make_plan, plan_of_run
from flow_defs.load.stage import stage_task
from flow_defs.problems import FlowError, UsageError, unexpected
from flow_defs.records.result import Result
from flow_defs.rejects.store import keep_failure_detail
from flow_defs.sources.run import KeyReusedError, Run
from flow_defs.transaction.commit import carry_out
from flow_defs.transaction.journal import read_journal
from flow_defs.transaction.locks import take_lease
from flow_defs.transaction.progress import Progress
from flow_defs.transaction.retries import as_outage, with_retries
from flow_defs.transaction.row_counts import compare_without_a_commit, row_count_warnings

T = TypeVar("T")


class Loader:
    def __init__(self, run: Run, progress: Progress | None = None) -> None:
        self.run = run
        self._progress = progress or Progress()
        self._load: LoadId | None = None
        self._retried = partial(with_retries, run.runtime.errors.write_retries)

    def run_to_end(self) -> Result:
        """The whole protocol in this process."""
        return self.run_from(self.begin())

    def run_from(self, plan: Plan | Result) -> Result:
        """All that follows `begin`, in this process."""
        if isinstance(plan, Result):
            return plan
        for task in range(len(plan.tasks)):
            if failure := self.stage(plan, task):
                return failure
        return self.conclude(plan)

    def begin(self) -> Plan | Result:
        run = self.run

        def start() -> None:
            runs = run.services.ledger.runs
            definition = definition_digest(run.services.project, run.pipeline)
            parameters = run.runtime.model_dump(mode="json")
            runs.start(run.pipeline.name, run.id, definition, parameters, spans_processes=run.spans_processes)
            if run.resets:
                runs.stop_others(run.pipeline.name, run.id)

        try:
            # An executor may run this step again, because it took the first attempt for lost.
            if run.spans_processes and (earlier := self._retried(self._earlier_attempt)):
                return earlier
            self._retried(start)
        except Exception as error:
            return self._fail(error)
        return self._guarded(self._begin)

    def saved_plan(self) -> Plan | Result:
        """For a step in another process than the one that planned."""
        run = self.run
        try:
            plan = self._retried(partial(plan_of_run, run, run.id))
            if plan is None:
                raise FlowError(
                    "This run has no open load. A load cannot be resumed from one step: launch a whole run."
                )
            self._load = plan.load
            if plan.definition != definition_digest(run.services.project, run.pipeline):
                raise FlowError("The pipeline changed during the run, or this runner has another version of it.")
        except Exception as error:
            return self._fail(error)
        return plan

    def resume(self) -> Result:
        """Concludes the saved plan, or gives the result of a run that is over already."""
        with suppress(FlowError):
            if ended := self._earlier_result():
                return ended
        plan = self.saved_plan()
        return plan if isinstance(plan, Result) else self.conclude(plan)

    def stage(self, plan: Plan, task: int) -> Result | None:
        self._load = plan.load
        return self._guarded(lambda: self._retried(partial(stage_task, self.run, plan, task, self._progress)))

    def conclude(self, plan: Plan) -> Result:
        self._load = plan.load

        def conclude() -> Result:
            outcome = self._retried(partial(decide, self.run, plan, self._progress))
            result = outcome if isinstance(outcome, Result) else carry_out(self.run.services, outcome)
            return self._end(result, plan.load)

        return self._guarded(conclude)

    def _earlier_attempt(self) -> Plan | Result | None:
        return self._earlier_result() or plan_of_run(self.run, self.run.id)

    def _earlier_result(self) -> Result | None:
        run, ledger = self.run, self.run.services.ledger
        if (ended := ledger.runs.get(run.pipeline.name, run.id)) and ended.result:
            return Result.model_validate(ended.result)
        load = ledger.loads.latest_of_run(run.pipeline.name, run.id)
        if load and load.state == LoadState.COMMITTED:
            # Its runner was lost while it cleaned up.
            return self._end(read_journal(run.services.metadata_store, load.id).result, load.id)
        return None

    def _begin(self) -> Plan | Result:
        run, loads = self.run, self.run.services.ledger.loads
        load = self._load = take_lease(run.services, run.pipeline.name, run.id, self._progress, len(run.shared_with))
        plan = make_plan(run, load, self._progress)
        if not plan.is_empty:
            return plan
        selection = plan.selection
        if selection.answered is not None:
            loads.discard(load)
            return self._end(Result.model_validate(selection.answered), None)
        result = Result(
            run_id=run.id,
            status="skipped",
            notes=selection.notes,
            lag=selection.lag,
            identical_files=selection.identical,
            table_rows=compare_without_a_commit(
                run.services, load, run.services.settings.with_histories(run.pipeline.target_names)
            ),
        )
        loads.discard(load)
        if run.automatic and run.runtime.batch.idle_seconds >= 0:
            result.status, result.idle_batches = "succeeded", 1
        return self._end(result, load)

    def _guarded(self, step: Callable[[], T]) -> T | Result:
        run = self.run
        try:
            with run.services.ledger.runs.heartbeat(run.id, spans_processes=run.spans_processes):
                return step()
        except Exception as error:
            failure = error
        except BaseException:
            self._fail(FlowError("The run was stopped."))
            raise
        return self._fail(failure)

    def _end(self, result: Result, load: LoadId | None) -> Result:
        run = self.run
        result = result.model_copy(
            update={"warnings": [*result.warnings, *row_count_warnings(run.services.project, result)]}
        )
        if load:
            clean_up(run, load, result)
        redact = run.services.project.secrets.redact
        result.error = result.error and redact(result.error)
        result.warnings = list(map(redact, result.warnings))
        with suppress(FlowError):
            run.services.ledger.runs.end(run.pipeline.name, run.id, result.status, result.model_dump(mode="json"))
        return result

    def _fail(self, error: Exception) -> Result:
        run = self.run
        result = Result(run_id=run.id, status="failed", fault="other", error=str(error))
        if outage := as_outage(error):
            result.fault, result.error = "outage", self._describe(outage)
        elif isinstance(error, UsageError):
            result.fault = "conflict" if isinstance(error, KeyReusedError) else "call"
        elif not isinstance(error, FlowError):
            result.error = self._describe(unexpected(error))
        with suppress(FlowError):
            run.services.warehouse.close()
            if isinstance(error, FencedError):
                # The step that failed first has the cause.
                ended = run.services.ledger.runs.get(run.pipeline.name, run.id)
                if ended and ended.status == "failed":
                    return Result.model_validate(ended.result)
            if self._load:
                run.services.ledger.loads.discard(self._load)
                if run.services.ledger.loads.state(self._load) == LoadState.DECIDED:
                    result.error = f"{result.error} The load is decided, and the next run finishes it."
        return self._end(result, None)

    def _describe(self, failure: FlowError) -> str:
        with suppress(FlowError):
            return keep_failure_detail(self.run.services, self.run.pipeline.name, self.run.id, failure)
        return str(failure)
