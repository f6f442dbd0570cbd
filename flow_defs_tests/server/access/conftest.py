import pytest

from flow_defs_tests.sandbox import Sandbox
from flow_defs_tests.server.access.deployment import two_pipelines


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    with two_pipelines(Sandbox(tmp_path_factory.mktemp("served") / "project")) as deployment:
        yield deployment
