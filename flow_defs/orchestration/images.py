"""`options.image`: the tags that carry it, and the check that it holds a compatible Flow Defs.

The tags are on the ops, because a run from the asset page has none of the job's.
"""

import json
from collections.abc import Mapping

import dagster as dg

from flow_defs.problems import UsageError
from flow_defs.spec.pipeline import Pipeline

IMAGE_TAG = "flow/image"
VERSION_TAG = "flow/version"


def release() -> str:
    """The part of this version that an image must share, such as 0.1."""
    from importlib.metadata import version

    return ".".join(version("flow-defs").split(".")[:2])


def image_tags(pipeline: Pipeline) -> dict[str, str]:
    image = pipeline.options.image
    if image is None:
        return {}
    pod = {"container_config": {"image": image}}
    return {IMAGE_TAG: image, VERSION_TAG: release(), "dagster-k8s/config": json.dumps(pod)}


def planned_tags(instance: dg.DagsterInstance, run: dg.DagsterRun) -> list[Mapping[str, str]]:
    """Each step's tags as the deployment gave them, whatever the code in an image would say."""
    if run.execution_plan_snapshot_id is None:
        return []
    return [step.tags or {} for step in instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id).steps]


def require_compatible_image(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    # `flow run` is its own deployment.
    for tags in planned_tags(instance, run) if run.remote_job_origin else ():
        if VERSION_TAG in tags and tags[VERSION_TAG] != release():
            raise UsageError(
                f"The image {tags[IMAGE_TAG]} has Flow Defs {release()}, but this deployment has {tags[VERSION_TAG]}. "
                "Build the image again with the deployment's version. Nothing was loaded."
            )
