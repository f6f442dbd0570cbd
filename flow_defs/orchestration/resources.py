"""A project's S3 systems as dagster-aws resources, for the other assets of its code location."""

from pathlib import Path
from typing import Any

from dagster_aws.s3 import S3Resource

from flow_defs.services import Services
from flow_defs.spec.project import Project, read_project
from flow_defs.storage.s3 import S3Store


class SystemResource(S3Resource):
    """Signs in as its system does. Dagster shows a resource's fields, so the keys are not among them."""

    project: str
    system: str

    def get_client(self) -> Any:
        with Services(read_project(Path(self.project))) as services:
            store = services.system_store(self.system)
        assert isinstance(store, S3Store)
        return store.client


def resource_of(project: Project, system: str) -> S3Resource:
    return SystemResource(project=str(project.root), system=system)
