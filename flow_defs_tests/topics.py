"""Fresh topics on the test broker."""

import json
import os
import uuid

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic


class Topics:
    def __init__(self, box, address):
        self.address = address
        self.is_emulated = "FLOW_TEST_KAFKA" not in os.environ
        self.last = None
        self._producer = Producer({"bootstrap.servers": address, "linger.ms": 0})
        box.system("bus", type="kafka", bootstrap_servers=address)

    def new(self):
        self.last = f"orders.{uuid.uuid4().hex[:8]}"
        if self.is_emulated:
            # The emulator makes a topic, with four partitions, when a producer first asks for it.
            self._producer.list_topics(self.last, timeout=10)
        else:
            admin = AdminClient({"bootstrap.servers": self.address})
            admin.create_topics([NewTopic(self.last, 4)])[self.last].result()
        return self.last

    def send(self, topic, messages, partition=0, producer=None, **options):
        """A message is a value, or a key and a value."""
        producer = self._producer if producer is None else producer
        for message in messages:
            key, value = message if isinstance(message, tuple) else (None, message)
            producer.produce(topic, json.dumps(value) if isinstance(value, dict) else value, key, partition, **options)
        assert producer.flush(20) == 0

    def send_in_transaction(self, topic, messages):
        producer = Producer({"bootstrap.servers": self.address, "transactional.id": uuid.uuid4().hex})
        producer.init_transactions(20)
        producer.begin_transaction()
        self.send(topic, messages, producer=producer)
        producer.commit_transaction(20)
