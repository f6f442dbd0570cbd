"""A backlog of Debezium's events, as JSON with its inline schema or as Avro. Run as a module, this sends it."""

import json
import subprocess
import sys
from base64 import b64decode, b64encode
from collections.abc import Callable

from benchmarks import servers
from benchmarks.harness import BIN, HERE, WORK, Measure, expect_rows, fresh, median_of, project, timed
from flow_defs_tests.servers.registry import schema_registry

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


def _connect_schemas() -> tuple[dict, dict]:
    """Of the key and of the value."""
    first = _payload(0, 1)
    parts = [_struct(_ROW, "Value", field=name) for name in ("before", "after")]
    parts += [_struct(_scalars(first["source"]), "Source", field="source"), *_scalars(dict(list(first.items())[3:]))]
    return _struct(_ROW[:1], "Key"), _struct(parts, "Envelope")


def _avro_type(part: dict, defined: set[str]) -> object:
    """As Confluent's converter makes it from Kafka Connect's schema."""
    kind: object = {"int32": "int", "int64": "long"}.get(part["type"], part["type"])
    if kind == "struct" and part["name"] in defined:
        kind = part["name"]
    elif kind == "struct":
        defined.add(part["name"])
        fields = [{"name": field["field"], "type": _avro_type(field, defined)} for field in part["fields"]]
        kind = {"type": "record", "name": part["name"], "fields": fields}
    elif kind == "bytes":
        kind = {"type": kind, "logicalType": "decimal", "precision": 12, "scale": 2}
    elif "name" in part:
        kind = {"type": kind, "connect.name": part["name"]}
    return ["null", kind] if part["optional"] else kind


def _json_writer(schema: dict) -> Callable[[dict], bytes]:
    compact = json.JSONEncoder(separators=(",", ":")).encode
    inline = compact(schema)
    return lambda payload: f'{{"schema":{inline},"payload":{compact(payload)}}}'.encode()


def _avro_writer(number: int, schema: dict) -> Callable[[dict], bytes]:
    from fastavro import parse_schema

    from flow_defs_tests.avro import encoded, framed

    parsed = parse_schema(_avro_type(schema, set()))

    def write(payload: dict) -> bytes:
        if row := payload.get("after"):
            row["balance"] = b64decode(row["balance"])
        return framed(number, encoded(parsed, payload))

    return write


def _send(address: str, messages: int, as_avro: bool) -> None:
    from confluent_kafka import Producer

    schemas = enumerate(_connect_schemas(), 1)
    write_key, write_value = (_avro_writer(*each) if as_avro else _json_writer(each[1]) for each in schemas)
    producer, keys = Producer({"bootstrap.servers": address, **_PRODUCER}), messages * 4 // 5
    for number in range(messages):
        key = number % keys
        topic, partition = servers.TOPICS[key % len(servers.TOPICS)], key // len(servers.TOPICS) % 4
        producer.produce(topic, write_value(_payload(number, keys)), write_key({"id": key}), partition)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()


def backlog(messages: int, repeats: int, *, as_avro: bool) -> tuple[Measure, Measure]:
    """Flow Defs into an entity, and a loop that only deserializes."""
    with servers.kafka(0) as address, schema_registry() as registry:
        for schema in _connect_schemas():
            registry.add(_avro_type(schema, set()))
        url = registry.url if as_avro else ""
        subprocess.run([sys.executable, "-m", "benchmarks.changes", address, str(messages), url], check=True)
        system = {"type": "kafka", "bootstrap_servers": address} | ({"schema_registry": {"url": url}} if url else {})
        source, entity = {"topics": servers.TOPICS, "envelope": "debezium"}, {"kind": "entity", "key": ["id"]}
        flow = median_of(repeats, lambda: timed(project(fresh("flow"), system, source, entity, COLUMNS)))
        expect_rows(WORK / "flow/warehouse/patient", messages * 4 // 5 - messages // 25)
        loop = [BIN / "python", HERE / "peers/deserializing_consumer.py", address, url, str(messages), *servers.TOPICS]
        return flow, median_of(repeats, lambda: timed(loop))


if __name__ == "__main__":
    _send(sys.argv[1], int(sys.argv[2]), as_avro=bool(sys.argv[3]))
