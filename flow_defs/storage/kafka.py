"""The Kafka client, for topic sources and error destinations."""

import logging
from types import ModuleType
from typing import Any

from flow_defs.spec.problems import FlowError, not_installed
from flow_defs.spec.systems import KafkaSystem

# librdkafka writes to standard error unless it is given a logger. This one has no parent, so it leads nowhere.
_SILENT = logging.Logger("librdkafka")
_SILENT.addHandler(logging.NullHandler())


def kafka_module() -> ModuleType:
    try:
        import confluent_kafka
    except ImportError:
        raise FlowError(not_installed("The Kafka client", "kafka")) from None
    return confluent_kafka


def client_config(system: KafkaSystem) -> dict[str, Any]:
    """The caller adds the settings on which its guarantees rest, after these."""
    return {
        "client.id": "flow-defs",
        # Warnings about the configuration come before the logger is attached.
        "log_level": 0,
        **system.options,
        "bootstrap.servers": system.bootstrap_servers,
        "logger": _SILENT,
    }
