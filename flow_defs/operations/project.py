"""`flow_defs.open_project`: a project from Python, as in a test."""

import json
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from flow_defs.operations import files, running, tables
from flow_defs.operations.errors import ErrorFilter, OpenErrors
from flow_defs.orchestration.compiler import check_project
from flow_defs.problems import UsageError
from flow_defs.records.result import Result
from flow_defs.rejects.masking import Masks, shown_errors
from flow_defs.rejects.store import as_json
from flow_defs.services import Services
from flow_defs.spec.overrides import Overrides
from flow_defs.spec.project import find_project, read_project


class FlowProject:
    """Each call reads the project's files as they are then. A mistake in those or in the call raises FlowError."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def run(self, name: str, parameters: Mapping[str, Any] | None = None) -> Result:
        """Runs its Dagster job, as `flow run` does. A run that fails has the status `failed`, and raises nothing."""
        overrides = _by_section(parameters or {})
        project, shapes = check_project(self.root, name, overrides)
        return running.run(project, shapes, name, overrides, lambda note: None)

    def table(self, name: str) -> Any:
        """A target's rows, as a `pyarrow.Table`."""
        with self._services() as services:
            return tables.as_arrow(services, name)

    def errors(self, name: str, *, reveal: bool = False) -> list[dict[str, Any]]:
        """The open error records, as in `flow errors --json`."""
        with self._services() as services, services.sql() as sql:
            services.project.file(name)
            masks = None if reveal else Masks.of(services.project, name)
            shown = shown_errors(OpenErrors(services, sql, name).records(ErrorFilter()), masks)
            return [json.loads(as_json(error), parse_float=Decimal) for error in shown]

    def files(self, name: str) -> list[dict[str, Any]]:
        """As of the last sync or run, as in `flow files --json`."""
        with self._services() as services:
            known = files.known_files(services, name, files.file_filters({}, name))
            return [files.described(file, services.project) for file in known]

    def _services(self) -> Services:
        return Services(read_project(self.root), leaves_no_trace=True)


def open_project(path: Path | str | None = None) -> FlowProject:
    """`path` is its folder; without it, FLOW_PROJECT or the nearest flow.yaml."""
    root = find_project(path)
    read_project(root)
    return FlowProject(root)


def _by_section(parameters: Mapping[str, Any]) -> Overrides:
    overrides: Overrides = {}
    for key, value in parameters.items():
        section, dot, name = key.partition(".")
        if not (dot or isinstance(value, Mapping)):
            raise UsageError(f"Write the parameter '{key}' as section.field, such as errors.mode.")
        overrides.setdefault(section, {}).update({name: value} if dot else value)
    return overrides
