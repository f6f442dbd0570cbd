"""What only Kafka's admin client can tell of a topic. A server may not know it, or not tell this user."""

import math
from collections.abc import Collection, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from flow_defs.spec.systems import KafkaSystem
from flow_defs.storage.kafka import client_config, kafka_module


def topic_ids(system: KafkaSystem, topics: Collection[str], timeout: float) -> dict[str, str]:
    """A topic that is made anew gets another id. Brokers before Kafka 2.8 give zero."""
    client = _admin_module().AdminClient(client_config(system))
    answers = client.describe_topics(kafka_module().TopicCollection(list(topics)), request_timeout=timeout)
    ids = {topic: about.topic_id for topic, about in _answered(answers).items()}
    return {topic: str(uuid) for topic, uuid in ids.items() if uuid and uuid.get_least_significant_bits()}


def tombstone_lifetimes(system: KafkaSystem, topics: Collection[str], timeout: float) -> dict[str, float]:
    """In seconds; infinite for a topic that is not compacted."""
    admin = _admin_module()
    client = admin.AdminClient(client_config(system))
    resources = [admin.ConfigResource(admin.ResourceType.TOPIC, topic) for topic in topics]
    answers = client.describe_configs(resources, request_timeout=timeout)
    codes = kafka_module().KafkaError
    for failure in filter(None, (future.exception() for future in answers.values())):
        # An outage must not pass for a refusal, after which the load would go on unchecked.
        if failure.args[0].code() in (codes._TIMED_OUT, codes._TRANSPORT):
            raise failure
    lifetimes = {}
    for resource, entries in _answered(answers).items():
        settings = {name: entry.value for name, entry in entries.items()}
        if "compact" not in (settings.get("cleanup.policy") or ""):
            lifetimes[resource.name] = math.inf
        elif milliseconds := settings.get("delete.retention.ms"):
            lifetimes[resource.name] = int(milliseconds) / 1000
    return lifetimes


def takes_admin_calls(metadata: Any) -> bool:
    """The client sends them to the controller, and would wait in vain for one that the server does not name."""
    return metadata.controller_id in metadata.brokers


def _admin_module() -> ModuleType:
    return import_module(f"{kafka_module().__name__}.admin")


def _answered(futures: Mapping[Any, Any]) -> dict[Any, Any]:
    return {subject: future.result() for subject, future in futures.items() if future.exception() is None}
