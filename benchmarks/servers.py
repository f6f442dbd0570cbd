"""PostgreSQL and Kafka for the benchmarks, on loopback. `python servers.py MESSAGES` is the Kafka side."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# The emulator keeps only about 5 MB in each of a topic's four partitions.
TOPICS = [f"orders-{number}" for number in range(10)]
MESSAGE_COLUMNS = {"id": "int", "sku": "string", "amount": "decimal(12,2)"}


@contextmanager
def postgres(options: str = "") -> Iterator[str]:
    """A new server, by default with its own settings."""
    programs = Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).parent
    user = {"user": "postgres"} if os.geteuid() == 0 else {}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, "postgres")

        def call(program: str, *arguments: str) -> None:
            subprocess.run(
                [programs / program, "-D", "data", *arguments],
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
                **user,
            )

        call("initdb", "-U", "flow", "-A", "trust", "-E", "UTF8")
        call("pg_ctl", "start", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k '' {options}")
        try:
            yield f"postgresql://flow@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def kafka(messages: int) -> Iterator[str]:
    """librdkafka's emulator, holding that many small messages."""
    with subprocess.Popen([sys.executable, __file__, str(messages)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def _serve(messages: int) -> None:
    from confluent_kafka import Producer

    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    [broker] = producer.list_topics(timeout=10).brokers.values()
    for topic in TOPICS:
        producer.list_topics(topic, timeout=10)
    for number in range(messages):
        value = json.dumps({"id": number, "sku": f"S{number % 9973}", "amount": number % 10_000 / 4})
        producer.produce(TOPICS[number % len(TOPICS)], value, partition=number // len(TOPICS) % 4)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()
    print(f"{broker.host}:{broker.port}", flush=True)
    time.sleep(3600)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
