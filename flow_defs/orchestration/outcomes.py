"""What a pipeline's ops tell Dagster when its run ends."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dagster as dg
from dagster._core.events import EngineEventData

from flow_defs.monitoring.links import console_link
from flow_defs.orchestration.checks import evaluations
from flow_defs.orchestration.names import pipeline_key
from flow_defs.orchestration.partitions import days_of_run
from flow_defs.orchestration.reporting import (
    CONSOLE,
    NOTHING_NEW,
    closing_summary,
    days_touched,
    result_metadata,
    source_event,
    target_events,
)
from flow_defs.problems import FlowError, some
from flow_defs.records.result import Result
from flow_defs.services import Services
from flow_defs.sources.opening import source_of
from flow_defs.sources.run import Run
from flow_defs.spec.pipeline import Pipeline


def report(context: dg.OpExecutionContext, run: Run, result: Result) -> Iterator[Any]:
    """For the commit op, which has the asset and its checks as outputs."""
    project, pipeline = run.services.project, run.pipeline
    for note in result.notes:
        context.log.info(note)
    for warning in result.warnings:
        context.log.warning(warning)
    if result.status == "succeeded":
        yield from _materializations(context, run, result)
    elif result.status == "skipped":
        yield from _nothing_new(context, run, result)
    with suppress(FlowError):
        if observation := source_of(run.services, pipeline).observe(result):
            context.log_event(source_event(project, pipeline, observation))
    for check in evaluations(context.instance, run.services, pipeline, result, run.runtime.errors):
        yield dg.AssetCheckResult(
            asset_key=check.asset_key,
            check_name=check.check_name,
            passed=check.passed,
            metadata=check.metadata,
            severity=check.severity,
            description=check.description,
        )
    # The run's page opens at its last events.
    if link := console_link(project, f"pipelines/{pipeline.name}/runs/{run.id}"):
        shown = {"console": dg.MetadataValue.url(link)}
        context.instance.report_engine_event(CONSOLE, context.run, EngineEventData(shown))
    if result.load:
        context.log.info(closing_summary(pipeline.name, result))
    if result.status == "failed":
        raise _failure(result)


def early_failure(context: dg.OpExecutionContext, services: Services, pipeline: Pipeline, result: Result) -> dg.Failure:
    """For an op before the commit, which will not run."""
    for check in evaluations(context.instance, services, pipeline, result, pipeline.runtime.errors):
        context.log_event(check)  # type: ignore[arg-type]
    return _failure(result)


def _materializations(context: dg.OpExecutionContext, run: Run, result: Result) -> Iterator[Any]:
    name = run.pipeline.name
    parameters = dg.MetadataValue.json(run.runtime.model_dump(mode="json"))
    yield dg.Output(None, "result", metadata=result_metadata(result) | {"parameters": parameters})
    for day in days_touched(run.services, name, result):
        if day not in days_of_run(context.run.tags):
            yield dg.AssetMaterialization(pipeline_key(run.services.project, name), partition=day)
    yield from target_events(run.services, name, result)


def _nothing_new(context: dg.OpExecutionContext, run: Run, result: Result) -> Iterator[Any]:
    pipeline, project = run.pipeline, run.services.project
    days = days_of_run(context.run.tags)
    if pipeline.partitions and days and _are_loaded(run, days):
        # To a backfill, a partition that is not materialized has failed.
        context.log.info(f"The files of {some(days)} are loaded already. To load them again, set reprocess.reset.")
        unchanged = {name: {"written": 0} for name in project.settings.with_histories(pipeline.target_names)}
        yield from _materializations(context, run, result.model_copy(update={"outputs": unchanged, "days": days}))
        return
    why = f"{NOTHING_NEW} {_why_not(run)}".strip()
    context.log.info(why)
    context.log_event(dg.AssetObservation(pipeline_key(project, pipeline.name), why, {"skipped": why}))


def _are_loaded(run: Run, days: list[str]) -> bool:
    """Each has files, and none of them waits."""
    day_of = source_of(run.services, run.pipeline).day_of
    files = [file for file in run.services.ledger.files.all(run.pipeline.name) if day_of(file.path) in days]
    loaded = {day_of(file.path) for file in files if file.is_loaded}
    return loaded == set(days) and not any(file.status in ("pending", "failed") for file in files)


def _why_not(run: Run) -> str:
    if run.runtime.reprocess.replay:
        return "No error record is open."
    if not run.pipeline.source.plugin.lists_files:
        return ""
    if run.runtime.files.days:
        return "No file of that day waits. Its partition stays as it is; if that is missing, a backfill ends as failed."
    with suppress(FlowError):
        if not run.services.ledger.files.counts(run.pipeline.name).get("processed"):
            return f"No file waits at {run.pipeline.source.label}."
    return "To load a file again that is loaded already, choose it with files.select and set reprocess.reset."


def _failure(result: Result) -> dg.Failure:
    return dg.Failure(result.error, metadata=result_metadata(result) if result.load else {}, allow_retries=False)
