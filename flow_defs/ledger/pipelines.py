"""Each pipeline's own row: its last commit, and its source's checkpoint."""

import time
from typing import Any

from sqlalchemy import insert, select

from flow_defs.ledger.records import Checkpoint, LoadId, PipelineRecord
from flow_defs.ledger.repository import Repository
from flow_defs.ledger.tables import pipelines


class Pipelines(Repository):
    def get(self, name: str) -> PipelineRecord:
        """An empty one if the pipeline has never run."""
        return self._first(PipelineRecord, pipelines, pipelines.c.pipeline == name) or PipelineRecord(pipeline=name)

    def all(self) -> list[PipelineRecord]:
        return self._select(PipelineRecord, pipelines)

    def checkpoint(self, name: str) -> Checkpoint:
        """Empty at first."""
        return self.get(name).checkpoint or {}

    def set_checkpoint(self, name: str, checkpoint: Checkpoint) -> None:
        """The caller holds the lease."""
        self._set(name, checkpoint=checkpoint)

    def set_checkpoint_if_idle(self, name: str, before: Checkpoint | None, after: Checkpoint) -> None:
        """For a caller without the lease: only if no load is open, and the checkpoint has not moved since."""
        with self._database.transaction():
            known = self.get(name)
            if known.open_load is None and known.checkpoint == before:
                self._set(name, checkpoint=after)

    def set_open_load(self, load: LoadId) -> None:
        self._set(load.pipeline, open_load=load.number, last_load=load.number)

    def clear_open_load(self, name: str) -> None:
        self._set(name, open_load=None)

    def set_last_committed(self, load: LoadId) -> None:
        self._set(load.pipeline, last_committed=load.number)

    def set_origin(self, name: str, origin: str) -> None:
        self._set(name, origin=origin)

    def set_copied(self, holder: LoadId, rows: int) -> None:
        self._set(holder.pipeline, last_committed=holder.number, copied_in=holder.number, copied_rows=rows)

    def set_swept(self, name: str) -> None:
        self._set(name, swept_at=time.time())

    def note_sensor(self, name: str, error: str | None) -> None:
        """After each look. One that succeeds again and again writes nothing."""
        if error or self.get(name).sensor_error:
            self._set(name, sensor_error=error, sensor_failed_at=time.time() if error else None)

    def _set(self, name: str, **values: Any) -> None:
        this = pipelines.c.pipeline == name
        with self._database.transaction():
            if self._database.values(select(pipelines.c.pipeline).where(this)):
                self._update(pipelines, this, **values)
            else:
                self._database.execute(insert(pipelines).values(pipeline=name, **values))
