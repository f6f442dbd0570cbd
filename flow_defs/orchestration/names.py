"""The asset keys, run tags and job names that Flow Defs uses."""

import dagster as dg

from flow_defs.spec.pipeline import Pipeline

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

# No pipeline's name starts with an underscore.
CHORE_JOB = "_flow_chore"


def system_key(name: str) -> dg.AssetKey:
    return dg.AssetKey(["systems", name])


# The lineage graph shows only a key's last part, so each names its pipeline there.
def collection_key(pipeline: Pipeline) -> dg.AssetKey:
    noun = pipeline.source.plugin.noun.split()[-1]
    return dg.AssetKey(["collections", f"{pipeline.name}_{noun}"])


def schema_key(pipeline: Pipeline) -> dg.AssetKey:
    return dg.AssetKey(["schemas", f"{pipeline.name}_schema"])


def pipeline_key(name: str) -> dg.AssetKey:
    """The one asset of a pipeline that can be materialized."""
    return dg.AssetKey(["pipelines", name])


def target_key(name: str) -> dg.AssetKey:
    return dg.AssetKey([name])
