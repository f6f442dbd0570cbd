"""Writes off the loads that a vanished or restored table no longer has, so that their input awaits a reload."""

import time
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property, partial

from flow_defs.ledger.handlers import apply_updates
from flow_defs.ledger.records import LoadId, LoadRecord, Mark
from flow_defs.ledger.updates import ForgetFailedRuns, RecordLoad, WriteOff
from flow_defs.problems import FlowError, plural
from flow_defs.records.result import Result
from flow_defs.recovery.inspection import inspect_table
from flow_defs.rejects.store import forget_missing_errors
from flow_defs.services import Services
from flow_defs.sources.source import Replaced
from flow_defs.spec.maintenance import DAY_SECONDS
from flow_defs.spec.pipeline import Pipeline
from flow_defs.targets.change import Change, Marker
from flow_defs.transaction.decision import FORMAT, Decision
from flow_defs.transaction.journal import write_journal
from flow_defs.transaction.row_counts import accept_row_count


def write_off_lost_loads(
    services: Services, pipeline: Pipeline, holder: LoadId, replaced: Replaced | None
) -> list[str]:
    """`holder` has the lease and the targets' locks. Gives what it did, in sentences."""
    return _Losses(services, pipeline, holder).write_off(replaced)


class _Losses:
    def __init__(self, services: Services, pipeline: Pipeline, holder: LoadId) -> None:
        self._services = services
        self._ledger = services.ledger
        self._pipeline = pipeline
        self._name = pipeline.name
        self._holder = holder
        self._done: list[str] = []
        # For each load, the targets that do not have its rows.
        self._lost: dict[int, list[str]] = {}
        # Of the tables that still have some load.
        self._marks: list[Mark] = []

    def write_off(self, replaced: Replaced | None) -> list[str]:
        # Every table first: a question about one of them must leave the others as they are.
        inspections = {
            target: inspect_table(self._services, self._name, target, partial(self._numbers_in, target), replaced)
            for target in self._pipeline.target_names
        }
        for target, inspection in inspections.items():
            if inspection.taken_to_hold == "all":
                self._adopt(target)
            elif inspection.taken_to_hold == "none":
                self._services.warehouse.table(target).accept_content(holds_loads=False)
            self._note_losses(target, inspection.undone)
        if any(replay.load in self._lost for replay in self._ledger.errors.replays(self._name)):
            self._done.append(
                "Some of its rows came by flow replay. The runs bring back the corrected ones; replay the others."
            )
            self._note_removed_errors()
        self._record()
        for target in inspections:
            accept_row_count(self._services, target)
        return self._done

    def _note_removed_errors(self) -> None:
        days = self._services.settings.upkeep.closed_errors_days
        lost = [replay.load for replay in self._ledger.errors.replays(self._name) if replay.load in self._lost]
        if days is not None and min(lost) / 1000 < time.time() - days * DAY_SECONDS:
            self._done.append(
                "Those that were replayed before upkeep.closed_errors_days are no longer kept. They come back only if "
                "their input is read again: reset it, unless a table has lost that too."
            )

    @cached_property
    def _loads(self) -> list[LoadRecord]:
        """They may be very many, and a table that has lost nothing needs none."""
        return self._ledger.loads.committed(self._name)

    def _expected_in(self, target: str) -> dict[int, LoadRecord]:
        return {load.load: load for load in self._loads if target in load.targets}

    def _numbers_in(self, target: str) -> set[int]:
        """With the first of each run of loads that was condensed."""
        return {n for load in self._expected_in(target).values() for n in (load.load, load.first_load) if n}

    def _adopt(self, target: str) -> None:
        """Gives the table the markers of every pipeline that has loaded it."""
        warehouse = self._services.warehouse
        table = warehouse.table(target)
        table.accept_content(holds_loads=True)
        state = table.ensure(warehouse.definition(target, {}), emptied=False)
        system = self._services.settings.targets[target].system
        change = Change(target=target, system=system, declared=warehouse.declaration(target), table_id=state.id)
        for mark in self._ledger.marks.of_target(target):
            version = table.commit([change], Marker(mark.pipeline, mark.load))
            with self._ledger.fenced(self._holder):
                self._ledger.marks.save(replace(mark, table_id=state.id, version=version))
        self._done.append(f"{target} is taken to have every row that was loaded.")

    def _note_losses(self, target: str, undone: Collection[int]) -> None:
        table = self._services.warehouse.table(target)
        state = table.state()
        marker = (table.marker(self._name) or 0) if state else 0
        may_lack = undone or marker < (self._ledger.loads.last_held(self._name) or 0)
        expected = self._expected_in(target) if may_lack else {}
        gone = [load for number, load in expected.items() if number > marker or number in undone]
        for load in gone:
            if load.first_load and load.first_load <= marker and load.first_load not in undone:
                raise _restored_too_far(target)
        if marker and any(load.wiped for load in gone):
            self._require_no_older_rows(target)
        for load in gone:
            self._lost.setdefault(load.load, []).append(target)
        if state and marker:
            self._marks.append(
                Mark(pipeline=self._name, target=target, table_id=state.id, load=marker, version=state.version)
            )
        self._describe(target, len(gone), is_marked=bool(marker))

    def _describe(self, target: str, lost_loads: int, *, is_marked: bool) -> None:
        if lost_loads:
            self._done.append(f"{target} lacks {plural(lost_loads, 'load')}, which will be loaded into it again.")
        elif not is_marked and target in self._ledger.marks.of_pipeline(self._name):
            self._done.append(f"{target} starts afresh.")
        elif expected := self._ledger.marks.row_count(target):
            found = self._services.warehouse.table(target).quick_row_count()
            if found not in (None, expected.row_count):
                self._done.append(
                    f"{target} has {plural(found or 0, 'row')}, where its loads left {expected.row_count:,}. "
                    "It is counted from there; no row is loaded again."
                )

    def _require_no_older_rows(self, target: str) -> None:
        is_rebuilt = any(output.target == target and output.replaces_table for output in self._pipeline.outputs)
        if not is_rebuilt and self._services.warehouse.table(target).row_count():
            raise FlowError(
                f"The table {target} was restored to before a run with reprocess.existing_data=delete, so the ledger "
                "no longer knows its rows. Restore it to after that run, or drop it, and recover again."
            )

    def _record(self) -> None:
        ledger = self._ledger
        decision = self._as_decision() if self._lost else None
        if decision:
            # In the journal's chain, so that a ledger which is rebuilt later does not count these loads as held.
            write_journal(self._services.metadata_store, decision)
        with ledger.fenced(self._holder):
            for target in self._pipeline.target_names:
                ledger.marks.forget(self._name, target)
            for mark in self._marks:
                ledger.marks.save(mark)
            if decision:
                apply_updates(ledger, self._holder, decision.updates)
            if decision and not self._marks:
                # If the error store went with all the tables, the bad records are found again.
                forget_missing_errors(self._services, self._name)

    def _as_decision(self) -> Decision:
        return Decision(
            format=FORMAT,
            pipeline=self._name,
            number=self._holder.number,
            previous=self._ledger.pipelines.get(self._name).last_committed,
            changes=[],
            updates=[WriteOff(lost=self._lost), RecordLoad(targets=[]), ForgetFailedRuns(sources=[])],
            result=Result(run_id=f"recovery-{self._holder.number}", status="succeeded"),
            write_retries=0,
        )


def _restored_too_far(target: str) -> FlowError:
    return FlowError(
        f"The table {target} was restored to a time before upkeep.log_days, of which the ledger no longer has the "
        "single loads. Restore it to a later time, or drop it, and recover again."
    )
