"""The real Debezium engine captures random changes, which are loaded through a topic with redeliveries and kills.

python -m benchmarks.capture [--changes 4000] [--seed 1]. It needs Java 17 and PostgreSQL.
"""

import argparse
import json
import random
import subprocess
import sys
import time
import zlib
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
from confluent_kafka import Producer

from benchmarks import servers
from benchmarks.harness import BIN, fresh, peer
from flow_defs_tests.sandbox import Sandbox

_TABLE = """CREATE TABLE item (
    id int PRIMARY KEY, price numeric(12,2), ratio numeric, day date, ms timestamp(3), us timestamp, at timestamptz,
    ok bool, weight float8, name text, doc jsonb, large text
); ALTER TABLE item ALTER large SET STORAGE EXTERNAL"""
COLUMNS = {"id": "int", "price": "decimal(12,2)", "ratio": "decimal(38,12)", "day": "date"}
COLUMNS |= dict.fromkeys(("ms", "us", "at"), "timestamp") | {"ok": "bool", "weight": "float", "name": "string"}
COLUMNS |= {"doc": "json", "large": "string"}
_AS_LOADED = (
    "id, price, ratio, day, ms AT TIME ZONE 'UTC', us AT TIME ZONE 'UTC', at, ok, weight, name, doc::text, large"
)


def _values(draw: random.Random) -> dict:
    moment = datetime(1970, 1, 1) + timedelta(microseconds=draw.randrange(-(10**15), 4 * 10**15))
    values = {
        "price": Decimal(draw.randrange(-(10**11), 10**11)).scaleb(-2),
        "ratio": Decimal(draw.randrange(-(10**20), 10**20)).scaleb(-draw.randrange(13)),
        "day": date(1970, 1, 1) + timedelta(draw.randrange(-20_000, 40_000)),
        "ms": moment,
        "us": moment,
        "at": moment.replace(tzinfo=UTC),
        "ok": draw.random() < 0.5,
        "weight": draw.uniform(-1, 1) * 10 ** draw.randrange(-20, 20),
        "name": draw.choice(["", " padded ", "NULL", 'a "quote" \\ and\na line', "Zoë 王 🙂", "d"]),
        "doc": json.dumps({"n": draw.randrange(100), "list": [1.5, None]}),
        "large": draw.randbytes(draw.choice([4, 2000])).hex(),
    }
    return {name: None if draw.random() < 0.1 else value for name, value in values.items()}


def _change(database: psycopg.Connection, draw: random.Random, keys: set[int]) -> None:
    key, other, values = draw.randrange(300), draw.randrange(300), _values(draw)
    if key not in keys:
        database.execute(f"INSERT INTO item VALUES (%s{', %s' * len(values)})", [key, *values.values()])
        keys.add(key)
    elif (choice := draw.random()) < 0.2:
        database.execute("DELETE FROM item WHERE id = %s", [key])
        keys.remove(key)
    elif choice < 0.5 and other not in keys:
        database.execute("UPDATE item SET id = %s WHERE id = %s", [other, key])
        keys ^= {key, other}
    else:
        names = draw.sample(list(values), 3)
        assignments = ", ".join(f"{name} = %s" for name in names)
        database.execute(f"UPDATE item SET {assignments} WHERE id = %s", [*map(values.get, names), key])


def capture(file: Path, changes: int, draw: random.Random) -> list[tuple]:
    """Gives the table's rows at the end. The changes go on while the engine starts and takes its snapshot."""
    with servers.postgres("-c wal_level=logical -F") as url, psycopg.connect(url, autocommit=True) as database:
        database.execute(_TABLE)
        keys: set[int] = set()
        command = peer("debezium_engine.py", str(urlsplit(url).port), "postgres", file)
        # The engine writes a log where it runs.
        with subprocess.Popen(command, cwd=file.parent) as engine:
            while changes > 0 and engine.poll() is None:
                with database.transaction():
                    for _ in range(draw.randint(1, 8)):
                        _change(database, draw, keys)
                        changes -= file.exists()
                time.sleep(0 if file.exists() else 0.01)
            database.execute("INSERT INTO item (id, name) VALUES (-1, 'THE END')")
        return database.execute(f"SELECT {_AS_LOADED} FROM item ORDER BY id").fetchall()


def play(box: Sandbox, messages: list[dict], draw: random.Random) -> int:
    """Gives the number of runs that were killed."""
    kills, sent, topic = 0, 0, servers.TOPICS[0]
    with servers.kafka(0) as address:
        box.system("bus", type="kafka", bootstrap_servers=address).target("item", COLUMNS, ["id"])
        box.configure(targets=box.settings["targets"] | {"item_history": {"kind": "history", "of": "item"}})
        box.target("events", {"id": "int", "_op": "string"})
        box.pipeline(
            "p", COLUMNS, ["item", "events"], source={"system": "bus", "topics": [topic], "envelope": "debezium"}
        )
        producer = Producer({"bootstrap.servers": address})
        while sent < len(messages):
            start, sent = max(0, sent - draw.choice([0, 0, 30, 200])), sent + draw.randrange(200, 900)
            # The two events of a changed key are sent together.
            while (
                sent < len(messages)
                and (messages[sent - 1]["value"] or {"payload": {"op": "d"}})["payload"]["op"] == "d"
            ):
                sent += 1
            for message in messages[start:sent]:
                key, value = json.dumps(message["key"]), message["value"] and json.dumps(message["value"])
                producer.produce(topic, value, key, zlib.crc32(key.encode()) % 4)
            producer.flush()
            with subprocess.Popen([BIN / "flow", "run", "p", "--project", box.root], stdout=subprocess.DEVNULL) as run:
                try:
                    run.wait(draw.uniform(1.5, 3.5))
                except subprocess.TimeoutExpired:
                    run.kill()
                    kills += 1
            box.ask("run", "p")
    return kills


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--changes", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    draw, file = random.Random(arguments.seed), fresh("capture") / "events.jsonl"
    table = capture(file, arguments.changes, draw)
    messages = list(map(json.loads, file.read_text().splitlines()))
    box = Sandbox(fresh("flow"))
    kills = play(box, messages, draw)
    current = [row[:-1] for row in box.rows("item_history", *COLUMNS, "valid_to") if row[-1] is None]
    wrong = len(set(table) ^ set(box.rows("item"))) + len(set(table) ^ set(current))
    sent = Counter((one["key"]["payload"]["id"], one["value"]["payload"]["op"]) for one in messages if one["value"])
    landed = Counter(box.rows("events"))
    wrong += (sent - landed).total() + (landed - sent).total()
    print(f"{len(messages):,} messages, {kills} kills, {len(table)} rows: {wrong} differ.")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
