"""For `run_launcher` in dagster.yaml. Step pods need nothing here: Dagster reads their image from the ops' tags."""

import dagster_k8s

from flow_defs.orchestration.launchers.own_image import OwnImageLauncher


class K8sRunLauncher(OwnImageLauncher, dagster_k8s.K8sRunLauncher):
    """Dagster's, with the same config."""
