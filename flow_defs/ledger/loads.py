"""Loads: the lease, the fencing number, target locks, the plan and the decision."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sqlalchemy import ColumnElement, Text, cast, func, insert, select

from flow_defs.ledger.database import Database
from flow_defs.ledger.files import FileList
from flow_defs.ledger.pipelines import Pipelines
from flow_defs.ledger.records import Checkpoint, LoadId, LoadRecord, LoadState
from flow_defs.ledger.repository import Repository, of_load, select_for
from flow_defs.ledger.tables import loads, locks, tasks
from flow_defs.problems import FlowError


class FencedError(FlowError):
    def __init__(self) -> None:
        super().__init__(
            "This run lost its turn: it was silent past its lease, or was stopped by a reset or a failed step. "
            "Nothing that it staged was committed."
        )


class Loads(Repository):
    def __init__(self, database: Database, pipelines: Pipelines, files: FileList) -> None:
        super().__init__(database)
        self._pipelines = pipelines
        self._files = files

    def get(self, load: LoadId) -> LoadRecord | None:
        return self._first(LoadRecord, loads, of_load(loads, load))

    def state(self, load: LoadId) -> LoadState | None:
        states = self._database.values(select(loads.c.state).where(of_load(loads, load)))
        return LoadState(states[0]) if states else None

    def open_load(self, pipeline: str) -> LoadRecord | None:
        """The one that holds the lease."""
        number = self._pipelines.get(pipeline).open_load
        return None if number is None else self.get(LoadId(pipeline, number))

    def all_open(self) -> list[LoadRecord]:
        holders = (LoadId(known.pipeline, known.open_load) for known in self._pipelines.all() if known.open_load)
        return list(filter(None, map(self.get, holders)))

    def latest_of_run(self, pipeline: str, run_id: str) -> LoadRecord | None:
        query = select_for(LoadRecord, loads).where(loads.c.pipeline == pipeline, loads.c.run_id == run_id)
        return max(self._fetch(LoadRecord, query), key=lambda record: record.load, default=None)

    def committed(self, pipeline: str) -> list[LoadRecord]:
        """Oldest first."""
        return self._select(LoadRecord, loads, *self._committed(pipeline))

    def is_committed(self, load: LoadId) -> bool:
        """Also if it has been condensed into a later one."""
        query = select_for(LoadRecord, loads).where(*self._committed(load.pipeline), loads.c.load >= load.number)
        following = self._fetch(LoadRecord, query.order_by(loads.c.load).limit(1))
        return any((record.first_load or record.load) <= load.number for record in following)

    def last_held(self, pipeline: str) -> int | None:
        """The last load whose rows some target still has."""
        query = select(loads.c.load).where(*self._committed(pipeline), cast(loads.c.targets, Text) != "[]")
        return next(iter(self._database.values(query.order_by(loads.c.load.desc()).limit(1))), None)

    def count_after(self, pipeline: str, number: int) -> int:
        """Without the inputs that shared another's."""
        query = select(func.count()).where(loads.c.pipeline == pipeline, loads.c.load > number, loads.c.run_id != "")
        return int(self._database.values(query)[0])

    def first(self, pipeline: str) -> int | None:
        number: int | None = self._database.values(select(func.min(loads.c.load)).where(loads.c.pipeline == pipeline))[
            0
        ]
        return number

    @staticmethod
    def _committed(pipeline: str) -> tuple[ColumnElement[bool], ...]:
        return loads.c.pipeline == pipeline, loads.c.state == LoadState.COMMITTED

    def awaiting_reload(self, pipeline: str) -> list[LoadRecord]:
        """Oldest first."""
        query = select_for(LoadRecord, loads).where(loads.c.pipeline == pipeline, loads.c.held_by.is_not(None))
        # Sorted here, or SQLite would walk all the pipeline's loads in place of the small index.
        return sorted(self._fetch(LoadRecord, query), key=lambda record: record.load)

    def take_lease(self, pipeline: str, run_id: str, spare_numbers: int = 0) -> tuple[LoadId, bool]:
        """The pipeline's open load, and whether this call opened it. No other load gets the numbers just below."""
        with self._database.transaction():
            known = self._pipelines.get(pipeline)
            if known.open_load is not None:
                return LoadId(pipeline, known.open_load), False
            # Counting from the clock means that not even a lost ledger gives a number twice.
            load = LoadId(pipeline, max(known.last_load + 1, time.time_ns() // 1_000_000) + spare_numbers)
            self._pipelines.set_open_load(load)
            self._add(load, run_id, LoadState.STAGING)
            return load, True

    @contextmanager
    def fenced(self, load: LoadId) -> Iterator[None]:
        """A transaction that happens only while this load still holds the lease and is undecided."""
        with self._database.transaction():
            if self.state(load) != LoadState.STAGING:
                raise FencedError
            yield

    def require_lease(self, load: LoadId) -> None:
        """Raises FencedError if this load has lost it."""
        with self.fenced(load):
            pass

    def save_plan(self, load: LoadId, plan: str) -> None:
        with self.fenced(load):
            self._update(loads, of_load(loads, load), plan=plan)

    def plan(self, load: LoadId) -> str | None:
        """None before it is saved, and once the load is committed."""
        return next(iter(self._database.values(select(loads.c.plan).where(of_load(loads, load)))), None)

    def lock(self, load: LoadId, targets: Sequence[str]) -> LoadId | None:
        """Locks all the targets, or none and names a load in the way. So no two loads wait for each other."""
        with self.fenced(load):
            held = self._database.rows(select(locks).where(locks.c.target.in_(targets)))
            for lock in held:
                if (holder := LoadId(lock["pipeline"], lock["load"])) != load:
                    return holder
            free = sorted(set(targets) - {lock["target"] for lock in held})
            rows = [{"target": target, "pipeline": load.pipeline, "load": load.number} for target in free]
            self._database.execute(insert(locks), rows)
        return None

    def decide(self, load: LoadId, decision: str) -> None:
        with self.fenced(load):
            self._update(loads, of_load(loads, load), state=LoadState.DECIDED, decision=decision)

    def decision(self, load: LoadId) -> str | None:
        """None unless the load is decided, and not yet committed."""
        return next(iter(self._database.values(select(loads.c.decision).where(of_load(loads, load)))), None)

    def discard(self, load: LoadId) -> None:
        """Ends a load that was not decided. Its finished chunks stay for the next."""
        with self._database.transaction():
            if self.state(load) == LoadState.STAGING:
                self.close(load, LoadState.DISCARDED)

    def close(self, load: LoadId, state: LoadState) -> None:
        """Gives back the lease, the locks and any file that is still claimed."""
        this = of_load(loads, load)
        with self._database.transaction():
            self._update(loads, this, state=state, decision=None)
            # With a plan, it stays for a retry, which takes the same input.
            self._delete(loads, this, loads.c.plan.is_(None), loads.c.state == LoadState.DISCARDED)
            self._delete(locks, of_load(locks, load))
            self._delete(tasks, of_load(tasks, load))
            self._pipelines.clear_open_load(load.pipeline)
            self._files.release_claims(load.pipeline)

    def enter_committed(self, load: LoadId, run_id: str) -> None:
        """For a load that only the journal knows."""
        self._delete(loads, of_load(loads, load))
        self._add(load, run_id, LoadState.COMMITTED)

    def add_sharing(self, load: LoadId, numbers: Sequence[int], targets: Sequence[str]) -> None:
        """Inputs with numbers of their own, which the targets hold through this load."""
        held = {"run_id": "", "state": LoadState.COMMITTED, "via": dict.fromkeys(targets, load.number)}
        row = {"pipeline": load.pipeline, "targets": [], "wiped": False, **held}
        self._database.insert(loads, [row | {"load": number} for number in numbers], if_taken="NOTHING")

    def set_written(self, load: LoadId, targets: list[str]) -> None:
        self._update(loads, of_load(loads, load), targets=targets, plan=None)

    def set_checkpoints(self, load: LoadId, before: Checkpoint | None, after: Checkpoint) -> None:
        self._update(loads, of_load(loads, load), checkpoint_before=before, checkpoint=after)

    def start_afresh(self, load: LoadId) -> None:
        """No target has the rows of the pipeline's earlier loads any more."""
        self._update(loads, loads.c.pipeline == load.pipeline, targets=[], via=None)
        self._update(loads, of_load(loads, load), wiped=True)

    def forget_discarded(self, pipeline: str, before: float) -> None:
        is_old = loads.c.load < int(before * 1000)
        self._delete(loads, loads.c.pipeline == pipeline, loads.c.state == LoadState.DISCARDED, is_old)

    def condense(self, first: LoadRecord, last: LoadRecord) -> None:
        """The last then stands for all the committed loads from the first on."""
        since = first.first_load or first.load
        absorbed = loads.c.pipeline == last.pipeline, loads.c.load >= since, loads.c.load < last.load
        with self._database.transaction():
            self._delete(loads, *absorbed)
            self._update(loads, of_load(loads, last.id), first_load=since, checkpoint_before=first.checkpoint_before)

    def _add(self, load: LoadId, run_id: str, state: LoadState) -> None:
        self._database.execute(
            insert(loads).values(pipeline=load.pipeline, load=load.number, run_id=run_id, state=state)
        )
