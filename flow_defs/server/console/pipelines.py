"""The list of pipelines, one pipeline, and one of its runs."""

from dataclasses import dataclass

from starlette.responses import Response

from flow_defs.ledger.records import RunRecord
from flow_defs.ledger.runs import shows_life
from flow_defs.monitoring.status import PipelineStatus
from flow_defs.operations.audit import latest_acts
from flow_defs.records.result import Result
from flow_defs.server.access.roles import Role
from flow_defs.server.console.visit import Visit
from flow_defs.spec.project import PipelineFile

_STATES = ("broken", "failed", "late", "ok")
_PIPELINES_ON_A_PAGE, _ACTS_SHOWN = 200, 20


@dataclass(frozen=True)
class ShownRun:
    record: RunRecord

    @property
    def result(self) -> Result | None:
        return Result.model_validate(self.record.result) if self.record.result else None

    @property
    def status(self) -> str:
        return self.record.status or ("running" if shows_life(self.record) else "interrupted")


def listing(visit: Visit) -> Response:
    visible = [file for file in visit.project.files if visit.rights.holds(Role.VIEWER, [file.name])]
    words = (visit.text("q") or "").casefold().split()
    found = [PipelineStatus(visit.services, file) for file in visible if all(_has(file, word) for word in words)]
    found.sort(key=lambda status: (_STATES.index(status.state), status.name))
    paging = visit.paging(len(found), _PIPELINES_ON_A_PAGE)
    return visit.page(
        "pipelines.html",
        statuses=found[paging.offset : paging.offset + paging.size],
        paging=paging,
        has_any=bool(visible),
        tags=sorted({tag for file in visible for tag in file.tags}),
    )


def _has(file: PipelineFile, word: str) -> bool:
    tags = [tag.casefold() for tag in file.tags]
    if word.startswith("tag:"):
        return word.removeprefix("tag:") in (tag.replace(" ", "_") for tag in tags)
    alias = file.pipeline.alias if file.pipeline else None
    return any(word in text for text in (file.name.casefold(), (alias or "").casefold(), *tags))


def overview(visit: Visit) -> Response:
    status = PipelineStatus(visit.services, visit.project.file(visit.name))
    runs = [run for run in map(ShownRun, status.runs) if run.result or run.status == "running"]
    acts = [] if status.is_broken else latest_acts(visit.services, visit.name, _ACTS_SHOWN)
    return visit.page("overview.html", status=status, runs=runs, acts=acts)


def one_run(visit: Visit) -> Response:
    visit.project.file(visit.name)
    run_id = visit.request.path_params["run_id"]
    # In this order, since it may end in between.
    has_ended = visit.launcher.has_ended(run_id)
    record = visit.services.ledger.runs.get(visit.name, run_id)
    run = record and ShownRun(record)
    status = run.status if run else "unknown" if has_ended else "queued"
    return visit.page("one_run.html", run_id=run_id, status=status, result=run.result if run else None)
