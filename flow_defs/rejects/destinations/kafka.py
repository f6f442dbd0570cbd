"""A Kafka topic: one message for each record, keyed by its id."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from flow_defs.problems import OutageError
from flow_defs.rejects.destinations.pacing import seconds_for, split
from flow_defs.rejects.destinations.sink import Outgoing, TooLarge, could_not_send
from flow_defs.spec.runtime import Destination
from flow_defs.spec.systems import KafkaSystem
from flow_defs.storage.kafka import ConnectionErrors, client_config, kafka_module, masked

# librdkafka's default, just under a broker's and that of Event Hubs.
_MESSAGE_BYTES = 1_000_000
_KEY_AND_FRAMING_BYTES = 512
# Under both of its names, so that no option can weaken it.
_ACKNOWLEDGED = {"acks": "all", "request.required.acks": "all", "delivery.report.only.error": False}


class KafkaSink:
    def __init__(self, destination: Destination, system: KafkaSystem, root: Path, patience: float) -> None:
        self._kafka = kafka_module()
        self._destination = destination
        self._system = system
        self._patience = patience
        limit = system.options.get("message.max.bytes", "")
        self.max_record_bytes: int | None = (
            int(limit) if limit.isdecimal() else _MESSAGE_BYTES
        ) - _KEY_AND_FRAMING_BYTES

    def send(self, batch: str, records: Sequence[Outgoing]) -> None:
        refused = self._produce(records, {})
        if len(refused) > 1:
            # A broker refuses a batch as a whole, small messages included.
            refused = self._produce(refused, {"batch.num.messages": 1})
        if refused:
            raise TooLarge(record.id for record in refused)

    def check(self) -> None:
        troubles = ConnectionErrors(self._system)
        producer = self._producer({"error_cb": troubles})
        try:
            # Asking for one topic could make it.
            topics = producer.list_topics(timeout=self._patience / 2).topics
        except self._kafka.KafkaException as error:
            producer.poll(0)
            raise OutageError(f"Could not reach its brokers: {troubles.cause or error.args[0].name()}.") from None
        if self._destination.topic and self._destination.topic not in topics:
            raise self._outage("it does not exist, or this user may not see it")

    def _produce(self, records: Sequence[Outgoing], settings: dict[str, Any]) -> list[Outgoing]:
        """Returns the records that were refused for their size."""
        codes = self._kafka.KafkaError
        reports: list[tuple[Outgoing, Any]] = []
        troubles = ConnectionErrors(self._system)
        producer = self._producer(settings | {"error_cb": troubles})
        refused = []

        def report(record: Outgoing, error: Any, message: Any = None) -> None:
            reports.append((record, error))

        try:
            for group in split(records, 10_000, 2 << 20):
                reports.clear()
                for record in group:
                    try:
                        topic = self._destination.topic
                        producer.produce(topic, record.body, record.id, on_delivery=partial(report, record))
                    except self._kafka.KafkaException as error:
                        report(record, error.args[0])
                self._wait(producer, seconds_for(group, self._patience), troubles)
                for record, failure in reports:
                    if failure and failure.code() not in (codes.MSG_SIZE_TOO_LARGE, codes.RECORD_LIST_TOO_LARGE):
                        raise self._outage(failure.name(), troubles)
                    if failure:
                        refused.append(record)
        except BufferError:
            raise self._outage("the queue that `options` sets is too small") from None
        except self._kafka.KafkaException as error:
            raise self._outage(error.args[0].name(), troubles) from None
        finally:
            producer.purge()
            producer.poll(0)
        return refused

    def _producer(self, settings: dict[str, Any]) -> Any:
        try:
            return self._kafka.Producer(client_config(self._system) | _ACKNOWLEDGED | settings)
        except self._kafka.KafkaException as error:
            raise self._outage(masked(self._system, error.args[0].str())) from None

    def _wait(self, producer: Any, seconds: float, troubles: ConnectionErrors) -> None:
        waiting, deadline = len(producer), time.monotonic() + seconds
        while left := producer.flush(0.1):
            if left < waiting:
                waiting, deadline = left, time.monotonic() + seconds
            if time.monotonic() > deadline:
                hint = "" if troubles.cause else " (does the topic exist?)"
                raise self._outage(f"no acknowledgement{hint}", troubles)

    def _outage(self, reason: str, troubles: ConnectionErrors | None = None) -> OutageError:
        if troubles and troubles.cause:
            reason = f"{reason} ({troubles.cause})"
        return could_not_send("topic", self._destination.topic, self._destination.system, reason)
