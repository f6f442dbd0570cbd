import os
import shutil
import sys
import uuid
from pathlib import Path

import pytest

from flow_defs_tests.servers.processes import free_port, running, unavailable

ACCOUNT, KEY = "flowtests", "Zmxvdy10ZXN0cy1rZXk="


class Azurite:
    def __init__(self, port):
        self.endpoint = f"http://127.0.0.1:{port}/{ACCOUNT}"
        self.login = {"account_name": ACCOUNT, "account_key": KEY, "endpoint_url": self.endpoint}
        self.connection_string = f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={self.endpoint}"

    def container(self):
        """The URL of a new one."""
        from azure.storage.blob import BlobServiceClient

        name = f"test-{uuid.uuid4().hex}"
        BlobServiceClient.from_connection_string(self.connection_string).create_container(name)
        return f"az://{name}"


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    found = shutil.which("azurite-blob") or shutil.which("azurite-blob", path=Path(sys.executable).parent)
    if not found:
        unavailable("Azurite is not installed (npm install --global azurite)")
    port, folder = free_port(), tmp_path_factory.mktemp("azurite")
    options = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    command = [found, "--blobHost", "127.0.0.1", "--blobPort", port, *options]
    with running(command, port, folder / "log", cwd=folder, env=os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}):
        yield Azurite(port)
