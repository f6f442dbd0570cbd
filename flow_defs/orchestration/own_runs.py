"""Which runs of a Dagster instance are this project's. Other code locations and projects may use the same names."""

import hashlib
from collections.abc import Iterator

import dagster as dg

from flow_defs.orchestration import names
from flow_defs.orchestration.images import planned_tags
from flow_defs.orchestration.instance import LOCATION_NAME
from flow_defs.services import Services
from flow_defs.spec.places import resolved
from flow_defs.spec.project import Project

_Status = dg.DagsterRunStatus
_UNFINISHED = [_Status.QUEUED, _Status.NOT_STARTED, _Status.STARTING, _Status.STARTED, _Status.CANCELING]
_PAGE = 100
# Of the runs that match a filter, others' included. It keeps a tick short.
_MOST_PAGES = 20


def project_tags(project: Project) -> dict[str, str]:
    """A project is known by its warehouse, which holds its journal and is the same on all of its machines."""
    warehouse = resolved(project.settings.warehouse, project.root)
    return {names.PROJECT_TAG: hashlib.sha256(warehouse.encode()).hexdigest()[:16]}


def loads_pipeline(project: Project, run: dg.DagsterRun, pipeline: str) -> bool:
    """By name alone, so only for a run that is known to be this project's."""
    is_selected = names.pipeline_key(project, pipeline) in (run.asset_selection or ())
    return is_selected or run.job_name == names.prefixed(project, pipeline)


class OwnRuns:
    def __init__(self, context: dg.SensorEvaluationContext | dg.OpExecutionContext, services: Services) -> None:
        self._context = context
        self.services = services
        self._project = project_tags(services.project)[names.PROJECT_TAG]
        if isinstance(context, dg.SensorEvaluationContext):
            origin = context.code_location_origin
            self._location = origin.location_name if origin else None
        else:
            self._location = _location_of(context.run)

    @property
    def instance(self) -> dg.DagsterInstance:
        """A sensor opens it on first use, which costs more than all the rest of an idle tick."""
        return self._context.instance

    def unfinished(self) -> Iterator[dg.RunRecord]:
        return self.matching(dg.RunsFilter(statuses=_UNFINISHED))

    def unfinished_load(self, pipeline: str) -> dg.DagsterRun | None:
        runs = (record.dagster_run for record in self.unfinished())
        return next((run for run in runs if loads_pipeline(self.services.project, run, pipeline)), None)

    def matching(self, filters: dg.RunsFilter) -> Iterator[dg.RunRecord]:
        """Newest first."""
        cursor = None
        for _ in range(_MOST_PAGES):
            page = self.instance.get_run_records(filters, limit=_PAGE, cursor=cursor)
            yield from (record for record in page if self._is_own(record.dagster_run))
            if len(page) < _PAGE:
                return
            cursor = page[-1].dagster_run.run_id

    def _is_own(self, run: dg.DagsterRun) -> bool:
        if self.services.ledger.runs.of_run(run.run_id):
            return True
        # From here on, the run has not reached the ledger: it is queued, or failed early.
        location = _location_of(run)
        if location and self._location and location != self._location:
            return False
        project = self.services.project
        pipelines = [file.name for file in project.files if loads_pipeline(project, run, file.name)]
        if not pipelines and run.job_name != names.prefixed(project, names.CHORE_JOB):
            return False
        # The tag is on the ops, because a run from the asset page has none of the job's.
        steps = planned_tags(self.instance, run)
        projects = {tags[names.PROJECT_TAG] for tags in steps if names.PROJECT_TAG in tags}
        if projects:
            return self._project in projects
        # An earlier release set no tag.
        return location == (self._location or LOCATION_NAME)


def _location_of(run: dg.DagsterRun) -> str | None:
    """None for `flow run`, which no code location launched."""
    return run.remote_job_origin.location_name if run.remote_job_origin else None
