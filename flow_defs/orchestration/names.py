"""The asset keys, run tags and job names that Flow Defs uses."""

import re
from collections.abc import Sequence

import dagster as dg

from flow_defs.problems import UsageError
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import PipelineFile, Project

PIPELINE_TAG = "flow/pipeline"
# `sensor` or `schedule`.
TRIGGER_TAG = "flow/trigger"
RETRY_OF_TAG = "flow/retry_of"
ATTEMPT_TAG = "flow/attempt"
CORRECTIONS_TAG = "flow/corrections"
# The machine and process of a `flow run`.
PROCESS_TAG = "flow/process"
PROJECT_TAG = "flow/project"
CHORE_TAG = "flow/chore"
LAUNCHED_BY_TAG = "flow/launched_by"
# Dagster's own. Its UI shows the first as "Launched by".
USER_TAG, PARTITION_TAG, PRIORITY_TAG = "user", "dagster/partition", "dagster/priority"

# No pipeline's name starts with an underscore.
CHORE_JOB = "_flow_chore"


def key_prefix_of(given: str | Sequence[str]) -> tuple[str, ...]:
    prefix = tuple(given.split("/") if isinstance(given, str) and given else given)
    if not all(re.fullmatch("[A-Za-z][A-Za-z0-9_]*", part) for part in prefix):
        raise UsageError("Each part of key_prefix must be letters, digits and underscores, and begin with a letter.")
    return prefix


def prefixed(project: Project, name: str) -> str:
    """The name in Dagster of a pipeline's job and op, and of the project's other jobs, sensors and groups."""
    return "_".join([*project.key_prefix, name])


def system_key(project: Project, name: str) -> dg.AssetKey:
    return _key(project, "systems", name)


# The lineage graph shows only a key's last part, so each names its pipeline there.
def collection_key(project: Project, pipeline: Pipeline) -> dg.AssetKey:
    noun = pipeline.source.plugin.noun.split()[-1]
    return _key(project, "collections", f"{pipeline.name}_{noun}")


def schema_key(project: Project, pipeline: Pipeline) -> dg.AssetKey:
    return _key(project, "schemas", f"{pipeline.name}_schema")


def pipeline_key(project: Project, name: str) -> dg.AssetKey:
    """The one asset of a pipeline that can be materialized."""
    return _key(project, "pipelines", name)


def target_key(project: Project, name: str) -> dg.AssetKey:
    return _key(project, name)


def broken_key(project: Project, file: PipelineFile) -> dg.AssetKey:
    return _key(project, "broken", re.sub(r"[^A-Za-z0-9_.-]", "_", file.document.file))


def _key(project: Project, *parts: str) -> dg.AssetKey:
    return dg.AssetKey([*project.key_prefix, *parts])
