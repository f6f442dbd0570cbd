import os
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests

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


class _BothApis(BaseHTTPRequestHandler):
    """The emulator has the JSON API. deltalake speaks the XML one, whose listing and headers this adds."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def pass_on(self):
        emulator, url = f"http://127.0.0.1:{self.server.emulator}", urlsplit(self.path)
        bucket = url.path[1:].partition("/")[0]
        query = dict(parse_qsl(url.query))
        if "list-type" in query:
            return self.answer(
                200, _xml_listing(requests.get(f"{emulator}/storage/v1/b/{bucket}/o", query).json(), query)
            )
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = requests.request(
            self.command.replace("HEAD", "GET"), emulator + self.path, data=body, headers=dict(self.headers)
        )
        headers = {
            key: value
            for key, value in reply.headers.items()
            if key.lower() in ("content-range", "content-type", "location")
        }
        return self.answer(
            reply.status_code, reply.content, headers | {"ETag": '"any"', "Last-Modified": self.date_time_string()}
        )

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = pass_on

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for header in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *arguments):
        pass


def _xml_listing(found, query):
    items = sorted(
        (item for item in found["items"] if item["name"] > query.get("start-after", "")), key=lambda item: item["name"]
    )
    entries = [
        f"<Key>{i['name']}</Key><Size>{i['size']}</Size><LastModified>{i['updated']}</LastModified>" for i in items
    ]
    return (
        f"<ListBucketResult>{''.join(f'<Contents>{entry}</Contents>' for entry in entries)}</ListBucketResult>".encode()
    )


@pytest.fixture
def gcs_bucket(gcs):
    """The URL of a new bucket, and an endpoint for it."""
    name = uuid.uuid4().hex
    requests.post(f"http://127.0.0.1:{gcs}/storage/v1/b", json={"name": name}).raise_for_status()
    with ThreadingHTTPServer(("127.0.0.1", 0), _BothApis) as server:
        server.emulator = gcs
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"gs://{name}", f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
