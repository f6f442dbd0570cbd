"""OpenSSH's server on loopback, with a user that only it knows."""

import os
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from flow_defs_tests.servers.processes import free_port, program, running, unavailable

PASSWORD = "pass word@1"
SETTINGS = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/ed25519
HostKey {folder}/rsa
AuthorizedKeysFile {folder}/client.pub
PidFile none
UsePAM no
StrictModes no
PermitRootLogin yes
MaxStartups 100
Subsystem sftp internal-sftp
ForceCommand internal-sftp
Match User restricted
    ForceCommand internal-sftp -P rename,posix-rename,setstat,fsetstat
"""


class SftpServer:
    def __init__(self, folder, port):
        self.folder, self.port = folder, port

    def host_key(self, kind="ed25519"):
        return (self.folder / f"{kind}.pub").read_text().strip()

    def fingerprint(self, kind="ed25519"):
        return subprocess.check_output(["ssh-keygen", "-lf", self.folder / f"{kind}.pub"], text=True).split()[1]

    def url(self, folder, user="feeds", port=None):
        return f"sftp://{user}@127.0.0.1:{port or self.port}{folder}"

    def system(self, folder=None, user="feeds", port=None, **more):
        """By default a new folder. The server sees this machine's files, so a test can deliver by writing them."""
        folder = folder or self.folder / "homes" / uuid.uuid4().hex
        folder.mkdir(parents=True, exist_ok=True)
        login = {"host_keys": [self.host_key()], "private_key_file": str(self.folder / "client")}
        return {"type": "files", "url": self.url(folder, user, port), **login, **more}


@contextmanager
def sftp_server(folder):
    sshd = program("sshd", "openssh-server")
    wrapper = next(Path("/usr/lib").glob("*/libnss_wrapper.so"), None)
    if wrapper is None:
        unavailable("libnss_wrapper is not installed (Debian: apt-get install libnss-wrapper)")
    for name, kind in (("ed25519", "ed25519"), ("rsa", "rsa"), ("client", "ed25519")):
        subprocess.run(["ssh-keygen", "-q", "-N", "", "-t", kind, "-b", "2048", "-f", folder / name], check=True)
    hashed = subprocess.check_output(["openssl", "passwd", "-6", PASSWORD], text=True).strip()
    users = [f"{name}:{hashed}:{os.getuid()}:{os.getgid()}::{folder}:/bin/sh" for name in ("feeds", "restricted")]
    (folder / "passwd").write_text("\n".join([*users, "sshd:*:65534:65534::/run/sshd:/bin/false\n"]))
    (folder / "group").write_text(f"feeds:x:{os.getgid()}:\n")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    port = free_port()
    (folder / "config").write_text(SETTINGS.format(port=port, folder=folder))
    names = {"LD_PRELOAD": wrapper, "NSS_WRAPPER_PASSWD": folder / "passwd", "NSS_WRAPPER_GROUP": folder / "group"}
    with running([sshd, "-D", "-e", "-f", folder / "config"], port, folder / "log", env=os.environ | names):
        yield SftpServer(folder, port)


@pytest.fixture(scope="session")
def sftp(tmp_path_factory):
    with sftp_server(tmp_path_factory.mktemp("sftp")) as server:
        yield server
