"""Finds the loads that a vanished or restored table no longer has, and has the ledger owe them again."""

from typing import Any, Literal

from sqlalchemy import delete, select

from flow_defs.ledger import tables
from flow_defs.ledger.database import AnyRow
from flow_defs.ledger.effects import Effects, record_commit, set_mark
from flow_defs.ledger.loads import LoadId
from flow_defs.ledger.owed import Lost
from flow_defs.load.decision import Decision, has_journal, write_journal
from flow_defs.load.result import Result
from flow_defs.problems import FlowError, plural, some
from flow_defs.rejects.store import forget_missing_errors
from flow_defs.services import Services
from flow_defs.spec.pipeline import Pipeline
from flow_defs.targets.change import Change, Marker
from flow_defs.targets.table import UnknownContentError

# The operator's word on a table: it has all its loaded rows, none of them, or just those that its markers tell of.
Replaced = Literal["same", "other", "earlier"]


class Losses:
    def __init__(self, services: Services, pipeline: Pipeline, holder: LoadId) -> None:
        """`holder` has the lease and the targets' locks."""
        self._services = services
        self._pipeline = pipeline
        self._name = pipeline.name
        self._holder = holder
        self._loads = services.ledger.loads.committed(pipeline.name)

    def write_off(self, replaced: Replaced | None) -> list[str]:
        marks = self._services.ledger.loads.marks(self._name)
        lost: Lost = {}
        now: dict[str, tuple[LoadId, str, int] | None] = {}
        done: list[str] = []
        for target in self._pipeline.target_names:
            undone = self._undone(target, marks.get(target), replaced, done)
            table = self._services.warehouse.table(target)
            state = table.state()
            marker = (table.marker(self._name) or 0) if state else 0
            gone = [row for row in self._loads if target in row.targets and (row.load > marker or row.load in undone)]
            if any(row.wiped for row in gone) and marker:
                self._require_no_older_rows(target)
            for row in gone:
                lost.setdefault(row.load, []).append(target)
            now[target] = (LoadId(self._name, marker), state.id, state.version) if state and marker else None
            if gone:
                done.append(f"{target} lacks {plural(len(gone), 'load')}, which will be loaded into it again.")
            elif target in marks and now[target] is None:
                done.append(f"{target} starts afresh.")
        if any(replay.load in lost for replay in self._services.ledger.rows(tables.replays, self._name)):
            done.append(
                "Some of its rows came by flow replay. After the runs, replay them again, with their corrections."
            )
        self._record(lost, now)
        if lost and self._pipeline.source.kind == "http":
            done.append(
                "Send their requests again, each with its Idempotency-Key: one without a key goes to every table."
            )
        return done

    def _undone(self, target: str, mark: AnyRow | None, replaced: Replaced | None, done: list[str]) -> set[int]:
        """The loads that the table lacks in spite of their marker. Where that is not proven, `replaced` must say."""
        table = self._services.warehouse.table(target)
        held = {row.load for row in self._loads if target in row.targets}
        is_ahead = mark is not None and self._is_ahead_of_its_markers(target, mark)
        try:
            if is_ahead and replaced != "earlier":
                raise UnknownContentError("its markers are from an earlier time, and it has more rows than it had then")
            if mark and self._has_unmarked_rows(target, mark):
                raise UnknownContentError("it has rows, but no sign of the loads that brought them, as after a copy")
            since = mark.version if mark and (state := table.state()) and state.id == mark.table_id else 0
            undone = table.undone_loads(self._name, since) if table.marker(self._name) else set()
        except UnknownContentError as doubt:
            if replaced in (None, "earlier"):
                raise self._question(target, doubt, may_be_earlier=is_ahead and not replaced) from None
            undone = held
            if replaced == "other":
                table.accept_content(holds_loads=False)
        if replaced == "same" and undone & held:
            done.append(self._adopt(target))
            return set()
        return undone

    def _question(self, target: str, doubt: UnknownContentError, *, may_be_earlier: bool) -> FlowError:
        writers = list(self._services.project.writers(target))
        whose = f" The answer is for the rows of all its pipelines: {some(writers)}." if len(writers) > 1 else ""
        earlier = ", --replaced earlier if it is from that time too and others wrote the rest" if may_be_earlier else ""
        return FlowError(
            f"Nobody can tell which loads the table {target} holds: {doubt}. Add --replaced same if it has every "
            f"loaded row that it should{earlier}, or --replaced other if it has none of them.{whose} "
            "If it has some, drop it first."
        )

    def _is_ahead_of_its_markers(self, target: str, mark: AnyRow) -> bool:
        table = self._services.warehouse.table(target)
        state = table.state()
        if state is None or state.id != mark.table_id:
            return False
        return (table.marker(self._name) or 0) < mark.load and table.is_ahead_of_its_markers()

    def _has_unmarked_rows(self, target: str, mark: AnyRow) -> bool:
        table = self._services.warehouse.table(target)
        state = table.state()
        if state is None or table.marker(self._name) or not table.row_count():
            return False
        if state.id != mark.table_id:
            return not table.has_only_loaded_rows()
        # At an earlier version it is from a backup. At a later one, another tool may have expired our marker.
        return bool(state.version >= mark.version)

    def _adopt(self, target: str) -> str:
        services, table = self._services, self._services.warehouse.table(target)
        table.accept_content(holds_loads=True)
        state = table.ensure(services.warehouse.layout(target, {}), emptied=False)
        change = Change(target=target, system=services.settings.targets[target].system, table_id=state.id)
        for mark in services.ledger.database.rows(select(tables.marks).where(tables.marks.c.target == target)):
            version = table.commit([change], Marker(mark.pipeline, mark.load))
            with services.ledger.loads.fenced(self._holder) as connection:
                set_mark(connection, LoadId(mark.pipeline, mark.load), target, state.id, version)
        return f"{target} is taken to have every row that was loaded."

    def _require_no_older_rows(self, target: str) -> None:
        is_rebuilt = any(output.target == target and output.mode == "overwrite" for output in self._pipeline.outputs)
        if not is_rebuilt and self._services.warehouse.table(target).row_count():
            raise FlowError(
                f"The table {target} was restored to before a run with reprocess.existing_data=delete, so the ledger "
                "no longer knows its rows. Restore it to after that run, or drop it, and recover again."
            )

    def _ledger_rows(self) -> dict[str, list[dict[str, Any]]]:
        kept = (tables.deliveries, tables.errors, tables.replays, tables.requests)
        found = {table: self._services.ledger.rows(table, self._name) for table in kept} | {tables.loads: self._loads}
        return {table.name: [row._asdict() for row in rows] for table, rows in found.items() if rows}

    def _record(self, lost: Lost, marks: dict[str, tuple[LoadId, str, int] | None]) -> None:
        services, holder = self._services, self._holder
        effects = Effects(lost=lost)
        if lost:
            # In the journal's chain, so that a ledger which is rebuilt later does not count these loads as held.
            known = services.ledger.loads.pipeline(self._name)
            previous = known.last_committed if known else None
            # If the journal went with all the tables, its chain starts again here.
            if (
                previous
                and not any(marks.values())
                and not has_journal(services.metadata_store, LoadId(self._name, previous))
            ):
                previous = None
                effects.earlier_rows, effects.position = self._ledger_rows(), known and known.position
            about = {"pipeline": self._name, "number": holder.number, "previous": previous, "write_retries": 0}
            result = Result(run_id=f"recovery-{holder.number}", status="succeeded")
            write_journal(services.metadata_store, Decision(**about, changes=[], effects=effects, result=result))
        with services.ledger.loads.fenced(holder) as connection:
            for target, mark in marks.items():
                this = (tables.marks.c.pipeline == self._name) & (tables.marks.c.target == target)
                connection.execute(delete(tables.marks).where(this))
                if mark:
                    set_mark(connection, mark[0], target, *mark[1:])
            if lost:
                record_commit(connection, holder, effects, {})
            if lost and not any(marks.values()):
                # If the error store went with all the tables, the bad records are found again.
                forget_missing_errors(services, connection, self._name)
