import os

import pytest
from hypothesis import HealthCheck, settings

from flow_defs_tests.sandbox import Sandbox
from flow_defs_tests.servers.aws import bucket, emulated_bucket, moto  # noqa: F401
from flow_defs_tests.servers.azure import azurite  # noqa: F401
from flow_defs_tests.servers.browser import browser, new_page, page  # noqa: F401
from flow_defs_tests.servers.ceph import ceph  # noqa: F401
from flow_defs_tests.servers.gcp import gcs, gcs_bucket, pubsub  # noqa: F401
from flow_defs_tests.servers.gnupg import sender  # noqa: F401
from flow_defs_tests.servers.kafka import kafka  # noqa: F401
from flow_defs_tests.servers.mosquitto import mosquitto  # noqa: F401
from flow_defs_tests.servers.opensearch import opensearch  # noqa: F401
from flow_defs_tests.servers.pgbouncer import pooled_url  # noqa: F401
from flow_defs_tests.servers.postgres import database_url, postgres  # noqa: F401
from flow_defs_tests.servers.registry import registry  # noqa: F401
from flow_defs_tests.servers.sftp import sftp  # noqa: F401
from flow_defs_tests.servers.webhook import webhook  # noqa: F401

# No client may look for credentials or report usage beyond this machine.
os.environ.update(
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), "127.0.0.1:1"),
    DAGSTER_DISABLE_TELEMETRY="1",
)
for name in ("DAGSTER_HOME", "FLOW_PROJECT", "AWS_PROFILE", "AWS_SESSION_TOKEN", "AZURE_STORAGE_CONNECTION_STRING"):
    os.environ.pop(name, None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture
def box(tmp_path):
    return Sandbox(tmp_path / "project")


@pytest.fixture(params=["delta", "s3", "postgres"])
def anywhere(request, box):
    """A project whose targets lie in each kind of place in turn."""
    if request.param == "s3":
        return box.on_s3(request.getfixturevalue("bucket"))
    return box.on_postgres(request.getfixturevalue("database_url")) if request.param == "postgres" else box


@pytest.fixture(params=["sqlite", "postgres"])
def any_ledger(request, box):
    return box.configure(state=request.getfixturevalue("database_url")) if request.param == "postgres" else box
