"""A backlog of Debezium's JSON with its inline schema. `python -m benchmarks.changes ADDRESS MESSAGES` sends it."""

import json
import subprocess
import sys
from base64 import b64encode

from benchmarks import servers
from benchmarks.harness import BIN, HERE, WORK, Measure, expect_rows, fresh, median_of, project, timed

# Compressed, as such topics are, since the emulator keeps only 5 MB of each partition.
_PRODUCER = {"compression.type": "lz4", "linger.ms": 200, "queue.buffering.max.kbytes": 2_000_000}
COLUMNS = {"id": "int", "name": "string", "balance": "decimal(12,2)", "born": "date", "updated_at": "timestamp"}
_ROW = [
    {"type": "int64", "optional": False, "field": "id"},
    {"type": "string", "optional": True, "field": "name"},
    {
        "type": "bytes",
        "optional": True,
        "name": "org.apache.kafka.connect.data.Decimal",
        "version": 1,
        "parameters": {"scale": "2", "connect.decimal.precision": "12"},
        "field": "balance",
    },
    {"type": "int32", "optional": True, "name": "io.debezium.time.Date", "version": 1, "field": "born"},
    {"type": "int64", "optional": True, "name": "io.debezium.time.MicroTimestamp", "version": 1, "field": "updated_at"},
]


def _payload(number: int, keys: int) -> dict:
    """Four fifths of the messages create a key. Of the others, one in five deletes one, and the rest update one."""
    op = "c" if number < keys else "d" if number % 5 == 0 else "u"
    key, lsn, time = number % keys, 22_330_424 + 120 * number, 1_798_775_465_955_224 + number
    balance = b64encode((number * 7919 % 10**7).to_bytes(4)).decode()
    row = {"id": key, "name": f"Name {number}", "balance": balance, "born": number % 20_000, "updated_at": time}
    source = {"version": "3.6.3.Final", "connector": "postgresql", "name": "shop", "ts_ms": time // 1000}
    source |= {"snapshot": "false", "db": "shop", "sequence": f'["{lsn - 60}","{lsn}"]', "ts_us": time}
    source |= {"ts_ns": time * 1000, "schema": "public", "table": "patient", "txId": number, "lsn": lsn, "xmin": None}
    before, after = (dict.fromkeys(row) | {"id": key}, None) if op == "d" else (None, row)
    times = {"ts_ms": time // 1000, "ts_us": time, "ts_ns": time * 1000}
    return {"before": before, "after": after, "source": source, "transaction": None, "op": op, **times}


def _struct(fields: list[dict], name: str, **more: str) -> dict:
    return {"type": "struct", "fields": fields, "optional": bool(more), "name": f"shop.public.patient.{name}", **more}


def _scalars(values: dict) -> list[dict]:
    kinds = {name: "string" if isinstance(value, str) else "int64" for name, value in values.items()}
    return [{"type": kind, "optional": True, "field": name} for name, kind in kinds.items()]


def _send(address: str, messages: int) -> None:
    from confluent_kafka import Producer

    first, keys, compact = _payload(0, 1), messages * 4 // 5, json.JSONEncoder(separators=(",", ":")).encode
    parts = [_struct(_ROW, "Value", field=name) for name in ("before", "after")]
    parts += [_struct(_scalars(first["source"]), "Source", field="source"), *_scalars(dict(list(first.items())[3:]))]
    of_key, of_value = compact(_struct(_ROW[:1], "Key")), compact(_struct(parts, "Envelope"))
    producer = Producer({"bootstrap.servers": address, **_PRODUCER})
    for number in range(messages):
        key, value = number % keys, f'{{"schema":{of_value},"payload":{compact(_payload(number, keys))}}}'
        topic, partition = servers.TOPICS[key % len(servers.TOPICS)], key // len(servers.TOPICS) % 4
        producer.produce(topic, value, f'{{"schema":{of_key},"payload":{{"id":{key}}}}}', partition)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()


def backlog(messages: int, repeats: int) -> tuple[Measure, Measure]:
    """Flow Defs into an entity, and a loop that only deserializes."""
    with servers.kafka(0) as address:
        subprocess.run([sys.executable, "-m", "benchmarks.changes", address, str(messages)], check=True)
        system = {"type": "kafka", "bootstrap_servers": address}
        source, entity = {"topics": servers.TOPICS, "envelope": "debezium"}, {"kind": "entity", "key": ["id"]}
        flow = median_of(repeats, lambda: timed(project(fresh("flow"), system, source, entity, COLUMNS)))
        expect_rows(WORK / "flow/warehouse/patient", messages * 4 // 5 - messages // 25)
        loop = [BIN / "python", HERE / "peers/json_consumer.py", address, str(messages), *servers.TOPICS]
        return flow, median_of(repeats, lambda: timed(loop))


if __name__ == "__main__":
    _send(sys.argv[1], int(sys.argv[2]))
