"""Decrypts through gpg, with a keyring of this process's own. gpg writes plain text before it has checked it."""

import os
import shutil
import subprocess
import tempfile
import threading
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, BinaryIO

from flow_defs.problems import FlowError, OutageError, some
from flow_defs.spec.systems import Pgp
from flow_defs.storage.store import UndecryptableError, check_time

# The keyring must not outlive this process, even if that is killed. gpg-agent ends when its folder goes.
_REMOVE_AT_END_OF_INPUT = 'read -r line; rm -rf -- "$0"'
# The agent holds the passphrases anyway, so stretching them again for each file would only cost time.
_AGENT_SETTINGS = "allow-preset-passphrase\ndisable-scdaemon\ns2k-count 65536\n"
_COMMON = ("--batch", "--no-tty", "--no-options", "--disable-dirmngr", "--pinentry-mode", "cancel")
# libgpg-error's codes for a wrong or missing passphrase.
_PASSPHRASE_CODES = (11, 85, 99, 177)
_BEGIN = b"-----BEGIN PGP"
_TAIL_BYTES = 1 << 16
_LOCK = threading.Lock()

Status = dict[str, list[list[str]]]


class Keyring:
    def __init__(self, pgp: Pgp, private_keys: Sequence[bytes], signer_keys: Sequence[bytes]) -> None:
        if not (shutil.which("gpg") and shutil.which("gpg-connect-agent")):
            raise FlowError("Encrypted files need GnuPG 2.2 or later, and gpg is not on PATH (Debian: gnupg).")
        self._pgp = pgp
        self.home = Path(tempfile.mkdtemp(prefix="flow-pgp-"))
        self._remover = subprocess.Popen(
            ["sh", "-c", _REMOVE_AT_END_OF_INPUT, self.home],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        (self.home / "gpg-agent.conf").write_text(_AGENT_SETTINGS)
        passphrases = pgp.passphrase * len(private_keys) if len(pgp.passphrase) == 1 else pgp.passphrase
        self._own = {
            file: self._import_private(file, key, passphrases[index] if passphrases else "")
            for index, (file, key) in enumerate(zip(pgp.private_key_files, private_keys, strict=True))
        }
        self._signers = {
            fingerprint
            for file, key in zip(pgp.signer_key_file, signer_keys, strict=True)
            for fingerprint in self._import(file, key)[0]
        }

    def _command(self, *arguments: str) -> list[str]:
        return ["gpg", "--homedir", str(self.home), *_COMMON, "--trust-model", "always", *arguments]

    def _run(self, *arguments: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(self._command(*arguments), input=given, capture_output=True, check=False)

    def _import(self, file: str, key: bytes) -> tuple[set[str], bool]:
        """The fingerprints of its keys, and whether any is private."""
        imported = _status(self._run("--status-fd", "1", "--import", given=key).stdout).get("IMPORT_OK", [])
        if not imported:
            raise FlowError(f"{file} holds no PGP key that gpg can import.")
        return {words[1] for words in imported}, any(int(words[0]) & 16 for words in imported)

    def _import_private(self, file: str, key: bytes, passphrase: str) -> set[str]:
        fingerprints, is_private = self._import(file, key)
        if not is_private:
            raise FlowError(f"{file} has only a public key. private_key_files takes gpg --export-secret-keys' output.")
        listing = self._run("--with-colons", "--with-keygrip", "--list-secret-keys", *fingerprints).stdout
        grips = [line.split(b":")[9].decode() for line in listing.splitlines() if line.startswith(b"grp:")]
        # A secret that was read from a file may end in a line break.
        if secret := passphrase.rstrip("\r\n").encode().hex():
            commands = "".join(f"PRESET_PASSPHRASE {grip} -1 {secret}\n" for grip in grips).encode()
            subprocess.run(
                ["gpg-connect-agent", "--homedir", self.home], input=commands, capture_output=True, check=False
            )
        return fingerprints

    def check(self) -> None:
        """Raises unless each private key can decrypt. An expired one cannot be tried, though it still decrypts."""
        for file, fingerprints in self._own.items():
            for fingerprint in fingerprints:
                sample = self._run("--encrypt", "--recipient", fingerprint, given=b"sample")
                if sample.returncode == 0 and self._run("--decrypt", given=sample.stdout).returncode:
                    raise FlowError(f"pgp.passphrase does not open the key in {file}.")

    @contextmanager
    def decrypted(
        self, stream: BinaryIO, scratch: Path, most_bytes: int, deadline: float | None = None
    ) -> Iterator[BinaryIO]:
        """The plain text, once all of it is verified. Its file has no name, so not even a kill leaves it behind."""
        options = ["--max-output", str(most_bytes)]
        options += [] if self._signers else ["--skip-verify"]
        options += ["--ignore-mdc-error"] if self._pgp.allow_no_integrity else []
        with tempfile.TemporaryFile(dir=scratch) as plain, tempfile.TemporaryFile(dir=scratch) as report:
            command = self._command(*options, "--status-fd", str(report.fileno()), "--decrypt")
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=plain, stderr=subprocess.DEVNULL, pass_fds=[report.fileno()]
            ) as process:
                assert process.stdin is not None
                is_cut = _feed(stream, process.stdin, deadline)
            report.seek(0)
            status = _status(report.read())
            if process.returncode or "DECRYPTION_OKAY" not in status or not self._is_signed(status):
                written = os.fstat(plain.fileno()).st_size
                raise self._failure(status, process.returncode, scratch, is_too_large=written >= most_bytes - (1 << 16))
            if is_cut:
                raise UndecryptableError("the file is cut short: it lacks its last END PGP line. Have it sent again.")
            plain.seek(0)
            yield plain

    def _is_signed(self, status: Status) -> bool:
        """By a signer's key that is neither expired nor revoked. Our own keys are on the keyring too."""
        good = {words[0] for words in status.get("GOODSIG", [])}
        valid = (words for words in status.get("VALIDSIG", []) if words[0].endswith(tuple(good)))
        return not self._signers or any(words[-1] in self._signers for words in valid)

    def _failure(self, status: Status, exit_status: int, scratch: Path, *, is_too_large: bool) -> FlowError:
        errors = status.get("ERROR", [])
        if any(where == "pkdecrypt_failed" and int(code) & 0xFFFF in _PASSPHRASE_CODES for where, code, *_ in errors):
            return FlowError("pgp.passphrase is missing, or does not open the private key that this file needs.")
        if exit_status < 0 or shutil.disk_usage(scratch).free < 1 << 20:
            return OutageError(f"gpg was stopped, or {scratch} is full.")
        if is_too_large:
            return UndecryptableError(
                "the file expands past its limit when it is decrypted. Have it sent uncompressed."
            )
        return UndecryptableError(self._fault(status))

    def _fault(self, status: Status) -> str:
        if "NEED_PASSPHRASE_SYM" in status:
            return "the file is encrypted with a password. Have it encrypted to your public key."
        if "ENC_TO" not in status:
            signed = " and signed, as pgp.signer_key_file requires" if self._signers else ""
            return f"the file is not PGP-encrypted{signed}, or is damaged at its start."
        if len(unknown := [words[0] for words in status.get("NO_SECKEY", [])]) == len(status["ENC_TO"]):
            return f"the file is encrypted to the key {some(unknown)}, which pgp.private_key_files does not have."
        if any(words[0] == "nomdc_with_legacy_cipher" for words in status.get("ERROR", [])) or _lacks_integrity(status):
            return "the file has no integrity packet. Have that turned on, or set pgp.allow_no_integrity."
        is_intact = "DECRYPTION_OKAY" in status and "BADSIG" not in status
        if is_intact and (fault := self._signature_fault(status)):
            return fault
        if is_intact and any(not words[0].strip("0") for words in status["ENC_TO"]):
            return "the file hides its recipient, so gpg fails on our other keys. Have it sent without --throw-keyids."
        return "the file is cut short or was altered, so it cannot be decrypted. Have it sent again."

    def _signature_fault(self, status: Status) -> str | None:
        unknown, good = ([words[0] for words in status.get(word, [])] for word in ("ERRSIG", "GOODSIG"))
        if self._is_signed(status):
            return (
                f"the file is also signed by the key {some(unknown)}. Add that to pgp.signer_key_file."
                if unknown
                else None
            )
        for word, state in (("EXPKEYSIG", "has expired"), ("REVKEYSIG", "is revoked"), ("EXPSIG", "has expired")):
            if word in status:
                return f"the file's signature, or its key {status[word][0][0]}, {state}. Ask for the sender's new key."
        by = f"is signed by the key {some([*unknown, *good])}" if unknown or good else "is not signed"
        return f"the file {by}, and pgp.signer_key_file requires the sender's signature."


def _lacks_integrity(status: Status) -> bool:
    """Neither a modification detection code, nor an authenticated cipher."""
    is_bare = any(set(words[:1] + words[2:3]) == {"0"} for words in status.get("DECRYPTION_INFO", []))
    return is_bare and "DECRYPTION_OKAY" not in status


def _feed(stream: BinaryIO, pipe: IO[bytes], deadline: float | None) -> bool:
    """Whether its armour was left open. gpg says nothing of a second message that has hardly begun."""
    # An editor may have saved the armour.
    block, tail = stream.read(1 << 20).removeprefix(BOM_UTF8), b""
    is_armoured = block.lstrip().startswith(_BEGIN)
    # gpg stops reading at the first fault.
    with suppress(BrokenPipeError), pipe:
        while block:
            pipe.write(block)
            check_time(deadline)
            tail, block = (tail + block[-_TAIL_BYTES:])[-_TAIL_BYTES:], stream.read(1 << 20)
    return is_armoured and tail.rfind(_BEGIN) > tail.rfind(b"-----END PGP")


def _status(output: bytes) -> Status:
    """The words of gpg's status lines, by their keyword."""
    status: Status = {}
    for line in output.split(b"\n"):
        if line.startswith(b"[GNUPG:] "):
            keyword, *words = line.decode("ascii", "replace").split()[1:]
            status.setdefault(keyword, []).append(words)
    return status


def keyring_for(pgp: Pgp, project: Path) -> Keyring:
    """Made once for each process, and anew if a key file has changed."""
    private, signers = (
        tuple(_read_key(project, file) for file in files) for files in (pgp.private_key_files, pgp.signer_key_file)
    )
    with _LOCK:
        # Some systems clear old files out of their temporary folder.
        if not (_keyring(pgp, private, signers, os.getpid()).home / "pubring.kbx").exists():
            _keyring.cache_clear()
        return _keyring(pgp, private, signers, os.getpid())


@cache
def _keyring(pgp: Pgp, private_keys: tuple[bytes, ...], signer_keys: tuple[bytes, ...], pid: int) -> Keyring:
    return Keyring(pgp, private_keys, signer_keys)


def _read_key(project: Path, file: str) -> bytes:
    if "BEGIN PGP" in file:
        raise FlowError("pgp takes the paths of key files, and not the keys themselves.")
    try:
        return (project / Path(file).expanduser()).read_bytes()
    except OSError as error:
        raise FlowError(f"The PGP key file {file} cannot be read: {error.strerror}.") from None
