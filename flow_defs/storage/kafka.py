"""The Kafka client, for topic sources and error destinations."""

import logging
from types import ModuleType
from typing import Any

from flow_defs.problems import FlowError, not_installed
from flow_defs.spec.systems import KafkaSystem
from flow_defs.spec.variables import Secrets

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


def masked(system: KafkaSystem, text: str) -> str:
    """The client and the broker may quote an option, and any option may be a secret."""
    secrets = Secrets()
    for value in system.options.values():
        secrets.add(value)
    return secrets.redact(text)


class ConnectionErrors:
    """A client's `error_cb`. Only here does it say why it cannot connect; its calls just time out."""

    def __init__(self, system: KafkaSystem) -> None:
        self._system = system
        self._latest: dict[int, str] = {}

    def __call__(self, error: Any) -> None:
        self._latest[error.code()] = error.str()

    @property
    def cause(self) -> str | None:
        """The most telling of them: a refused login also drops the connection, and then all brokers are down."""
        codes = kafka_module().KafkaError
        for code in (codes._AUTHENTICATION, codes._SSL, *self._latest):
            if code in self._latest and code != codes._ALL_BROKERS_DOWN:
                return masked(self._system, self._latest[code])
        return None
