"""What is wrong with a pipeline now, if anything. It asks the ledger, and no source."""

from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

from flow_defs.ledger.records import RunRecord
from flow_defs.monitoring.deadlines import Deadline, passed_deadlines
from flow_defs.rejects.store import count_open_errors
from flow_defs.services import Services
from flow_defs.sources.opening import source_of
from flow_defs.sources.source import Arrival
from flow_defs.spec.project import PipelineFile

# Recoveries, dismissals and runs that have not ended lie among them.
_RECENT_RUNS = 10


class PipelineStatus:
    """Each part is looked up when it is first asked for."""

    def __init__(self, services: Services, file: PipelineFile, now: datetime | None = None) -> None:
        self._services = services
        self._now = now or datetime.now(UTC)
        self.file = file
        self.name = file.name
        self.is_broken = file.pipeline is None or bool(file.problems)

    @property
    def state(self) -> Literal["broken", "failed", "late", "ok"]:
        if self.is_broken:
            return "broken"
        return "failed" if self.failed_files or self.failure else "late" if self.late else "ok"

    @cached_property
    def late(self) -> list[Deadline]:
        """Those that have passed without their delivery."""
        return [deadline for deadline in self.deadlines if deadline.met_by is None]

    @cached_property
    def deadlines(self) -> list[Deadline]:
        pipeline = self.file.pipeline
        if self.is_broken or pipeline is None or pipeline.expect is None:
            return []
        return passed_deadlines(pipeline.expect, pipeline.source, self.arrivals, self._now)

    @cached_property
    def arrivals(self) -> list[Arrival]:
        if self.is_broken or self.file.pipeline is None or not self._services.has_ledger:
            return []
        return source_of(self._services, self.file.pipeline).arrivals()

    @cached_property
    def runs(self) -> list[RunRecord]:
        """The latest, newest first."""
        return self._services.ledger.runs.latest(self.name, _RECENT_RUNS) if self._services.has_ledger else []

    @property
    def last_load(self) -> datetime | None:
        number = self._services.ledger.loads.last_held(self.name) if self._services.has_ledger else None
        return datetime.fromtimestamp(number / 1000, UTC) if number else None

    @property
    def lag(self) -> int | None:
        """The messages that its last run left unread."""
        return next((run.result.get("lag") for run in self.runs if run.result), None)

    @cached_property
    def failed_files(self) -> dict[str, str | None]:
        """With the reason for each."""
        failed = self._services.ledger.files.with_status(self.name, "failed") if self._services.has_ledger else []
        return {file.path: file.error for file in failed}

    @cached_property
    def open_errors(self) -> int:
        return count_open_errors(self._services, self.name) if self._services.has_ledger else 0

    @cached_property
    def failure(self) -> str | None:
        """Why its sensor or its last run has failed, unless a file is at fault. It has no record's value."""
        if not self._services.has_ledger:
            return None
        ledger = self._services.ledger
        known, last = (
            ledger.pipelines.get(self.name),
            next(filter(self._counts, self.runs), None),
        )
        has_run_since = (
            last is not None
            and last.status in ("succeeded", "skipped")
            and last.started_at > (known.sensor_failed_at or 0)
        )
        if known.sensor_error and not has_run_since:
            return f"Its sensor fails. {known.sensor_error}"
        if last is None or last.status not in ("failed", "interrupted"):
            return None
        if last.status == "interrupted" or last.result is None:
            return "Its last run was killed."
        if any(file["status"] == "failed" for file in last.result["files"]):
            return None
        return (
            "Its last run failed on its data."
            if last.fault == "data"
            else f"Its last run failed. {last.result['error']}"
        )

    def _counts(self, run: RunRecord) -> bool:
        """Not one that an operator has stopped, nor a request that was refused to its sender."""
        is_request = self.file.pipeline is not None and self.file.pipeline.source.plugin.trigger == "request"
        if run.stopped or (is_request and run.fault in ("data", "conflict")):
            return False
        return run.result is not None

    def as_json(self) -> dict[str, Any]:
        return {
            "pipeline": self.name,
            "state": self.state,
            "late": [{"due": late.due.isoformat(), "fields": late.fields} for late in self.late],
            "failed_files": len(self.failed_files),
            "open_errors": self.open_errors,
            "failure": self.failure,
            "problems": list(map(str, self.file.problems)),
        }
