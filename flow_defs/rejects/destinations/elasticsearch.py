"""An Elasticsearch or OpenSearch index: one document for each record, under its id."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
from requests.auth import HTTPBasicAuth

from flow_defs.problems import OutageError
from flow_defs.rejects.destinations.pacing import seconds_for, split, until_taken, within
from flow_defs.rejects.destinations.sink import Outgoing, TooLarge, could_not_send
from flow_defs.spec.runtime import Destination
from flow_defs.spec.systems import ElasticsearchSystem

_BUSY = (429, 502, 503, 504)
_MAPPING_CONFLICT = 400
_TOO_LARGE = 413

Shape = Callable[[Outgoing], dict[str, Any]]


class ElasticsearchSink:
    # Far below a request's default 100 MB, because `record` grows when it is quoted.
    max_record_bytes: int | None = 10_000_000

    def __init__(self, destination: Destination, system: ElasticsearchSystem, root: Path, patience: float) -> None:
        self._destination = destination
        self._system = system
        self._verify = str(root / system.ca_file) if system.ca_file else True
        self._patience = patience

    def send(self, batch: str, records: Sequence[Outgoing]) -> None:
        with requests.Session() as session:
            refused = self._index(session, records, _with_record_as_text)
            conflicting = [record for record, (status, _) in refused.items() if status == _MAPPING_CONFLICT]
            too_large = [record.id for record, (status, _) in refused.items() if status == _TOO_LARGE]
            for record, (status, reason) in self._index(session, conflicting, _all_as_text).items():
                if status != _TOO_LARGE:
                    raise self._outage(reason)
                too_large.append(record.id)
        if too_large:
            raise TooLarge(too_large)

    def check(self) -> None:
        # A cluster answers a bulk request with no documents, once it has taken the login.
        with requests.Session() as session:
            status = self._post(session, b"\n", self._patience).status_code
        if status not in (200, 400):
            raise self._outage(f"HTTP {status}")

    def _index(
        self, session: requests.Session, records: Sequence[Outgoing], shape: Shape
    ) -> dict[Outgoing, tuple[int, str]]:
        """Returns the records that were refused for their shape or size."""
        refused: dict[Outgoing, tuple[int, str]] = {}

        def offer(group: list[Outgoing]) -> list[Outgoing]:
            busy = []
            for record, (status, reason) in zip(group, self._bulk(session, group, shape), strict=True):
                if status in _BUSY:
                    busy.append(record)
                elif status in (_MAPPING_CONFLICT, _TOO_LARGE):
                    refused[record] = status, reason
                elif status not in (200, 201):
                    raise self._outage(reason)
            return busy

        for group in split(records, 1000, 2 << 20):
            if not until_taken(group, offer, self._patience):
                raise self._outage("the cluster is overloaded or unavailable")
        return refused

    def _bulk(self, session: requests.Session, records: list[Outgoing], shape: Shape) -> list[tuple[int, str]]:
        """The status of each record, and the type of its error. An error's `reason` quotes values."""
        lines = (
            f"{json.dumps(line)}\n"
            for record in records
            for line in ({"index": {"_index": self._destination.index, "_id": record.id}}, shape(record))
        )
        response = self._post(session, "".join(lines).encode(), seconds_for(records, self._patience))
        status = response.status_code
        if status == _TOO_LARGE and len(records) > 1:
            half = len(records) // 2
            return self._bulk(session, records[:half], shape) + self._bulk(session, records[half:], shape)
        if status in (*_BUSY, _TOO_LARGE):
            return [(status, f"HTTP {status}")] * len(records)
        if status != 200:
            raise self._outage(f"HTTP {status}")
        try:
            items = [item["index"] for _, item in zip(records, response.json()["items"], strict=True)]
            return [(item["status"], item.get("error", {}).get("type", f"status {item['status']}")) for item in items]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._outage("the answer is not that of a bulk API") from None

    def _post(self, session: requests.Session, body: bytes, seconds: float) -> requests.Response:
        url = urlsplit(self._system.url)
        request = partial(
            session.post,
            f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}/_bulk",
            data=body,
            headers={"Content-Type": "application/x-ndjson"},
            auth=self._log_in,
            verify=self._verify,
            timeout=seconds,
            # A redirect would turn this into a GET, or send the records elsewhere.
            allow_redirects=False,
        )
        try:
            return within(seconds, request)
        except (OSError, ValueError) as error:
            raise self._outage(type(error).__name__) from None

    def _log_in(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        system, url = self._system, urlsplit(self._system.url)
        if system.api_key:
            request.headers["Authorization"] = f"ApiKey {system.api_key}"
        elif username := system.username or unquote(url.username or ""):
            HTTPBasicAuth(username.encode(), (system.password or unquote(url.password or "")).encode())(request)
        return request

    def _outage(self, reason: str) -> OutageError:
        destination = self._destination
        return could_not_send("index", destination.index, destination.system, reason)


def _with_record_as_text(record: Outgoing) -> dict[str, Any]:
    """An index gives each field one type, which a bad record is apt to break. As text, it also stays exact."""
    about, _, text = record.body.decode().partition(', "record": ')
    return {**json.loads(about + "}"), "record": text.removesuffix("}")}


def _all_as_text(record: Outgoing) -> dict[str, Any]:
    """For an index whose mapping has other types for our fields."""
    return {"flow_error_json": record.body.decode()}
