"""A month of a pipeline's deliveries."""

import calendar
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

from starlette.responses import Response

from flow_defs.monitoring.status import PipelineStatus
from flow_defs.server.console.visit import Visit
from flow_defs.sources.source import Arrival
from flow_defs.spec.pipeline import Pipeline

_STATES = ("missing", "late", "loaded")
_MOST_SHOWN, _MOST_RUNS = 200, 1000


@dataclass(frozen=True)
class ShownDelivery:
    day: date
    state: Literal["missing", "late", "loaded"]
    name: str
    due: datetime | None = None
    loaded_at: float | None = None
    records: int | None = None


def month(visit: Visit) -> Response:
    pipeline = visit.pipeline
    zone = ZoneInfo(pipeline.expect.timezone) if pipeline.expect else UTC
    every = sorted(_deliveries(visit, zone), key=lambda one: (one.day, one.loaded_at or 0, one.name))
    today = datetime.now(zone).date()
    first = (every[-1].day if every else today).replace(day=1)
    with suppress(ValueError):
        first = min(max(date.fromisoformat(f"{visit.text('month')}-01"), date(1970, 1, 1)), date(9000, 1, 1))
    by_day: dict[date, list[ShownDelivery]] = defaultdict(list)
    of_month = [one for one in every if one.day.replace(day=1) == first]
    for one in sorted(of_month, key=lambda one: _STATES.index(one.state)):
        by_day[one.day].append(one)
    shown = of_month[-_MOST_SHOWN:]
    return visit.page(
        "deliveries.html",
        first=first,
        today=today,
        weeks=calendar.Calendar().monthdatescalendar(first.year, first.month),
        before=f"{first - timedelta(1):%Y-%m}",
        after=f"{first + timedelta(31):%Y-%m}",
        by_day=by_day,
        deliveries=shown,
        total=len(of_month),
        most_records=max((one.records or 0 for one in shown), default=0),
    )


def _deliveries(visit: Visit, zone: tzinfo) -> Iterator[ShownDelivery]:
    pipeline, status = visit.pipeline, PipelineStatus(visit.services, visit.project.file(visit.name))
    field = _date_field(pipeline)
    deadlines = {id(deadline.met_by): deadline.due for deadline in status.deadlines if deadline.met_by}
    for deadline in status.late:
        yield ShownDelivery(
            _day(deadline.fields.get(field)) or deadline.due.date(), "missing", deadline.which, deadline.due
        )
    for arrival in status.arrivals if pipeline.source.plugin.lists_files or pipeline.expect else _loads(visit):
        due = deadlines.get(id(arrival))
        day = _day(arrival.fields.get(field)) or (due or datetime.fromtimestamp(arrival.loaded_at, zone)).date()
        is_late = due is not None and arrival.loaded_at > due.timestamp()
        yield ShownDelivery(
            day, "late" if is_late else "loaded", arrival.name or "a load", due, arrival.loaded_at, arrival.records
        )


def _loads(visit: Visit) -> list[Arrival]:
    runs = visit.services.ledger.runs.latest(visit.name, _MOST_RUNS)
    results = ((run.started_at, run.result) for run in runs if run.result and run.status == "succeeded")
    return [Arrival(started_at, {}, records=result["records_read"]) for started_at, result in results]


def _date_field(pipeline: Pipeline) -> str:
    if pipeline.expect:
        return pipeline.expect.date or ""
    dates = (name for name, kind in pipeline.source.path_fields.items() if kind in ("date", "timestamp"))
    return pipeline.partitions.daily if pipeline.partitions else next(dates, "")


def _day(value: object) -> date | None:
    """A year or a month stands for its first day."""
    with suppress(ValueError):
        return date.fromisoformat(f"{value}-01-01"[: len("2026-01-31")])
    return None
