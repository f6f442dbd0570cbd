"""Sends a few orders to the Kafka emulator inside the client library, and loads them. With --dev, opens the UI.

The emulator forgets its messages when this ends, so the project is run in a temporary copy.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from confluent_kafka import Producer

MESSAGES = [
    ("orders", "A1", '{"status": "placed", "total": 19.90}'),
    ("orders", "A2", '{"status": "placed", "total": 250}'),
    ("orders.eu", "B1", '{"status": "paid", "total": 7.25}'),
    ("orders", "A1", '{"status": "shipped", "total": 19.90}'),
    ("orders", "A2", None),
    ("orders.eu", "B2", '{"status": "lost", "total": 1}'),
]
COMMANDS = [["run", "stream_orders"], ["query", "FROM orders ORDER BY id"], ["errors", "stream_orders"]]


def main() -> None:
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    [broker] = producer.list_topics(timeout=10).brokers.values()
    for topic, key, value in MESSAGES:
        producer.produce(topic, value, key)
    producer.flush(10)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(Path(__file__).with_name("flow.yaml"), folder)
        shutil.copytree(Path(__file__).with_name("pipelines"), Path(folder, "pipelines"))
        environment = os.environ | {"KAFKA": f"{broker.host}:{broker.port}", "FLOW_PROJECT": folder}
        for command in [["dev"]] if "--dev" in sys.argv else COMMANDS:
            print("\n$ flow", *command, flush=True)
            subprocess.run([Path(sys.executable).with_name("flow"), *command], env=environment, check=True)


if __name__ == "__main__":
    main()
