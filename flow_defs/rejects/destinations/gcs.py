"""A Google Cloud Storage bucket: one JSON Lines object for each batch."""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from google.api_core.exceptions import GoogleAPIError, PreconditionFailed
from google.auth.exceptions import GoogleAuthError
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption
from google.cloud.storage.retry import DEFAULT_RETRY

from flow_defs.problems import OutageError
from flow_defs.rejects.destinations.files import batch_path, json_lines
from flow_defs.rejects.destinations.pacing import seconds_for, within
from flow_defs.rejects.destinations.sink import Outgoing
from flow_defs.spec.runtime import Destination
from flow_defs.spec.systems import FilesSystem


class GcsSink:
    max_record_bytes: int | None = None

    def __init__(self, destination: Destination, system: FilesSystem, root: Path, patience: float) -> None:
        self._bucket, _, self._prefix = system.url.removeprefix("gs://").rstrip("/").partition("/")
        self._endpoint = system.endpoint_url
        self._destination = destination
        self._patience = patience

    def send(self, batch: str, records: Sequence[Outgoing]) -> None:
        name = f"{self._prefix}/{batch_path(self._destination, batch)}".lstrip("/")
        seconds = seconds_for(records, self._patience)
        try:
            within(seconds, lambda: self._upload(name, json_lines(records), seconds))
        except (GoogleAPIError, GoogleAuthError, DataCorruption, OSError, ValueError) as error:
            reason = type(getattr(error, "cause", None) or error).__name__
            raise OutageError(f"Could not write gs://{self._bucket}/{name}: {reason}.") from None

    def _upload(self, name: str, content: bytes, seconds: float) -> None:
        # A token is never sent without TLS.
        emulated = (self._endpoint or "").startswith("http://")
        client = Client(None, client_options={"api_endpoint": self._endpoint}, use_auth_w_custom_endpoint=not emulated)
        # The precondition fails if an earlier try got through. It also spares the account the right to delete.
        with closing(client), suppress(PreconditionFailed):
            blob = client.bucket(self._bucket).blob(name)
            retry = DEFAULT_RETRY.with_timeout(self._patience / 2)
            blob.upload_from_string(
                content, "application/x-ndjson", if_generation_match=0, timeout=seconds, retry=retry
            )
