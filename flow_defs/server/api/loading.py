"""One request, from its body to its answer."""

import json
import logging
import uuid

import dagster as dg

from flow_defs.load.protocol import Loader
from flow_defs.orchestration.checks import evaluations
from flow_defs.orchestration.names import pipeline_key
from flow_defs.orchestration.reporting import result_metadata, target_events
from flow_defs.records.result import Result
from flow_defs.rejects.masking import Masks, shown_errors
from flow_defs.rejects.store import as_json, stored_errors
from flow_defs.services import Services
from flow_defs.sources.run import Request, Run
from flow_defs.spec.overrides import effective_runtime
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project

_STATUS_BY_FAULT = {None: 200, "data": 422, "conflict": 409, "outage": 503, "call": 500, "other": 500}
_ANSWERED = {
    "run_id",
    "status",
    "records_read",
    "records_filtered",
    "records_rejected",
    "records_flagged",
    "outputs",
    "files",
    "error",
}

log = logging.getLogger("flow_defs.api")


def answer(project: Project, pipeline: Pipeline, request: Request, instance: dg.DagsterInstance) -> tuple[int, str]:
    """The HTTP status and the JSON. It returns once the rows are committed."""
    runtime = effective_runtime(
        project, pipeline, {"content": {"encoding": request.encoding}} if request.encoding else {}
    )
    with Services(project) as services:
        run = Run(services, pipeline, runtime, str(uuid.uuid4()), request=request)
        result = Loader(run).run_to_end()
        errors = _error_records(services, pipeline, result) if "origin" in pipeline.runtime.errors.to else []
        # A request that is repeated gets the first one's result, which Dagster has already.
        if result.run_id == run.id:
            _show_in_dagster(instance, run, result)
    summary = json.dumps(result.model_dump(mode="json", include=_ANSWERED))
    return _STATUS_BY_FAULT[result.fault], f'{summary[:-1]}, "errors": [{", ".join(errors)}]}}'


def _error_records(services: Services, pipeline: Pipeline, result: Result) -> list[str]:
    if result.errors_file is None or services.error_store.entry(result.errors_file) is None:
        return []
    with services.sql() as sql:
        query = f"{stored_errors(services, sql, result.errors_file)} ORDER BY place, derived"
        masks = Masks.of(services.project, pipeline.name)
        return [as_json(error) for errors in sql.records(query) for error in shown_errors(errors, masks)]


def _show_in_dagster(instance: dg.DagsterInstance, run: Run, result: Result) -> None:
    if result.status != "succeeded":
        log.warning("%s: %s", run.pipeline.name, result.error)
        return
    try:
        instance.report_runless_asset_event(
            dg.AssetMaterialization(pipeline_key(run.pipeline.name), "A request.", result_metadata(result))
        )
        for event in target_events(run.services, run.pipeline.name, result):
            instance.report_runless_asset_event(event)
        for check in evaluations(run, result):
            assert check.asset_key and check.check_name
            instance.report_runless_asset_event(
                dg.AssetCheckEvaluation(
                    check.asset_key, check.check_name, check.passed, check.metadata, severity=check.severity
                )
            )
    except Exception as error:
        # The rows are committed. An error now would only make the sender send them again.
        log.warning("%s: the load is not shown in Dagster, because of a %s.", run.pipeline.name, type(error).__name__)
