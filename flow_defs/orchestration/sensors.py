"""Each pipeline's sensor: it keeps the view of the source current, and launches a run when there is something new."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice

import dagster as dg

from flow_defs.load.plan import definition_digest
from flow_defs.orchestration.chores import chore_request, may_request
from flow_defs.orchestration.config import with_parameters
from flow_defs.orchestration.names import TRIGGER_TAG
from flow_defs.orchestration.own_runs import OwnRuns, loads_pipeline
from flow_defs.orchestration.reaping import reap_dead_runs
from flow_defs.orchestration.reporting import file_table, lag_observation
from flow_defs.problems import FlowError, plural, some
from flow_defs.services import Services
from flow_defs.sources.files.owed import waits_in_archive
from flow_defs.sources.files.selection import narrowed, unfinished
from flow_defs.sources.files.sync import sync_until
from flow_defs.sources.owed import owed_loads
from flow_defs.spec.options import backoff_seconds
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project

_RECENT_RUNS = 6
# Dagster ends a tick after 60 s.
_HASHING_SECONDS = 15


@dataclass(frozen=True)
class _Look:
    is_due: bool
    says: str
    observation: dg.AssetObservation | None = None
    chore: dg.RunRequest | None = None


def automatic_run(pipeline: Pipeline, trigger: str) -> dg.RunRequest:
    leaves_failed = pipeline.source.kind == "files" and "include_failed" not in pipeline.runtime.files.model_fields_set
    config = with_parameters(pipeline, {"files": {"include_failed": False}}) if leaves_failed else {}
    # No run key: a failed run would use it up. The ledger is what keeps anything from loading twice.
    return dg.RunRequest(run_config=config, tags={TRIGGER_TAG: trigger})


def sensor_for(
    project: Project, pipeline: Pipeline, job: dg.JobDefinition, chore_job: dg.JobDefinition
) -> dg.SensorDefinition | None:
    kind = pipeline.source.kind
    if kind == "http" or (kind == "table" and not pipeline.watches):
        return None
    look, watching = _LOOKS[kind]

    def tick(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            with Services(project) as services:
                runs = OwnRuns(context, services)
                seen = look(runs, pipeline)
                obstacle = _obstacle(runs, pipeline) if seen.is_due and pipeline.watches else None
        except FlowError as error:
            message = project.secrets.redact(str(error))
        else:
            # The cursor only spares the asset from equal observations.
            digest = hashlib.sha256(repr(seen.observation).encode()).hexdigest()[:16]
            events = [seen.observation] if seen.observation and digest != context.cursor else []
            requests = [seen.chore] if seen.chore else []
            if seen.is_due and pipeline.watches and not obstacle:
                requests.append(automatic_run(pipeline, "sensor").with_replaced_attrs(job_name=pipeline.name))
            skip_reason = None if requests else f"{seen.says} {obstacle or ''}".strip()
            return dg.SensorResult(requests, skip_reason=skip_reason, cursor=digest, asset_events=events)
        raise dg.Failure(message)

    return dg.SensorDefinition(
        f"{pipeline.name}_{'events' if kind == 'topics' else 'sync'}",
        evaluation_fn=tick,
        jobs=[job, chore_job] if kind == "files" else [job],
        minimum_interval_seconds=5 if pipeline.watches else 30,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=watching + (", and launches a run when there is something new." if pipeline.watches else "."),
    )


def _look_at_files(runs: OwnRuns, pipeline: Pipeline) -> _Look:
    services = runs.services
    is_free = may_request(runs, "sync", pipeline.name)
    # While a run has the hashing, a tick would only repeat it.
    deadline = time.monotonic() + (_HASHING_SECONDS if is_free else 0)
    unhashed = sync_until(services, pipeline, pipeline.runtime, deadline).unhashed
    seen = _look_at_file_list(services, pipeline)
    if not unhashed:
        return seen
    # A run that does not sync would overwrite from only some of the files that changed.
    is_held = pipeline.overwrites and not pipeline.runtime.files.sync
    return replace(
        seen,
        is_due=seen.is_due and not is_held,
        says=f"{seen.says} Still comparing {some(unhashed)} with what was loaded.",
        chore=chore_request(services.project, "sync", pipeline.name) if is_free else None,
    )


def _look_at_file_list(services: Services, pipeline: Pipeline) -> _Look:
    wanted, files = pipeline.runtime.files, services.ledger.files
    pending = narrowed(files.with_status(pipeline.name, "pending"), wanted)
    unsettled, waiting = unfinished(services.system_store(pipeline.source.system), pending, wanted.settle_seconds)
    failed = [row.path for row in files.with_status(pipeline.name, "failed")] if pipeline.overwrites and pending else []
    observation = file_table(services, pipeline)
    if waits_in_archive(services, pipeline):
        return _Look(True, "A table is owed files that are in the archive.", observation)
    if failed:
        return _Look(False, f"The overwrite is held back by the failed {some(failed)}.", observation)
    if unsettled and (pipeline.overwrites or len(unsettled) == len(pending)):
        return _Look(False, " ".join(waiting), observation)
    return _Look(bool(pending), f"{plural(len(pending), 'file')} pending.", observation)


def _look_at_table(runs: OwnRuns, pipeline: Pipeline) -> _Look:
    from flow_defs.sources.tables.source import has_news

    is_due = has_news(runs.services, pipeline)
    return _Look(is_due, f"{pipeline.source.table} has {'changed' if is_due else 'not changed'}.")


def _look_at_topics(runs: OwnRuns, pipeline: Pipeline) -> _Look:
    from flow_defs.sources.topics.offsets import open_consumer, survey

    services = runs.services
    with open_consumer(services, pipeline) as consumer:
        standings = survey(services, pipeline, consumer)
    lag = sum(standing.lag for standing in standings)
    idle_seconds, latest = pipeline.runtime.batch.idle_seconds, services.ledger.runs.latest(pipeline.name, 1)
    is_idle = idle_seconds >= 0 and (not latest or time.time() - (latest[0].ended_at or 0) >= idle_seconds)
    partitions = [{"topic": s.topic, "partition": s.partition, "next offset": s.next, "lag": s.lag} for s in standings]
    is_owed = bool(owed_loads(services, pipeline))
    is_due = lag > 0 or is_idle or is_owed or any(standing.is_lost for standing in standings)
    return _Look(is_due, f"{plural(lag, 'message')} waiting.", lag_observation(pipeline, lag, partitions))


_LOOKS: dict[str, tuple[Callable[[OwnRuns, Pipeline], _Look], str]] = {
    "files": (_look_at_files, "Keeps the file list current"),
    "table": (_look_at_table, "Watches the source table"),
    "topics": (_look_at_topics, "Reads the topics' offsets"),
}


def _obstacle(runs: OwnRuns, pipeline: Pipeline) -> str | None:
    services = runs.services
    reap_dead_runs(runs)
    for record in runs.unfinished():
        if loads_pipeline(record.dagster_run, pipeline.name):
            return f"Run {record.dagster_run.run_id} has not finished."
    definition = definition_digest(services.project, pipeline)
    last = next((run for run in services.ledger.runs.latest(pipeline.name, 1) if run.definition == definition), None)
    failed_on_data = last and last.status == "failed" and last.result["fault"] == "data"
    # A file at fault steps aside. A message, a row or an archived copy cannot, so every run would fail on it again.
    if last and failed_on_data and (pipeline.source.kind != "files" or waits_in_archive(services, pipeline)):
        return f"The last run failed on its data. Change the pipeline, or run it by hand. {last.result['error']}"
    # A run may also fail before it reaches the ledger, as when its image is wrong.
    launched = list(islice(runs.matching(dg.RunsFilter(job_name=pipeline.name)), _RECENT_RUNS))
    streak = 0
    for record in launched:
        ended = services.ledger.runs.get(pipeline.name, record.dagster_run.run_id)
        is_settled_by_now = ended and (ended.definition != definition or (ended.result or {}).get("fault") == "data")
        if record.dagster_run.status != dg.DagsterRunStatus.FAILURE or is_settled_by_now:
            break
        streak += 1
    wait = (launched[0].end_time or 0) + backoff_seconds(streak) - time.time() if streak else 0
    return f"The last run failed; the next starts in {wait:.0f} s." if wait > 0 else None
