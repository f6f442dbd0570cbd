import os
import subprocess
import sys

import pytest

from flow_defs_tests.servers.processes import free_port, program, running, unavailable, wait_until

GO_PATH = "/usr/share/gocode"
PUBSUB_MAIN = """
package main

import (
	"fmt"

	"cloud.google.com/go/pubsub/pstest"
)

func main() {
	fmt.Println(pstest.NewServer().Addr)
	select {}
}
"""


@pytest.fixture(scope="session")
def gcs(tmp_path_factory):
    """The port of a Cloud Storage emulator."""
    port = free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "-H", "127.0.0.1", "--port", port, "--in-memory"]
    with running(command, port, cwd=tmp_path_factory.mktemp("gcs")):
        yield port


@pytest.fixture(scope="session")
def pubsub(tmp_path_factory):
    """The port of Google's Pub/Sub fake for Go."""
    go = program("go", "golang-go")
    if not os.path.isdir(f"{GO_PATH}/src/cloud.google.com/go/pubsub/pstest"):  # noqa: PTH112
        unavailable("pstest is not installed (Debian: apt-get install golang-google-cloud-dev)")
    folder = tmp_path_factory.mktemp("pubsub")
    (folder / "main.go").write_text(PUBSUB_MAIN)
    environment = os.environ | {"GO111MODULE": "off", "GOPATH": GO_PATH, "CGO_ENABLED": "0"}
    subprocess.run([go, "build", "-o", "server", "main.go"], cwd=folder, env=environment, check=True)
    with running([folder / "server"], log=folder / "log"):
        address = wait_until((folder / "log").read_text, "the Pub/Sub fake to listen")
        yield int(address.rpartition(":")[2])
