"""An Azure event hub, through its namespace's Kafka endpoint."""

from pathlib import Path

from flow_defs.rejects.destinations.kafka import KafkaSink
from flow_defs.spec.runtime import Destination
from flow_defs.spec.systems import EventHubSystem, KafkaSystem


class EventHubSink(KafkaSink):
    def __init__(self, destination: Destination, system: EventHubSystem, root: Path, patience: float) -> None:
        super().__init__(destination, as_kafka(system), root, patience)


def as_kafka(system: EventHubSystem) -> KafkaSystem:
    login = {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "PLAIN",
        "sasl.username": "$ConnectionString",
        "sasl.password": system.connection_string,
    }
    servers = system.bootstrap_servers or f"{system.namespace}:9093"
    return KafkaSystem(type="kafka", bootstrap_servers=servers, options=login | system.options)
