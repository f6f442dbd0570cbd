"""The reports of what is staged: of each task of the open load, and of each finished chunk, for reuse."""

from sqlalchemy import insert, select

from flow_defs.ledger.database import Database
from flow_defs.ledger.loads import Loads
from flow_defs.ledger.records import LoadId
from flow_defs.ledger.repository import Repository, of_load
from flow_defs.ledger.tables import chunks, tasks


class StagingReports(Repository):
    def __init__(self, database: Database, loads: Loads) -> None:
        super().__init__(database)
        self._loads = loads

    def save_chunk(self, load: LoadId, chunk: str | None, report: str) -> None:
        """A chunk without a key cannot be reused, so for that this only checks the lease."""
        with self._loads.fenced(load):
            if chunk is not None:
                self._delete(chunks, chunks.c.pipeline == load.pipeline, chunks.c.chunk == chunk)
                self._database.execute(insert(chunks).values(pipeline=load.pipeline, chunk=chunk, report=report))

    def finished_chunks(self, pipeline: str) -> dict[str, str]:
        found = self._database.rows(select(chunks).where(chunks.c.pipeline == pipeline))
        return {row["chunk"]: row["report"] for row in found}

    def forget_chunks(self, pipeline: str) -> None:
        self._delete(chunks, chunks.c.pipeline == pipeline)

    def save_task(self, load: LoadId, task: int, report: str) -> None:
        """Of two attempts at a task, the first to report counts."""
        with self._loads.fenced(load):
            if not self._database.values(select(tasks.c.task).where(of_load(tasks, load), tasks.c.task == task)):
                self._database.execute(
                    insert(tasks).values(pipeline=load.pipeline, load=load.number, task=task, report=report)
                )

    def task_reports(self, load: LoadId) -> dict[int, str]:
        return {row["task"]: row["report"] for row in self._database.rows(select(tasks).where(of_load(tasks, load)))}
