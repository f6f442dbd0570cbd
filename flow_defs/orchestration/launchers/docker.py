"""For `run_launcher` in dagster.yaml, and for `execution: docker`. Dagster's own know only the location's image."""

from typing import Any

import dagster as dg
import dagster_docker

from flow_defs.orchestration.images import IMAGE_TAG
from flow_defs.orchestration.launchers.own_image import OwnImageLauncher


class DockerRunLauncher(OwnImageLauncher, dagster_docker.DockerRunLauncher):
    """Dagster's, with the same config."""


_base: Any = dagster_docker.docker_executor


@dg.executor(name=_base.name, config_schema=_base.config_schema, requirements=_base.get_requirements)
def docker_executor(context: dg.InitExecutorContext) -> Any:
    executor = _base.executor_creation_fn(context)
    handler = executor._step_handler
    usual_image = handler._get_image

    def image(step: Any) -> Any:
        return step.step_tags[handler._get_step_key(step)].get(IMAGE_TAG) or usual_image(step)

    handler._get_image = image
    return executor
