"""The least that any consumer does: fetch each message and take its value."""

import sys

from confluent_kafka import Consumer, TopicPartition

address, wanted, *topics = sys.argv[1:]
# The same two fetch settings as Flow Defs, without which this loop would mostly wait.
consumer = Consumer(
    {"bootstrap.servers": address, "group.id": "bare", "fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": 50}
)
consumer.assign([TopicPartition(topic, partition, 0) for topic in topics for partition in range(4)])
seen = 0
while seen < int(wanted):
    seen += len([message.value() for message in consumer.consume(10_000, 0.02)])
consumer.close()
