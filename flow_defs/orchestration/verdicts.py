"""Asset checks that change between runs. The sensor `flow_upkeep` reports them."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress

import dagster as dg

from flow_defs.ledger.runs import shows_life
from flow_defs.monitoring.status import PipelineStatus
from flow_defs.orchestration.checks import broken_definition, evaluation, last_evaluations, standing_outcomes
from flow_defs.orchestration.names import pipeline_key
from flow_defs.orchestration.own_runs import OwnRuns
from flow_defs.problems import FlowError
from flow_defs.services import Services


def new_verdicts(
    runs: OwnRuns, statuses: Sequence[PipelineStatus], cursor: str | None
) -> tuple[list[dg.AssetCheckEvaluation], str]:
    """Those that differ from what Dagster shows. The cursor spares a pipeline in which nothing has happened."""
    stamps, verdicts = json.loads(cursor or "{}"), []
    for status in statuses:
        with suppress(FlowError):
            stamp, file = _stamp(runs.services, status), status.file.document.file
            has_news = stamp is not None and stamp != stamps.get(file)
            # Dagster orders a run's verdicts by when it was launched, so one from now would hide them.
            if has_news and runs.unfinished_load(status.name) is None:
                verdicts += _differing(runs.instance, runs.services, status)
                stamps[file] = stamp
    return verdicts, json.dumps(stamps)


def _stamp(services: Services, status: PipelineStatus) -> str | None:
    """None while a run goes on, which reports them itself; and before anything has happened."""
    about: object = status.file.problems
    if not status.is_broken:
        last = services.ledger.runs.latest(status.name, 1)
        if any(map(shows_life, last)) or not (last or (status.file.pipeline and status.file.pipeline.expect)):
            return None
        about = (
            [run.run_id for run in last],
            status.failed_files,
            status.late,
            services.ledger.errors.count(status.name),
        )
    return hashlib.sha256(repr(about).encode()).hexdigest()[:8]


def _differing(
    instance: dg.DagsterInstance, services: Services, status: PipelineStatus
) -> list[dg.AssetCheckEvaluation]:
    if status.is_broken:
        return [broken_definition(services.project, status.file)]
    asset = pipeline_key(services.project, status.name)
    now = [evaluation(dg.AssetCheckKey(asset, name), outcome) for name, outcome in standing_outcomes(status)]
    shown = last_evaluations(instance, [verdict.asset_check_key for verdict in now])
    return [
        verdict
        for verdict in now
        if verdict.asset_check_key not in shown or shown[verdict.asset_check_key].metadata != verdict.metadata
    ]
