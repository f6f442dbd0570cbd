"""Fetches each message, and deserializes its key and its value. It writes nothing."""

import json
import sys

from confluent_kafka import Consumer, TopicPartition

address, wanted, *topics = sys.argv[1:]
consumer = Consumer(
    {"bootstrap.servers": address, "group.id": "json", "fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": 50}
)
consumer.assign([TopicPartition(topic, partition, 0) for topic in topics for partition in range(4)])
seen = 0
while seen < int(wanted):
    for message in consumer.consume(10_000, 0.02):
        json.loads(message.key()), json.loads(message.value())
        seen += 1
consumer.close()
