import pytest

from flow_defs.orchestration.instance import open_instance
from flow_defs.spec.project import read_project
from flow_defs_tests.orchestration.deployment import ID, Deployment


@pytest.fixture
def deployed(box):
    box.target("t", ID).pipeline("p", ID, "t", watch=True, runtime={"files": {"settle_seconds": 0}})
    with open_instance(read_project(box.root)) as instance:
        yield Deployment(box, instance)
