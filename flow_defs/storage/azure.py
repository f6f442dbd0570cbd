"""A prefix in an Azure Blob Storage container. Azure's own client has the conditional delete that others lack."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from azure.core import MatchConditions
from azure.core.exceptions import AzureError, ClientAuthenticationError
from azure.storage.blob import BlobPrefix, BlobServiceClient

from flow_defs.problems import FlowError, OutageError
from flow_defs.spec.stores import AzureOptions, AzureSystem
from flow_defs.storage.bucket import BucketStore
from flow_defs.storage.store import ChangedError, Entry, UnreadableError, as_stream

# By default the client tries again after 15 s and more. Whole steps are tried again anyway.
_CLIENT_SETTINGS: dict[str, Any] = {
    "retry_total": 2,
    "initial_backoff": 0,
    "increment_base": 1,
    "random_jitter_range": 0,
    "connection_timeout": 10,
    "max_single_get_size": 8 << 20,
    "max_chunk_get_size": 8 << 20,
    "max_single_put_size": 32 << 20,
}
_TOKEN_SCOPE = "https://storage.azure.com/.default"


class AzureStore(BucketStore):
    def __init__(self, config: AzureSystem, project: Path) -> None:
        super().__init__(config.url)
        self._options = AzureOptions(**config.model_dump(include=set(AzureOptions.model_fields)))

    @property
    def _container(self) -> Any:
        return _service(self._options, os.getpid()).get_container_client(self._bucket)

    def _blob(self, path: str) -> Any:
        return self._container.get_blob_client(self._prefix + path)

    def object_store_options(self) -> AbstractContextManager[dict[str, str]]:
        service = _service(self._options, os.getpid())
        endpoint, _, signature = service.url.partition("?")
        options = {"account_name": service.account_name, "azure_storage_endpoint": endpoint.rstrip("/")}
        options |= {
            "allow_http": str(endpoint.startswith("http://")).lower(),
            "max_retries": "2",
            "retry_timeout": "30s",
        }
        if signature:
            options["sas_key"] = signature
        elif hasattr(service.credential, "account_key"):
            options["account_key"] = service.credential.account_key
        else:
            with self._outages("sign in to", ""):
                options["bearer_token"] = service.credential.get_token(_TOKEN_SCOPE).token
        return nullcontext(options)

    def _listed(self, prefix: str, folders: set[str] | None) -> Iterator[Entry]:
        with self._outages("list", prefix):
            listing = self._container.list_blobs if folders is None else self._container.walk_blobs
            for item in listing(name_starts_with=self._prefix + prefix or None, include=["metadata"]):
                path = item.name.removeprefix(self._prefix)
                if isinstance(item, BlobPrefix):
                    assert folders is not None
                    folders.add(path[:-1])
                elif not _is_folder(item):
                    yield _entry(path, item)

    def entry(self, path: str) -> Entry | None:
        with suppress(ChangedError), self._outages("read", path):
            about = self._blob(path).get_blob_properties()
            return None if _is_folder(about) else _entry(path, about)
        return None

    @contextmanager
    def open(self, path: str, version: str | None = None) -> Iterator[BinaryIO]:
        # The client asks for each later part on the condition that the blob is still that of the first.
        with self._outages("read", path):
            download = self._blob(path).download_blob(decompress=False, **_if_version(version))

        def blocks() -> Iterator[bytes]:
            with self._outages("read", path):
                yield from filter(None, download.chunks())

        yield as_stream(blocks())

    def read_range(self, path: str, start: int, end: int) -> bytes:
        with self._outages("read", path):
            data: bytes = self._blob(path).download_blob(start, end - start, decompress=False).readall()
            return data

    def _upload(self, draft: Path, path: str, *, replace: bool) -> None:
        with draft.open("rb") as content:
            self._blob(path).upload_blob(content, overwrite=replace)

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(ChangedError), self._outages("delete", path):
                self._blob(path).delete_blob(delete_snapshots="include")

    def _delete_if(self, path: str, version: str) -> None:
        self._blob(path).delete_blob(delete_snapshots="include", **_if_version(version))

    @contextmanager
    def _outages(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except AzureError as error:
            code = getattr(error, "error_code", None)
            code = getattr(code, "value", code)
            if action == "write" and code in ("BlobAlreadyExists", "ConditionNotMet"):
                raise FileExistsError(path) from None
            if code in ("BlobNotFound", "ConditionNotMet"):
                raise self._changed(path) from None
            if code == "BlobArchived":
                raise UnreadableError(
                    f"{self.locate(path)} is in the archive tier, and must be restored first."
                ) from None
            # Its text may have the request's URL, with a signature in it.
            reason = "the login was refused" if isinstance(error, ClientAuthenticationError) else "no answer"
            raise OutageError(f"Could not {action} {self.locate(path)}: {code or reason}.") from None


@cache
def _service(options: AzureOptions, pid: int) -> Any:
    if options == AzureOptions():
        options = _from_environment()
    try:
        if options.connection_string:
            return BlobServiceClient.from_connection_string(options.connection_string.strip(), **_CLIENT_SETTINGS)
        account = options.account_name or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")
        if not account:
            raise FlowError("An az:// location needs `account_name` or `connection_string`, in its system or `azure`.")
        endpoint = options.endpoint_url or f"https://{account}.blob.core.windows.net"
        return BlobServiceClient(endpoint, _credential(account, options), **_CLIENT_SETTINGS)
    except ValueError:
        raise FlowError("Azure's client refuses this `connection_string`, `endpoint_url` or `tenant_id`.") from None


def _from_environment() -> AzureOptions:
    if text := os.environ.get("AZURE_STORAGE_CONNECTION_STRING"):
        return AzureOptions(connection_string=text)
    return AzureOptions(
        account_key=os.environ.get("AZURE_STORAGE_ACCOUNT_KEY"), endpoint_url=os.environ.get("AZURE_STORAGE_ENDPOINT")
    )


def _credential(account: str, options: AzureOptions) -> Any:
    if options.account_key:
        return {"account_name": account, "account_key": options.account_key.strip()}
    if options.sas_token:
        return options.sas_token.strip()
    from azure.identity import ClientSecretCredential, DefaultAzureCredential

    if options.tenant_id and options.client_id and options.client_secret:
        return ClientSecretCredential(options.tenant_id, options.client_id, options.client_secret)
    return DefaultAzureCredential()


def _if_version(version: str | None) -> dict[str, Any]:
    return {"etag": f'"{version}"', "match_condition": MatchConditions.IfNotModified} if version else {}


def _is_folder(about: Any) -> bool:
    """An account with a hierarchical namespace lists each folder as an empty blob."""
    return bool(about.name.endswith("/") or (about.metadata or {}).get("hdi_isfolder") == "true")


def _entry(path: str, about: Any) -> Entry:
    modified = about.last_modified.timestamp()
    # A listing gives the tag without the quotes that it has in a header.
    return Entry(path, about.size, modified, modified, about.etag.strip('"'))
