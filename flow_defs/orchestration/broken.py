"""A pipeline whose file has mistakes keeps an asset and a job, which fail and say where."""

import keyword
import re
from collections.abc import Iterator
from typing import Any

import dagster as dg

from flow_defs.orchestration.assets import broken_spec
from flow_defs.orchestration.checks import DEFINITION_VALID, broken_definition
from flow_defs.orchestration.names import prefixed
from flow_defs.spec.pipeline import TAKEN_NAMES
from flow_defs.spec.project import PipelineFile, Project


def broken_asset(project: Project, file: PipelineFile, spec: dg.AssetSpec) -> dg.AssetsDefinition:
    check = dg.AssetCheckSpec(DEFINITION_VALID, asset=spec.key, description="The pipeline's file has no mistake.")

    @dg.multi_asset(name=f"_{_by_its_file(project, file)}", specs=[spec], check_specs=[check])
    def fail() -> Iterator[Any]:
        verdict = broken_definition(project, file)
        yield dg.AssetCheckResult(passed=False, metadata=verdict.metadata, severity=verdict.severity)
        raise dg.Failure(project.secrets.redact("\n".join(map(str, file.problems))), allow_retries=False)

    return fail


def broken_job(project: Project, file: PipelineFile) -> Any:
    """Under the pipeline's own name, if that can name a job."""
    name, spec = file.name, broken_spec(project, file)
    is_own = [other.name for other in project.files].count(name) == 1 and name not in TAKEN_NAMES
    is_usable = is_own and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) and not keyword.iskeyword(name)
    job_name = prefixed(project, name) if is_usable else _by_its_file(project, file)
    return dg.define_asset_job(job_name, [spec.key], description=spec.description, executor_def=dg.in_process_executor)


def _by_its_file(project: Project, file: PipelineFile) -> str:
    number = project.files.index(file) + 1
    return prefixed(project, f"_broken_{number}_{re.sub('[^A-Za-z0-9_]', '_', file.document.file)}")
