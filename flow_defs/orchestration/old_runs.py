"""`upkeep.run_days`: a stream's sensor starts thousands of runs a day, and Dagster would keep each for ever."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg

from flow_defs.orchestration.names import CHORE_JOB, TRIGGER_TAG, prefixed
from flow_defs.spec.project import Project

_RUNS_AT_ONCE = 200


def remove_old_runs(instance: dg.DagsterInstance, project: Project) -> int:
    """Only from the project's own instance. Each job's last run stays, since its assets show that."""
    home = Path(instance.root_directory).resolve()
    if home != (project.state_folder / "dagster").resolve():
        return 0
    before = datetime.now(UTC) - timedelta(days=project.settings.upkeep.run_days)
    streams = (name for name, pipeline in project.pipelines.items() if pipeline.source.plugin.trigger == "stream")
    removed = 0
    for name, tags in {CHORE_JOB: {}, **{name: {TRIGGER_TAG: "sensor"} for name in streams}}.items():
        job = prefixed(project, name)
        successes = dg.RunsFilter(job_name=job, statuses=[dg.DagsterRunStatus.SUCCESS], tags=tags)
        last = instance.get_run_ids(successes, limit=1)
        old = dg.RunsFilter(job_name=job, statuses=successes.statuses, tags=tags, updated_before=before)
        while run_ids := set(instance.get_run_ids(old, limit=_RUNS_AT_ONCE)) - set(last):
            for run_id in run_ids:
                _remove(instance, home, run_id)
            removed += len(run_ids)
    return removed


def _remove(instance: dg.DagsterInstance, home: Path, run_id: str) -> None:
    """Dagster leaves a deleted run's logs, and its emptied database."""
    shutil.rmtree(home / "storage" / run_id, ignore_errors=True)
    instance.delete_run(run_id)
    for file in (f"{run_id}.db{suffix}" for suffix in ("", "-wal", "-shm")):
        (home / "history" / "runs" / file).unlink(missing_ok=True)
