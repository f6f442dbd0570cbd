"""Avro's binary encoding to JSON text, one record at a time. This decides what is valid.

fastavro is too lenient for that: it reads a negative index as another symbol or branch, and any byte as a boolean.
"""

import struct
from collections.abc import Callable, Iterator
from mmap import mmap
from typing import Any

from flow_defs.formats.avro.schema import AvroSchema, avro_type, is_decimal_with_its_scale
from flow_defs.formats.avro.values import bytes_writer, decimal_json, double_json, float_json, string_json, temporal_of
from flow_defs.formats.limits import MAX_AVRO_NESTING, MAX_RECORD_BYTES, RECORD_LIMIT
from flow_defs.records.batch import BadRecord

_CUT = "it is cut short"
_TOO_LARGE = "too_large", f"the record is larger than {RECORD_LIMIT}."
_TOO_DEEP = "too_large", f"the record is nested deeper than the limit of {MAX_AVRO_NESTING} levels."


def _invalid(reason: str) -> BadRecord:
    return BadRecord("invalid_avro", f"the record does not fit its Avro schema: {reason}.")


class AvroInput:
    """Bytes, and how far they have been read. Each method raises BadRecord if they do not fit."""

    def __init__(self, data: bytes | mmap) -> None:
        self._data = data
        self._end = len(data)
        self.position = 0
        # How often a record has been entered from within itself.
        self.depth = 0

    @property
    def left(self) -> int:
        return self._end - self.position

    def take(self, size: int) -> bytes:
        start = self.position
        self.position += size
        if size < 0 or self.position > self._end:
            raise _invalid(_CUT)
        return self._data[start : self.position]

    def integer(self, bits: int = 64) -> int:
        zigzag = 0
        for shift in range(0, bits, 7):
            if self.position >= self._end:
                raise _invalid(_CUT)
            byte = self._data[self.position]
            self.position += 1
            zigzag |= (byte & 0x7F) << shift
            if byte < 0x80:
                if zigzag >> bits:
                    break
                return (zigzag >> 1) ^ -(zigzag & 1)
        raise _invalid("a number is too large for its type")

    def index(self, choices: int) -> int:
        index = self.integer(32)
        if not 0 <= index < choices:
            raise _invalid("it names a branch or symbol that the schema lacks")
        return index

    def sized(self) -> bytes:
        return self.take(self.integer())

    def string(self) -> str:
        try:
            return self.sized().decode()
        except UnicodeDecodeError:
            raise _invalid("a string is not UTF-8") from None

    def items(self) -> Iterator[None]:
        """Once for each item of an array or a map, which the caller then reads."""
        while count := self.integer():
            if abs(count) > MAX_RECORD_BYTES:
                raise BadRecord(*_TOO_LARGE)
            end = self.integer() + self.position if count < 0 else None
            for _ in range(abs(count)):
                yield
            if end not in (None, self.position):
                raise _invalid("a block of items does not have the size that it states")


_Read = Callable[[AvroInput], str]


class AvroDecoder:
    def __init__(self, schema: AvroSchema) -> None:
        self.schema = schema
        # By the identity of a record's definition, which every use of its name shares.
        self._records: dict[int, _Read] = {}
        self._read = self._reader(schema.root)

    def next_record(self, data: AvroInput) -> str:
        try:
            return self._read(data)
        except RecursionError:
            raise BadRecord(*_TOO_DEEP) from None

    def only_record(self, payload: bytes) -> str:
        data = AvroInput(payload)
        text = self.next_record(data)
        if data.left:
            raise _invalid("bytes follow its end")
        return text

    def _reader(self, node: Any) -> _Read:
        match avro_type(node):
            case "record" if is_decimal_with_its_scale(node):
                return lambda data: decimal_json(data.integer(32), data.sized())
            case "record":
                if id(node) not in self._records:
                    self._records[id(node)] = self._record(node)
                return self._records[id(node)]
            case "name":
                return self._record_within_itself(self.schema.named[node])
            case "union":
                branches = [self._reader(branch) for branch in node]
                return lambda data: branches[data.index(len(branches))](data)
            case "array":
                item = self._reader(node["items"])
                return lambda data: f"[{_items(data, item)}]"
            case "map":
                value = self._reader(node["values"])
                return lambda data: f"{{{_items(data, lambda data: f'{string_json(data.string())}:{value(data)}')}}}"
        return _scalar_reader(node)

    def _record(self, node: dict[str, Any]) -> _Read:
        fields = [(f"{string_json(field['name'])}:", self._reader(field["type"])) for field in node["fields"]]

        def read_record(data: AvroInput) -> str:
            members = ",".join([key + read(data) for key, read in fields])
            if len(members) > MAX_RECORD_BYTES:
                raise BadRecord(*_TOO_LARGE)
            return f"{{{members}}}"

        return read_record

    def _record_within_itself(self, node: dict[str, Any]) -> _Read:
        def read_record(data: AvroInput) -> str:
            data.depth += 1
            if data.depth > MAX_AVRO_NESTING:
                raise BadRecord(*_TOO_DEEP)
            text = self._reader(node)(data)
            data.depth -= 1
            return text

        return read_record


def _items(data: AvroInput, read: _Read) -> str:
    texts, size = [], 0
    for _ in data.items():
        texts.append(read(data))
        # An item may take no bytes at all, so the input does not bound this.
        size += len(texts[-1]) + 1
        if size > MAX_RECORD_BYTES:
            raise BadRecord(*_TOO_LARGE)
    return ",".join(texts)


def _scalar_reader(node: Any) -> _Read:
    match kind := avro_type(node):
        case "null":
            return lambda data: "null"
        case "boolean":
            return _boolean
        case "int" | "long":
            bits, temporal = 32 if kind == "int" else 64, temporal_of(node)
            write: Callable[[int], str] = temporal.json if temporal else str
            return lambda data: write(data.integer(bits))
        case "float":
            return lambda data: float_json(*struct.unpack("<f", data.take(4)))
        case "double":
            return lambda data: double_json(*struct.unpack("<d", data.take(8)))
        case "string":
            return lambda data: string_json(data.string())
        case "enum":
            symbols = list(map(string_json, node["symbols"]))
            return lambda data: symbols[data.index(len(symbols))]
    write_bytes = bytes_writer(node)
    if kind == "fixed":
        return lambda data: write_bytes(data.take(node["size"]))
    return lambda data: write_bytes(data.sized())


def _boolean(data: AvroInput) -> str:
    (byte,) = data.take(1)
    if byte > 1:
        raise _invalid("a boolean is neither 0 nor 1")
    return "true" if byte else "false"
