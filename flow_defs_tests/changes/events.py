"""Debezium's events, as its JSON converter writes them."""

import json
from base64 import b64encode

UNAVAILABLE = "__debezium_unavailable_value"
DECIMAL = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}


def unscaled(number):
    return b64encode(number.to_bytes(number.bit_length() // 8 + 1, signed=True)).decode()


def event(op, position, row=None, *, time=None, **source):
    """`position` is PostgreSQL's LSN, or another database's members of `source`."""
    place = position if isinstance(position, dict) else {"lsn": position}
    seconds = time if time is not None else position if isinstance(position, int) else 0
    before, after = (row, None) if op == "d" else (None, row)
    return {"before": before, "after": after, "source": {"ts_ms": seconds * 1000, **place, **source}, "op": op}


def with_schema(payload, **columns):
    """Each column has its schema, or the last part of its type's name."""
    fields = [
        ({"type": "int64", "name": f"io.debezium.time.{kind}"} if isinstance(kind, str) else kind) | {"field": name}
        for name, kind in columns.items()
    ]
    parts = [{"type": "struct", "fields": fields, "field": name} for name in ("before", "after")]
    return {"schema": {"type": "struct", "fields": parts}, "payload": payload}


def lines(*events):
    return "".join(f"{json.dumps(one)}\n" for one in events)
