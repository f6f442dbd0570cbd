import os
import subprocess
import sys

import pytest

# It ends when its standard input closes, so also when the test run is killed.
CLUSTER = """
import select, sys
from confluent_kafka import Producer

owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
(broker,) = owner.list_topics(timeout=30).brokers.values()
print(f"{broker.host}:{broker.port}", flush=True)
while not select.select([sys.stdin], [], [], 0.5)[0]:
    owner.poll(0)
"""


@pytest.fixture(scope="session")
def kafka():
    """The bootstrap address of librdkafka's mock cluster, or of the broker that FLOW_TEST_KAFKA names."""
    if address := os.environ.get("FLOW_TEST_KAFKA"):
        yield address
        return
    command = [sys.executable, "-c", CLUSTER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cluster:
        address = cluster.stdout.readline().strip()
        assert address, "the mock Kafka cluster did not start"
        yield address
