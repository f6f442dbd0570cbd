"""Loads: the lease, the fencing number, target locks and the decision."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, case, delete, insert, select, update

from flow_defs.ledger.database import AnyRow, Database
from flow_defs.ledger.tables import chunks, files, loads, locks, marks, pipelines, units
from flow_defs.problems import FlowError


class FencedError(FlowError):
    def __init__(self) -> None:
        super().__init__(
            "This run lost its turn: it was silent past its lease, or was stopped by a reset or a failed step. "
            "Nothing that it staged was committed."
        )


@dataclass(frozen=True)
class LoadId:
    pipeline: str
    number: int

    def rows_of(self, table: Table) -> ColumnElement[bool]:
        return (table.c.pipeline == self.pipeline) & (table.c.load == self.number)

    @property
    def key(self) -> dict[str, Any]:
        return {"pipeline": self.pipeline, "load": self.number}

    @property
    def folder(self) -> str:
        """Its place in the staging store."""
        return f"{self.pipeline}/{self.number}/"


class Loads:
    def __init__(self, database: Database) -> None:
        self._database = database

    def pipeline(self, name: str) -> AnyRow | None:
        return self._database.row(select(pipelines).where(pipelines.c.pipeline == name))

    def position(self, pipeline: str) -> dict[str, Any]:
        """How far its topics or its table have been read. Empty at first."""
        known = self.pipeline(pipeline)
        return (known and known.position) or {}

    def pipelines(self) -> Sequence[AnyRow]:
        return self._database.rows(select(pipelines))

    def get(self, load: LoadId) -> AnyRow | None:
        brief = [column for column in loads.c if column.name != "plan"]
        return self._database.row(select(*brief).where(load.rows_of(loads)))

    def of_run(self, pipeline: str, run_id: str) -> AnyRow | None:
        """Its latest load."""
        query = select(loads).where(loads.c.pipeline == pipeline, loads.c.run_id == run_id)
        return self._database.row(query.order_by(loads.c.load.desc()))

    def committed(self, pipeline: str) -> Sequence[AnyRow]:
        query = select(loads).where(loads.c.pipeline == pipeline, loads.c.state == "committed")
        return self._database.rows(query.order_by(loads.c.load))

    def owed(self, pipeline: str) -> list[AnyRow]:
        """The offset ranges and increments that some table has lost, oldest first."""
        query = select(loads).where(
            loads.c.pipeline == pipeline, loads.c.only_in.is_not(None), loads.c.position.is_not(None)
        )
        return sorted(self._database.rows(query), key=lambda row: row.load)

    def marks(self, pipeline: str) -> dict[str, AnyRow]:
        return {row.target: row for row in self._database.rows(select(marks).where(marks.c.pipeline == pipeline))}

    def take_lease(self, pipeline: str, run_id: str) -> tuple[LoadId, bool]:
        """The pipeline's open load, and whether this call opened it."""
        with self._database.transaction() as connection:
            this = pipelines.c.pipeline == pipeline
            state = connection.execute(select(pipelines).where(this)).first()
            if state is None:
                connection.execute(insert(pipelines).values(pipeline=pipeline))
            elif state.open_load is not None:
                return LoadId(pipeline, state.open_load), False
            # Counting from the clock means that not even a lost ledger gives a number twice.
            load = LoadId(pipeline, max(state.last_load + 1 if state else 1, time.time_ns() // 1_000_000))
            connection.execute(update(pipelines).where(this).values(open_load=load.number, last_load=load.number))
            connection.execute(insert(loads).values(**load.key, run_id=run_id, state="staging"))
            return load, True

    @contextmanager
    def fenced(self, load: LoadId) -> Iterator[Connection]:
        """A transaction that happens only while this load still holds the lease and is undecided."""
        with self._database.transaction() as connection:
            if state_of(connection, load) != "staging":
                raise FencedError
            yield connection

    def require_lease(self, load: LoadId) -> None:
        """Raises FencedError if this load has lost its turn."""
        with self.fenced(load):
            pass

    def save_plan(self, load: LoadId, plan: str) -> None:
        with self.fenced(load) as connection:
            connection.execute(update(loads).where(load.rows_of(loads)).values(plan=plan))

    def move_position(self, pipeline: str, before: Any, after: Any, holder: LoadId | None) -> None:
        """For a move that loads nothing. Without the lease, it happens only if there is no load and no move since."""
        values = update(pipelines).where(pipelines.c.pipeline == pipeline).values(position=after)
        with self.fenced(holder) if holder else self._database.transaction() as connection:
            state = connection.execute(select(pipelines).where(pipelines.c.pipeline == pipeline)).first()
            if state is None:
                connection.execute(insert(pipelines).values(pipeline=pipeline, position=after))
            elif holder or (state.open_load is None and state.position == before):
                connection.execute(values)

    def save_chunk(self, load: LoadId, chunk: str | None, report: str) -> None:
        with self.fenced(load) as connection:
            if chunk is not None:
                connection.execute(delete(chunks).where(chunks.c.pipeline == load.pipeline, chunks.c.chunk == chunk))
                connection.execute(insert(chunks).values(pipeline=load.pipeline, chunk=chunk, report=report))

    def finished_chunks(self, pipeline: str) -> dict[str, str]:
        found = self._database.rows(select(chunks).where(chunks.c.pipeline == pipeline))
        return {row.chunk: row.report for row in found}

    def forget_chunks(self, load: LoadId) -> None:
        with self.fenced(load) as connection:
            connection.execute(delete(chunks).where(chunks.c.pipeline == load.pipeline))

    def save_task(self, load: LoadId, unit: int, report: str) -> None:
        """Of two attempts at a unit, the first to report counts."""
        with self.fenced(load) as connection:
            if connection.scalar(select(units.c.unit).where(load.rows_of(units), units.c.unit == unit)) is None:
                connection.execute(insert(units).values(**load.key, unit=unit, report=report))

    def task_reports(self, load: LoadId) -> dict[int, str]:
        return {row.unit: row.report for row in self._database.rows(select(units).where(load.rows_of(units)))}

    def lock(self, load: LoadId, targets: Sequence[str]) -> LoadId | None:
        """Locks all the targets, or none and names a load in the way. So no two loads wait for each other."""
        with self.fenced(load) as connection:
            held = connection.execute(select(locks).where(locks.c.target.in_(targets))).all()
            for row in held:
                if (holder := LoadId(row.pipeline, row.load)) != load:
                    return holder
            for target in sorted(set(targets) - {row.target for row in held}):
                connection.execute(insert(locks).values(target=target, **load.key))
        return None

    def decide(self, load: LoadId, decision: str) -> None:
        with self.fenced(load) as connection:
            connection.execute(update(loads).where(load.rows_of(loads)).values(state="decided", decision=decision))

    def discard(self, load: LoadId) -> None:
        """Ends a load that was not decided. Its finished chunks stay for the next."""
        with self._database.transaction() as connection:
            if state_of(connection, load) == "staging":
                close(connection, load, "discarded")


def state_of(connection: Connection, load: LoadId) -> str | None:
    state: str | None = connection.scalar(select(loads.c.state).where(load.rows_of(loads)))
    return state


def close(connection: Connection, load: LoadId, state: str) -> None:
    """Gives back the lease, the locks and any file that is still claimed."""
    connection.execute(update(loads).where(load.rows_of(loads)).values(state=state, decision=None))
    connection.execute(delete(loads).where(load.rows_of(loads), loads.c.plan.is_(None), loads.c.state == "discarded"))
    connection.execute(delete(locks).where(load.rows_of(locks)))
    connection.execute(delete(units).where(load.rows_of(units)))
    connection.execute(update(pipelines).where(pipelines.c.pipeline == load.pipeline).values(open_load=None))
    claimed = (files.c.pipeline == load.pipeline) & (files.c.status == "processing")
    unclaimed = case((files.c.loaded & ~files.c.forced, "processed"), else_="pending")
    connection.execute(update(files).where(claimed).values(status=unclaimed, revision=files.c.revision + 1))
