"""A project as a Dagster workspace."""

import os
from pathlib import Path

import yaml

from flow_defs.orchestration.instance import LOCATION_NAME, dagster_home, open_instance
from flow_defs.services import make_state_folder
from flow_defs.spec.project import Project


def enter_workspace(project: Project) -> Path:
    """Writes the workspace file, and sets the variables by which Dagster's processes find the project and history."""
    # Made once here, before two processes race to make it.
    open_instance(project).dispose()
    make_state_folder(project)
    location = {
        "module_name": "flow_defs.definitions",
        "location_name": LOCATION_NAME,
        "working_directory": str(project.root),
    }
    workspace = project.state_folder / "workspace.yaml"
    workspace.write_text(yaml.safe_dump({"load_from": [{"python_module": location}]}))
    os.environ.update(DAGSTER_HOME=str(dagster_home(project)), FLOW_PROJECT=str(project.root))
    return workspace
