import getpass
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from flow_defs_tests.servers.processes import free_port, listens, program, running, wait_until

PASSWORD = "s3cr3t/Pa55"
PACKET_BYTES = 1_100_000


@dataclass
class Mosquitto:
    port: int
    tls_port: int
    certificate: Path


@pytest.fixture(scope="session")
def mosquitto(tmp_path_factory):
    """A broker at which the user `flow` may use the topics below `rejects/`."""
    server, folder = program("mosquitto", "mosquitto"), tmp_path_factory.mktemp("mosquitto")
    broker = Mosquitto(free_port(), free_port(), folder / "certificate.pem")
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out certificate.pem"
    for command in (
        [program("mosquitto_passwd", "mosquitto"), "-c", "-b", "passwords", "flow", PASSWORD],
        [program("openssl", "openssl"), *f"{certificate} -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split()],
    ):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    (folder / "acl").write_text("user flow\ntopic readwrite rejects/#\n")
    settings = [
        f"user {getpass.getuser()}",
        "password_file passwords",
        "acl_file acl",
        "max_queued_messages 0",
        "max_inflight_messages 10",
        "set_tcp_nodelay true",
        f"max_packet_size {PACKET_BYTES}",
        f"listener {broker.port} 127.0.0.1",
        f"listener {broker.tls_port} 127.0.0.1",
        "certfile certificate.pem",
        "keyfile key.pem",
    ]
    (folder / "config").write_text("\n".join(settings) + "\n")
    with running([server, "-c", "config"], broker.port, log=folder / "log", cwd=folder):
        wait_until(lambda: listens(broker.tls_port), "mosquitto to listen for TLS")
        yield broker
