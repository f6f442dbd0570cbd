"""The Dagster instance that `flow run`, `flow dev` and `flow api` share, so that they have one history."""

import fcntl
import os
from pathlib import Path

import dagster as dg

from flow_defs.services import make_state_folder
from flow_defs.spec.project import Project

LOCATION_NAME = "flow_defs"
# Without a log level, each step in a process of its own would announce itself at the terminal.
_DEFAULT_SETTINGS = "telemetry: {enabled: false}\nnux: {enabled: false}\npython_logs: {python_log_level: INFO}\n"


def dagster_home(project: Project) -> Path:
    """DAGSTER_HOME if it is set. Otherwise .flow/dagster, with the project's dagster.yaml if it has one."""
    if chosen := os.environ.get("DAGSTER_HOME"):
        return Path(chosen).expanduser()
    make_state_folder(project)
    home = project.state_folder / "dagster"
    home.mkdir(exist_ok=True)
    own, settings = project.root / "dagster.yaml", home / "dagster.yaml"
    wanted = own.read_text() if own.is_file() else _DEFAULT_SETTINGS
    if not settings.is_file() or settings.read_text() != wanted:
        draft = home / f".dagster.{os.getpid()}"
        draft.write_text(wanted)
        draft.replace(settings)
    return home


def open_instance(project: Project) -> dg.DagsterInstance:
    home = dagster_home(project)
    home.mkdir(parents=True, exist_ok=True)
    # Dagster's SQLite storage breaks if two processes create it at the same moment.
    with (home / ".opening").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        instance = dg.DagsterInstance.from_config(str(home))
        instance.get_runs(limit=1)
        return instance
