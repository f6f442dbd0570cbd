"""A sender's gpg, with a key for everyone in the story."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from flow_defs_tests.servers.processes import program

PASSPHRASE = "open sesame ü"


class Sender:
    def __init__(self, home):
        self.home = home
        (home / "gpg-agent.conf").write_text("s2k-count 65536\n")
        for name in ("ours", "our_old", "acme", "stranger"):
            self.gpg("--passphrase", self._passphrase(name), "--quick-gen-key", name, "future-default", "default", "0")
            secret = self.gpg("--passphrase", self._passphrase(name), "--armor", "--export-secret-keys", f"={name}")
            (home / f"{name}.key").write_bytes(secret)
            (home / f"{name}.asc").write_bytes(self.gpg("--armor", "--export", f"={name}"))

    @staticmethod
    def _passphrase(name):
        return PASSPHRASE if name == "ours" else ""

    def command(self, *arguments):
        return ["gpg", "--homedir", self.home, "--batch", "--quiet", "--pinentry-mode", "loopback", *arguments]

    def gpg(self, *arguments, given=b""):
        return subprocess.run(self.command(*arguments), input=given, capture_output=True, check=True).stdout

    def encrypt(self, content, *options, to="ours", by="acme"):
        signing = ["--sign", "--local-user", f"={by}", "--passphrase", self._passphrase(by)] if by else []
        content = content.encode() if isinstance(content, str) else content
        return self.gpg(*options, *signing, "--encrypt", "--recipient", f"={to}", given=content)

    def settings(self, signer="acme", **more):
        keys = {"private_key_files": [str(self.home / "ours.key")], "passphrase": PASSPHRASE}
        return keys | ({"signer_key_file": str(self.home / f"{signer}.asc")} if signer else {}) | more


@contextmanager
def pgp_sender():
    program("gpg", "gnupg")
    # Short, since the agent's socket lies in it. The agent ends when it goes.
    with tempfile.TemporaryDirectory(prefix="gpg-", ignore_cleanup_errors=True) as home:
        yield Sender(Path(home))


@pytest.fixture(scope="session")
def sender():
    with pgp_sender() as ready:
        yield ready
