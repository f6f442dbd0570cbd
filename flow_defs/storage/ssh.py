"""One SFTP session for each login and process, on a thread of its own. Servers limit how often one logs in."""

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import asyncssh

from flow_defs.problems import FlowError, OutageError
from flow_defs.spec.stores import SftpAddress, SftpSystem

T = TypeVar("T")
_CONNECT_SECONDS = 15
_ANSWER_SECONDS = 120
# A sensor asks every few seconds, and that many refused logins would get the account locked.
_SECONDS_AFTER_REFUSAL = 60
# A server shows one key in each handshake, so each kind is asked for in turn.
_KEY_ALGORITHMS = {
    "ssh-ed25519": ["ssh-ed25519"],
    "ecdsa": ["ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521"],
    "ssh-rsa": ["rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"],
    "ssh-dss": ["ssh-dss"],
}
# AES-GCM first, since processors have instructions for it.
_CIPHERS = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"
_LEGACY = {
    "kex_algs": "+diffie-hellman-group-exchange-sha1,diffie-hellman-group14-sha1,diffie-hellman-group1-sha1",
    "encryption_algs": "+aes256-cbc,aes128-cbc,3des-cbc",
    "mac_algs": "+hmac-sha1",
}
CONNECTION_ERRORS = (asyncssh.SFTPConnectionLost, asyncssh.SFTPNoConnection, asyncssh.DisconnectError, OSError)


class SftpSession:
    def __init__(self, login: SftpSystem, project: Path) -> None:
        self._login = login
        self._project = project
        self._address = SftpAddress.of(login.url)
        self._name = f"{self._address.host} port {self._address.port}"
        self._lock = threading.Lock()
        self._open: tuple[asyncssh.SSHClientConnection, asyncssh.SFTPClient] | None = None
        self._refusal: tuple[float, str] = (0, "")

    def ask(self, request: Callable[[asyncssh.SFTPClient], Awaitable[T]]) -> T:
        """For a request that changes nothing. It is repeated if the server has ended an idle session."""
        was_open = self._open is not None
        try:
            return self.wait(self.start(request(self.client)))
        except CONNECTION_ERRORS as error:
            if not was_open or isinstance(error, TimeoutError):
                raise
        return self.wait(self.start(request(self.client)))

    def do(self, request: Awaitable[T]) -> T:
        return self.wait(self.start(request))

    @staticmethod
    def start(request: Awaitable[T]) -> Future[T]:
        async def finished() -> T:
            return await request

        return asyncio.run_coroutine_threadsafe(finished(), _event_loop(os.getpid()))

    def wait(self, answer: Future[T]) -> T:
        try:
            return answer.result(_ANSWER_SECONDS)
        except CONNECTION_ERRORS:
            self._close()
            raise

    @property
    def client(self) -> asyncssh.SFTPClient:
        with self._lock:
            if self._open is None or self._open[0].is_closed():
                until, reason = self._refusal
                if time.monotonic() < until:
                    raise FlowError(reason)
                self._open = self.start(self._connect(self._options())).result()
            return self._open[1]

    def _close(self) -> None:
        opened, self._open = self._open, None
        if opened:
            _event_loop(os.getpid()).call_soon_threadsafe(opened[0].abort)

    def _options(self) -> dict[str, Any]:
        """Nothing comes from ~/.ssh or an agent, so a project connects alike on every machine."""
        login = self._login
        options: dict[str, Any] = {
            "username": self._address.user,
            "password": login.password and login.password.rstrip("\r\n"),
            "client_keys": [self._private_key(login.private_key_file)] if login.private_key_file else None,
            "known_hosts": ([], [], []),
            "encryption_algs": _CIPHERS,
            "compression_algs": ["none", "zlib@openssh.com", "zlib"],
            "connect_timeout": _CONNECT_SECONDS,
            "keepalive_interval": 10,
        }
        options |= dict.fromkeys(("config", "agent_path", "gss_host", "x509_trusted_certs"))
        return options | (_LEGACY if login.legacy_algorithms else {})

    def _private_key(self, file: str) -> asyncssh.SSHKey:
        try:
            return asyncssh.read_private_key(
                self._project / Path(file).expanduser(), self._login.private_key_passphrase
            )
        except OSError as error:
            raise FlowError(f"The private_key_file {file} cannot be read: {error.strerror}.") from None
        except (asyncssh.KeyImportError, asyncssh.KeyEncryptionError):
            raise FlowError(
                f"The private_key_file {file} is no private key in OpenSSH's or PEM's form, "
                "or private_key_passphrase does not open it."
            ) from None

    async def _connect(self, options: dict[str, Any]) -> tuple[asyncssh.SSHClientConnection, asyncssh.SFTPClient]:
        try:
            connection = await self._log_in(options)
        except asyncssh.PermissionDenied:
            reason = f"{self._name} refused the login of {self._address.user}. Check private_key_file or password."
            self._refusal = time.monotonic() + _SECONDS_AFTER_REFUSAL, reason
            raise FlowError(reason) from None
        except (asyncssh.Error, OSError) as error:
            raise OutageError(f"Could not connect to {self._name}: {reason_of(error)}.") from None
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return connection, await connection.start_sftp_client(path_errors="surrogateescape")
        except (asyncssh.Error, OSError) as error:
            connection.abort()
            raise OutageError(f"{self._name} did not start SFTP: {reason_of(error)}.") from None

    async def _log_in(self, options: dict[str, Any]) -> asyncssh.SSHClientConnection:
        pinned = self._login.host_keys
        shown: list[asyncssh.SSHKey] = []
        for kind in sorted(_KEY_ALGORITHMS, key=lambda kind: not any(key.startswith(kind) for key in pinned)):
            if kind == "ssh-dss" and not self._login.legacy_algorithms:
                continue
            try:
                return await asyncssh.connect(
                    self._address.host,
                    self._address.port,
                    client_factory=lambda: _PinnedKeys(pinned, shown),
                    server_host_key_algs=_KEY_ALGORITHMS[kind],
                    **options,
                )
            except (asyncssh.HostKeyNotVerifiable, asyncssh.KeyExchangeFailed):
                continue
        if not shown:
            raise FlowError(f"{self._name} has no algorithm in common with us. If it is old, set legacy_algorithms.")
        keys = " and ".join(f"{key.get_fingerprint()} ({key.get_algorithm()})" for key in shown)
        raise FlowError(
            f"The host key of {self._name} is not in host_keys, so nothing was sent to it. It shows {keys}. "
            "If the server's owner confirms that fingerprint, add it to host_keys."
        )


class _PinnedKeys(asyncssh.SSHClient):
    def __init__(self, pinned: tuple[str, ...], shown: list[asyncssh.SSHKey]) -> None:
        self._pinned = pinned
        self._shown = shown

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self._shown.append(key)
        as_line = " ".join(key.export_public_key().decode().split()[:2])
        return as_line in self._pinned or key.get_fingerprint() in self._pinned


def reason_of(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer"
    if isinstance(error, OSError) and (error.errno or 0) > 0:
        return os.strerror(error.errno or 0)
    return str(error).rstrip(".") or "the connection was lost"


@cache
def session_for(login: SftpSystem, project: Path, pid: int) -> SftpSession:
    return SftpSession(login, project)


@cache
def _event_loop(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    # Every failure reaches its caller. Those of requests that nobody waits for any more would only be printed.
    loop.set_exception_handler(lambda loop, context: None)
    threading.Thread(target=loop.run_forever, name="flow-sftp", daemon=True).start()
    return loop
