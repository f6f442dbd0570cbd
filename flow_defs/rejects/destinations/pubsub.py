"""A Pub/Sub topic: one message for each record, with its id as the attribute `id`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import grpc
from google.api_core.exceptions import GoogleAPIError, PermissionDenied
from google.api_core.retry import Retry
from google.auth.exceptions import GoogleAuthError
from google.pubsub_v1 import PublisherClient
from google.pubsub_v1.services.publisher.transports import PublisherGrpcTransport

from flow_defs.problems import OutageError
from flow_defs.rejects.destinations.pacing import seconds_for, split, within
from flow_defs.rejects.destinations.sink import Outgoing, could_not_send
from flow_defs.spec.runtime import Destination
from flow_defs.spec.systems import PubSubSystem

_MESSAGES_PER_REQUEST = 1000
_EMULATORS = ("http://", "localhost:", "127.0.0.1:", "[::1]:")


class PubSubSink:
    # A request holds 10 MB, with the topic's name and the attribute.
    max_record_bytes: int | None = 9_998_000

    def __init__(self, destination: Destination, system: PubSubSystem, root: Path, patience: float) -> None:
        self._destination = destination
        self._system = system
        self._patience = patience

    def send(self, batch: str, records: Sequence[Outgoing]) -> None:
        topic = f"projects/{self._system.project}/topics/{self._destination.topic}"
        retry = Retry(initial=0.2, timeout=self._patience / 2)
        try:
            with within(self._patience, self._client) as client:
                for group in split(records, _MESSAGES_PER_REQUEST, 2 << 20):
                    messages = [{"data": record.body, "attributes": {"id": record.id}} for record in group]
                    seconds = seconds_for(group, self._patience)
                    # The service takes all of a request or none of it.
                    within(
                        seconds, partial(client.publish, topic=topic, messages=messages, retry=retry, timeout=seconds)
                    )
        except (GoogleAPIError, GoogleAuthError, OSError) as error:
            reason = type(getattr(error, "cause", None) or error).__name__
            raise OutageError(f"Could not send to {topic} of '{self._destination.system}': {reason}.") from None

    def check(self) -> None:
        project, topic = f"projects/{self._system.project}", self._destination.topic
        try:
            # The login may be good, and have only the right to publish.
            with within(self._patience, self._client) as client, suppress(PermissionDenied):
                ask = (
                    partial(client.get_topic, topic=f"{project}/topics/{topic}")
                    if topic
                    else partial(client.list_topics, project=project)
                )
                within(self._patience, partial(ask, retry=None, timeout=self._patience / 2))
        except (GoogleAPIError, GoogleAuthError, OSError) as error:
            raise could_not_send("topic", topic, self._destination.system, type(error).__name__) from None

    def _client(self) -> Any:
        endpoint = (self._system.endpoint or "").rstrip("/")
        emulator = endpoint if endpoint.startswith(_EMULATORS) else not endpoint and os.getenv("PUBSUB_EMULATOR_HOST")
        if emulator:
            channel = grpc.insecure_channel(emulator.removeprefix("http://"))
            return PublisherClient(transport=PublisherGrpcTransport(channel=channel))
        host = endpoint.removeprefix("https://") or PublisherGrpcTransport.DEFAULT_HOST
        return PublisherClient(transport=PublisherGrpcTransport(host=host))
