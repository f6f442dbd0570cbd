"""A prefix in a Google Cloud Storage bucket."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from google.api_core.exceptions import GoogleAPIError, NotFound, PreconditionFailed
from google.auth.exceptions import GoogleAuthError
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption
from google.cloud.storage.retry import DEFAULT_RETRY
from google.oauth2.service_account import Credentials

from flow_defs.problems import FlowError, OutageError
from flow_defs.spec.stores import GcsSystem
from flow_defs.storage.bucket import BucketStore
from flow_defs.storage.store import ChangedError, Entry, as_stream

_PART_BYTES = 16 << 20
# The default is two minutes. Whole steps are tried again anyway.
_RETRY = DEFAULT_RETRY.with_timeout(5).with_delay(initial=0.2)


class GcsStore(BucketStore):
    def __init__(self, config: GcsSystem, project: Path) -> None:
        super().__init__(config.url)
        self._endpoint = config.endpoint_url or os.environ.get("STORAGE_EMULATOR_HOST")
        self._key_file = (
            project / Path(config.service_account_file).expanduser() if config.service_account_file else None
        )

    @property
    def _remote(self) -> Any:
        return _client(self._endpoint, self._key_file, os.getpid()).bucket(self._bucket)

    def object_store_options(self) -> AbstractContextManager[dict[str, str]]:
        options = {"max_retries": "2", "retry_timeout": "30s"}
        if self._endpoint:
            options["google_base_url"] = self._endpoint.rstrip("/")
        if _is_emulator(self._endpoint):
            # With skip_signature, deltalake would still ask the metadata server for a token before it writes.
            no_login = {"disable_oauth": True, **dict.fromkeys(("private_key", "private_key_id", "client_email"), "")}
            options |= {"google_service_account_key": json.dumps(no_login), "allow_http": "true"}
        elif self._key_file:
            options["google_service_account"] = str(self._key_file)
        return nullcontext(options)

    def _listed(self, prefix: str, folders: set[str] | None) -> Iterator[Entry]:
        delimiter = None if folders is None else "/"
        with self._outages("list", prefix):
            for page in self._remote.list_blobs(prefix=self._prefix + prefix, delimiter=delimiter, retry=_RETRY).pages:
                yield from (self._entry(blob) for blob in page if not blob.name.endswith("/"))
                if folders is not None:
                    folders.update(name.removeprefix(self._prefix)[:-1] for name in page.prefixes)

    def entry(self, path: str) -> Entry | None:
        with self._outages("read", path):
            blob = self._remote.get_blob(self._prefix + path, retry=_RETRY)
        return blob and self._entry(blob)

    @contextmanager
    def open(self, path: str, version: str | None = None) -> Iterator[BinaryIO]:
        entry = self._require_version(path, version)

        def blocks() -> Iterator[bytes]:
            for start in range(0, entry.size, _PART_BYTES):
                yield self._download(path, start, min(entry.size, start + _PART_BYTES), int(entry.version))

        yield as_stream(blocks())

    def read_range(self, path: str, start: int, end: int) -> bytes:
        return self._download(path, start, end, None)

    def _download(self, path: str, start: int, end: int, generation: int | None) -> bytes:
        with self._outages("read", path):
            # As it is stored, also under a Content-Encoding. The service gives no checksum for a part.
            data: bytes = self._remote.blob(self._prefix + path).download_as_bytes(
                start=start, end=end - 1, raw_download=True, if_generation_match=generation, checksum=None, retry=_RETRY
            )
            return data

    def _upload(self, draft: Path, path: str, *, replace: bool) -> None:
        # An emulator ignores the condition. On the service, an account may be allowed to write and not to look.
        if not replace and _is_emulator(self._endpoint) and self.entry(path):
            raise FileExistsError(path)
        blob = self._remote.blob(self._prefix + path, chunk_size=_PART_BYTES)
        content_type = "application/x-ndjson" if path.endswith(".jsonl") else "application/octet-stream"
        blob.upload_from_filename(str(draft), content_type, if_generation_match=None if replace else 0, retry=_RETRY)

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(ChangedError), self._outages("delete", path):
                self._remote.delete_blob(self._prefix + path, retry=_RETRY)

    def _delete_if(self, path: str, version: str) -> None:
        self._remote.delete_blob(self._prefix + path, if_generation_match=int(version), retry=_RETRY)

    def _entry(self, blob: Any) -> Entry:
        # `updated` also changes with the metadata.
        created = blob.time_created.timestamp()
        return Entry(blob.name.removeprefix(self._prefix), blob.size, created, created, str(blob.generation))

    @contextmanager
    def _outages(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except FileExistsError:
            raise
        except (GoogleAPIError, GoogleAuthError, DataCorruption, OSError, ValueError) as error:
            if action == "write" and isinstance(error, PreconditionFailed):
                raise FileExistsError(path) from None
            if action in ("read", "delete") and isinstance(error, NotFound | PreconditionFailed):
                raise self._changed(path) from None
            reason = type(getattr(error, "cause", None) or error).__name__
            raise OutageError(f"Could not {action} {self.locate(path)}: {reason}.") from None


def _is_emulator(endpoint: str | None) -> bool:
    """A token is never sent without TLS."""
    return (endpoint or "").startswith("http://")


@cache
def _client(endpoint: str | None, key_file: Path | None, pid: int) -> Any:
    is_emulator, credentials = _is_emulator(endpoint), None
    try:
        if key_file and not is_emulator:
            credentials = Credentials.from_service_account_file(str(key_file))
    except (OSError, ValueError):
        raise FlowError(f"{key_file} is missing, or is not a service account's JSON key.") from None
    return Client(
        None, credentials, client_options={"api_endpoint": endpoint}, use_auth_w_custom_endpoint=not is_emulator
    )
