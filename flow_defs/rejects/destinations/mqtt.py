"""An MQTT topic: one message for each record, at QoS 1."""

import ssl
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from paho.mqtt.client import Client, MQTTv5, MQTTv311, error_string
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import MalformedPacket, Properties  # type: ignore[attr-defined]

from flow_defs.rejects.destinations.pacing import seconds_for, split, within
from flow_defs.rejects.destinations.sink import Outgoing, TooLarge, could_not_send
from flow_defs.spec.runtime import Destination
from flow_defs.spec.systems import MqttSystem

# paho's own window.
_IN_FLIGHT = 20
_FRAMING_BYTES = 32


class _Refused(Exception):
    pass


class MqttSink:
    def __init__(self, destination: Destination, system: MqttSystem, root: Path, patience: float) -> None:
        self.max_record_bytes: int | None = system.max_record_bytes
        self._destination = destination
        self._topic = destination.topic or ""
        self._system = system
        self._root = root
        self._patience = patience

    def send(self, batch: str, records: Sequence[Outgoing]) -> None:
        try:
            client = within(self._patience, self._connect)
            try:
                too_large = self._publish(client, records)
            finally:
                client.disconnect()
        except (_Refused, OSError, ValueError, MalformedPacket) as error:
            reason = error if isinstance(error, _Refused) else getattr(error, "strerror", None) or type(error).__name__
            raise could_not_send("topic", self._topic, self._destination.system, reason) from None
        if too_large:
            raise TooLarge(too_large)

    def check(self) -> None:
        self.send("", [])

    def _connect(self) -> Client:
        system, url = self._system, urlsplit(self._system.url or "")
        # A broker drops a connection when another arrives with its client id. Every broker allows 23 letters.
        client_id = f"flow{uuid.uuid4().hex[:19]}"
        protocol = MQTTv5 if system.protocol == "5" else MQTTv311
        client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=protocol, reconnect_on_failure=False)
        username, password = _credentials(system, url)
        if username:
            client.username_pw_set(username, password)
        if system.encrypted:
            client.tls_set_context(ssl.create_default_context(cafile=system.ca_file and self._root / system.ca_file))
        host, port = _address(system, url)
        client.connect(host, port)
        return client

    def _publish(self, client: Client, records: Sequence[Outgoing]) -> list[str]:
        """Returns the ids of the records that exceed the broker's packet size."""
        # paho counts a message as published even if the acknowledgement is a refusal, so the reasons are read here.
        reasons: list[Any] = []
        limits: list[Any] = []
        client.on_publish = lambda _client, _data, _id, reason, _properties: reasons.append(reason)

        def connected(_client: Client, _data: Any, _flags: Any, reason: Any, properties: Any) -> None:
            reasons.append(reason)
            limits.append(properties)

        client.on_connect = connected
        _wait(client, reasons, 1, self._patience)
        room = getattr(limits[0], "MaximumPacketSize", 1 << 28) - len(self._topic.encode()) - _FRAMING_BYTES

        def fits(record: Outgoing) -> bool:
            return len(record.body) + len(record.id.encode()) <= room

        window = min(_IN_FLIGHT, getattr(limits[0], "ReceiveMaximum", _IN_FLIGHT))
        for group in split(list(filter(fits, records)), window, 1 << 20):
            for record in group:
                client.publish(self._topic, record.body, qos=1, properties=self._properties(record))
            _wait(client, reasons, len(group), seconds_for(group, self._patience))
        return [record.id for record in records if not fits(record)]

    def _properties(self, record: Outgoing) -> Properties | None:
        if self._system.protocol != "5":
            return None
        properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        properties.UserProperty = ("id", record.id)
        return properties


def _credentials(system: MqttSystem, url: SplitResult) -> tuple[str, str | None]:
    """The user name and password: the system's own settings, or else those in its URL."""
    username = system.username or unquote(url.username or "")
    password = system.password or unquote(url.password or "")
    return username, password or None


def _address(system: MqttSystem, url: SplitResult) -> tuple[str, int]:
    default_port = 8883 if system.encrypted else 1883
    return system.host or url.hostname or "", system.port or url.port or default_port


def _wait(client: Client, reasons: list[Any], count: int, seconds: float) -> None:
    """Runs the connection until `count` answers have come, and takes them out of `reasons`."""
    deadline = time.monotonic() + seconds
    while len(reasons) < count:
        status = client.loop(0.1)
        if refusal := next((reason for reason in reasons if reason.is_failure), None):
            raise _Refused(refusal)
        if status or time.monotonic() > deadline:
            raise _Refused(error_string(status) if status else "no acknowledgement")
    reasons.clear()
