"""The runs that a pipeline's `retry` asks for, after one of its runs has failed."""

import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, cast

import dagster as dg

from flow_defs.ledger.records import RunRecord
from flow_defs.orchestration import names
from flow_defs.orchestration.config import with_parameters
from flow_defs.orchestration.own_runs import OwnRuns, loads_pipeline
from flow_defs.orchestration.partitions import RANGE_TAGS
from flow_defs.spec.options import backoff_seconds
from flow_defs.spec.pipeline import Pipeline

_OLDEST_FAILURE_RETRIED = timedelta(days=1)
_MOST_FAILURES = 200


def retry_requests(runs: OwnRuns, pipelines: Mapping[str, Pipeline]) -> Iterator[dg.RunRequest]:
    if not pipelines:
        return
    for run, attempt in _failures_due_for_retry(runs):
        ended = {record.pipeline: record for record in runs.services.ledger.runs.of_run(run.run_id)}
        for name, pipeline in pipelines.items():
            has_failed = _has_failed(ended[name]) if name in ended else loads_pipeline(runs.services.project, run, name)
            if has_failed and pipeline.retry.allows(attempt) and (request := _request(runs, run, pipeline, attempt)):
                yield request


def _failures_due_for_retry(runs: OwnRuns) -> Iterator[tuple[dg.DagsterRun, int]]:
    """Each with the number of its next attempt."""
    since = datetime.now(UTC) - _OLDEST_FAILURE_RETRIED
    failures = runs.matching(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], updated_after=since))
    chores = names.prefixed(runs.services.project, names.CHORE_JOB)
    loads = (record for record in failures if record.dagster_run.job_name != chores)
    for record in islice(loads, _MOST_FAILURES):
        run = record.dagster_run
        # `flow run` waits and tries again by itself, and Dagster's own run retries go first.
        is_from_flow_run = names.PROCESS_TAG in run.tags and run.parent_run_id is None
        if is_from_flow_run or run.tags.get("dagster/will_retry") == "true":
            continue
        attempt = int(run.tags.get(names.ATTEMPT_TAG, 0)) + 1
        if time.time() >= (record.end_time or 0) + backoff_seconds(attempt):
            yield run, attempt


def _has_failed(run: RunRecord) -> bool:
    """In a way that another try could change."""
    return not run.stopped and run.status not in ("succeeded", "skipped") and run.fault != "call"


def _request(runs: OwnRuns, failed: dg.DagsterRun, pipeline: Pipeline, attempt: int) -> dg.RunRequest | None:
    name, job = pipeline.name, names.prefixed(runs.services.project, pipeline.name)
    parameters = dict(cast(Any, failed.run_config).get("ops", {}).get(job, {}).get("config", {}))
    # A reset is not repeated, and a replay is not retried at all.
    if parameters.pop("reprocess", {}).get("replay"):
        return None
    tags = {names.RETRY_OF_TAG: failed.run_id, names.PIPELINE_TAG: names.prefixed(runs.services.project, name)}
    if runs.instance.get_runs_count(dg.RunsFilter(tags=tags)):
        return None
    tags[names.ATTEMPT_TAG] = str(attempt)
    # A run that failed before it chose its files leaves that to its retry, which must let them settle too.
    if trigger := failed.tags.get(names.TRIGGER_TAG):
        tags[names.TRIGGER_TAG] = trigger
    tags |= {tag: failed.tags[tag] for tag in RANGE_TAGS if tag in failed.tags}
    config, day = with_parameters(runs.services.project, pipeline, parameters), failed.tags.get(names.PARTITION_TAG)
    return dg.RunRequest(
        f"{name}:{failed.run_id}", config, tags, job_name=job, partition_key=day if pipeline.partitions else None
    )
