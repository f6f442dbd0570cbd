"""The Component for `dg` projects. `dg` imports this module to list it, so the rest is imported on use."""

import os
from pathlib import Path

import dagster as dg
from pydantic import BaseModel, Field


class FlowDefsScaffoldParams(BaseModel):
    flow_project: str | None = Field(None, description="An existing Flow Defs project. Without it, one is started.")


class FlowDefsScaffolder(dg.Scaffolder[FlowDefsScaffoldParams]):
    @classmethod
    def get_scaffold_params(cls) -> type[FlowDefsScaffoldParams]:
        return FlowDefsScaffoldParams

    def scaffold(self, request: dg.ScaffoldRequest[FlowDefsScaffoldParams]) -> None:
        from flow_defs.cli.init import write_starter
        from flow_defs.spec.project import find_project

        folder = (request.target_path.parent if request.append else request.target_path).resolve()
        if request.params.flow_project is None:
            write_starter(folder)
        project = find_project(request.params.flow_project or folder)
        dg.scaffold_component(request, {"project": Path(os.path.relpath(project, folder)).as_posix()})


@dg.scaffold_with(FlowDefsScaffolder)
class FlowDefsComponent(dg.Component, dg.Model, dg.Resolvable):
    """The ingestion pipelines of a Flow Defs project: their assets, jobs, sensors, schedules and checks."""

    project: str = Field(".", description="The folder that holds flow.yaml, relative to this file.")
    key_prefix: str | None = Field(None, description="In front of its asset keys and names, beside other projects.")

    def customize(self, spec: dg.AssetSpec) -> dg.AssetSpec:
        """A subclass may change each asset's spec."""
        return spec

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        from flow_defs.definitions import load_definitions

        folder = (context.path.parent if context.path.is_file() else context.path) / self.project
        return load_definitions(folder, key_prefix=self.key_prefix or (), customize=self.customize)
