"""How single Avro values are written as JSON."""

import base64
import json
import math
import uuid
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from flow_defs.formats.avro.schema import avro_type, decimal_scale, logical_type
from flow_defs.formats.limits import MAX_AVRO_DIGITS
from flow_defs.records.batch import BadRecord
from flow_defs.spec.maintenance import DAY_SECONDS

_EPOCH = datetime(1970, 1, 1)
# The years 1 to 9999, in days since 1970.
_FIRST_DAY, _END_DAY = -719_162, 2_932_897
_UNITS = {0: "days", 3: "ms", 6: "us", 9: "ns"}
_TOO_MANY_UNITS = 10**MAX_AVRO_DIGITS

string_json: Callable[[str], str] = json.JSONEncoder(ensure_ascii=False).encode


class Temporal(NamedTuple):
    """A logical type that counts days, or parts of a second."""

    kind: Literal["date", "time", "timestamp"]
    # Of a second.
    digits: int = 0
    zone: str = ""

    @property
    def valid(self) -> range:
        if self.kind == "date":
            return range(_FIRST_DAY, _END_DAY)
        in_a_day = DAY_SECONDS * 10**self.digits
        return range(in_a_day) if self.kind == "time" else range(_FIRST_DAY * in_a_day, _END_DAY * in_a_day)

    def json(self, ticks: int) -> str:
        if ticks not in self.valid:
            # No date or timestamp field takes this, so it is a fault only where it is used.
            return f'"{ticks} {_UNITS[self.digits]} since {"midnight" if self.kind == "time" else 1970}"'
        if self.kind == "date":
            return f'"{(_EPOCH + timedelta(days=ticks)).date()}"'
        seconds, fraction = divmod(ticks, 10**self.digits)
        moment = _EPOCH + timedelta(seconds=seconds)
        whole = moment.time().isoformat() if self.kind == "time" else moment.isoformat()
        decimals = f".{fraction:0{self.digits}}".rstrip("0").removesuffix(".")
        return f'"{whole}{decimals}{self.zone}"'


_TEMPORALS = {
    ("int", "date"): Temporal("date"),
    ("int", "time-millis"): Temporal("time", 3),
    ("long", "time-micros"): Temporal("time", 6),
    ("long", "timestamp-millis"): Temporal("timestamp", 3, "Z"),
    ("long", "timestamp-micros"): Temporal("timestamp", 6, "Z"),
    ("long", "timestamp-nanos"): Temporal("timestamp", 9, "Z"),
    ("long", "local-timestamp-millis"): Temporal("timestamp", 3),
    ("long", "local-timestamp-micros"): Temporal("timestamp", 6),
    ("long", "local-timestamp-nanos"): Temporal("timestamp", 9),
    # Debezium's own types are no logical types. Kafka Connect keeps their names.
    ("int", "io.debezium.time.Date"): Temporal("date"),
    ("int", "io.debezium.time.Time"): Temporal("time", 3),
    ("long", "io.debezium.time.MicroTime"): Temporal("time", 6),
    ("long", "io.debezium.time.NanoTime"): Temporal("time", 9),
    ("long", "io.debezium.time.Timestamp"): Temporal("timestamp", 3),
    ("long", "io.debezium.time.MicroTimestamp"): Temporal("timestamp", 6),
    ("long", "io.debezium.time.NanoTimestamp"): Temporal("timestamp", 9),
}


def temporal_of(node: Any) -> Temporal | None:
    return _TEMPORALS.get((avro_type(node), logical_type(node)))


def double_json(value: float) -> str:
    return repr(value) if math.isfinite(value) else json.dumps(value)


def float_json(value: float) -> str:
    """The shortest digits that give the same 32 bits, as from Parquet: 1.1, not 1.100000023841858."""
    return double_json(float(str(np.float32(value))))


def bytes_writer(node: Any) -> Callable[[bytes], str]:
    """For `bytes` or a `fixed`."""
    if (scale := decimal_scale(node)) is not None:
        return partial(decimal_json, scale)
    if logical_type(node) == "uuid" and node.get("size") == 16:
        return lambda data: f'"{uuid.UUID(bytes=data)}"'
    return lambda data: f'"{base64.b64encode(data).decode()}"'


def decimal_json(scale: int, data: bytes) -> str:
    units = int.from_bytes(data, signed=True)
    if not data or abs(units) >= _TOO_MANY_UNITS or abs(scale) > MAX_AVRO_DIGITS:
        raise BadRecord("invalid_avro", f"a decimal has no digits, or more than the limit of {MAX_AVRO_DIGITS:,}.")
    if scale <= 0:
        return str(units * 10**-scale)
    digits = str(abs(units)).zfill(scale + 1)
    return f"{'-' if units < 0 else ''}{digits[:-scale]}.{digits[-scale:]}"
