"""Fetches each message, and deserializes its key and its value: as Avro if a registry is given. It writes nothing."""

import json
import sys

from confluent_kafka import Consumer, TopicPartition

address, registry, wanted, *topics = sys.argv[1:]
if registry:
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.avro import AvroDeserializer

    deserialize = AvroDeserializer(SchemaRegistryClient({"url": registry}))
else:
    deserialize = json.loads
consumer = Consumer(
    {"bootstrap.servers": address, "group.id": "loop", "fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": 50}
)
consumer.assign([TopicPartition(topic, partition, 0) for topic in topics for partition in range(4)])
seen = 0
while seen < int(wanted):
    for message in consumer.consume(10_000, 0.02):
        deserialize(message.key()), deserialize(message.value())
        seen += 1
consumer.close()
