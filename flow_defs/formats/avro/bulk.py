"""Decodes many messages of one schema at once: a field at a time, with a position in each message.

It gives the very text that AvroDecoder gives, and leaves to that every message that is damaged or unusual. No message
is read past its own end, which polars.read_avro cannot promise for messages that are packed into one container.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from flow_defs.formats.avro.schema import AvroSchema, avro_type, decimal_scale, is_decimal_with_its_scale
from flow_defs.formats.avro.values import (
    Temporal,
    bytes_writer,
    decimal_json,
    double_json,
    float_json,
    string_json,
    temporal_of,
)
from flow_defs.formats.limits import MAX_AVRO_DIGITS, MAX_RECORD_BYTES
from flow_defs.formats.messages import as_utf8

Integers = NDArray[np.int64]

# With fewer messages than this, a step costs more than reading them one by one.
FEW_MESSAGES = 16
_MOST_ITEMS = 10_000
_LONGEST_VARINT = 10
_LONGEST_DECIMAL = 32
_LARGEST_INT64_SCALE = 18


def decode_in_bulk(payloads: pl.Series, schema: AvroSchema) -> pl.Series:
    """JSON for each payload, or null for those that must be read one by one."""
    messages = _BulkDecoder(payloads)
    return messages.only_whole(messages.read(schema.root, np.arange(len(payloads))))


def decode_blocks_in_bulk(payloads: pl.Series, counts: list[int], schema: AvroSchema) -> pl.Series:
    """The same for the blocks of a file. Each has a count of records, which become lines."""
    blocks, left = _BulkDecoder(payloads), np.array(counts)
    found = []
    while len(going := np.flatnonzero((left > 0) & blocks.is_usual)) >= FEW_MESSAGES:
        found.append((going, blocks.read(schema.root, going)))
        left[going] -= 1
    blocks.is_usual[going] = False
    return blocks.only_whole(_gathered(found, len(payloads), "\n"))


class _BulkDecoder:
    """`rows` are rising indexes of messages. Each method reads one value from each of those, and moves them on."""

    def __init__(self, payloads: pl.Series) -> None:
        array = payloads.rechunk().to_arrow().cast(pa.large_binary())
        _, offset_buffer, content = array.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64)[array.offset : array.offset + len(array) + 1]
        # The padding lets a number be read before it is known to end within its message.
        self._bytes = np.concatenate([np.frombuffer(content or b"", np.uint8), np.zeros(_LONGEST_VARINT, np.uint8)])
        self.positions: Integers = offsets[:-1].copy()
        self.ends: Integers = offsets[1:]
        self.is_usual = np.ones(len(array), bool)

    def only_whole(self, texts: pl.Series) -> pl.Series:
        is_whole = pl.Series(self.is_usual & (self.positions == self.ends))
        return pl.select(pl.when(is_whole & (texts.str.len_bytes() <= MAX_RECORD_BYTES)).then(texts)).to_series()

    def read(self, node: Any, rows: Integers) -> pl.Series:
        match kind := avro_type(node):
            case "null":
                return _repeated("null", len(rows))
            case "boolean":
                found = self._bytes[self._advance(rows, 1)[0]]
                self._give_up(rows, found > 1)
                return pl.Series(found == 1).cast(pl.String)
            case "int" | "long":
                numbers = self._integers(rows, 32 if kind == "int" else 64)
                temporal = temporal_of(node)
                return self._temporals(temporal, numbers, rows) if temporal else pl.Series(numbers).cast(pl.String)
            case "float":
                return self._floats(rows, "<f4", float_json)
            case "double":
                return self._floats(rows, "<f8", double_json)
            case "string":
                return self._strings(rows)
            case "bytes" | "fixed":
                return self._binaries(node, rows)
            case "enum" if node["symbols"]:
                symbols = pl.Series(list(map(string_json, node["symbols"])))
                return symbols.gather(self._indexes(rows, len(symbols)))
            case "union" if node:
                return self._unions(node, rows)
            case "record" if is_decimal_with_its_scale(node):
                return self._decimals_with_their_scale(rows)
            case "record" if node["fields"]:
                return self._records(node["fields"], rows)
            case "array":
                return _joined("[", self._items(rows, lambda some: self.read(node["items"], some)), "]")
            case "map":
                return _joined("{", self._items(rows, lambda some: self._entries(node["values"], some)), "}")
        self.is_usual[rows] = False
        return _repeated("", len(rows))

    def _give_up(self, rows: Integers, where: NDArray[np.bool_]) -> None:
        self.is_usual[rows[where]] = False

    def _advance(self, rows: Integers, sizes: Integers | int) -> tuple[Integers, Integers]:
        """Where the next bytes start and end. A message that lacks them stays where it is."""
        starts = self.positions[rows]
        lacks = (sizes < 0) | (sizes > self.ends[rows] - starts)
        self._give_up(rows, lacks)
        ends = self.positions[rows] = np.where(lacks, starts, starts + sizes)
        return starts, ends

    def _integers(self, rows: Integers, bits: int = 64) -> Integers:
        starts = self.positions[rows]
        first = self._bytes[starts]
        zigzag = (first & 0x7F).astype(np.uint64)
        sizes = np.ones(len(rows), np.int64)
        longer = np.flatnonzero(first >= 0x80)
        for shift in range(7, bits, 7):
            if not len(longer):
                break
            byte = self._bytes[starts[longer] + shift // 7]
            zigzag[longer] |= (byte & 0x7F).astype(np.uint64) << np.uint64(shift)
            sizes[longer] += 1
            if shift + 7 > bits:
                self._give_up(rows[longer], byte >= 1 << (bits - shift))
            longer = longer[byte >= 0x80]
        self._advance(rows, sizes)
        numbers: Integers = (zigzag >> 1).astype(np.int64) ^ -(zigzag & 1).astype(np.int64)
        return numbers

    def _indexes(self, rows: Integers, choices: int) -> Integers:
        indexes = self._integers(rows, 32)
        is_unknown = (indexes < 0) | (indexes >= choices)
        self._give_up(rows, is_unknown)
        return np.where(is_unknown, 0, indexes)

    def _slices(self, starts: Integers, ends: Integers) -> pl.Series:
        """Every other value of an array whose values are the slices and the gaps between them."""
        offsets = np.column_stack([starts, ends]).ravel()
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._bytes)]
        with_gaps = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
        return pl.Series(with_gaps.take(np.arange(0, len(offsets), 2)))

    def _floats(self, rows: Integers, layout: str, write: Callable[[float], str]) -> pl.Series:
        size = np.dtype(layout).itemsize
        starts, _ = self._advance(rows, size)
        numbers = self._bytes[starts[:, None] + np.arange(size)].view(layout).ravel()
        return pl.Series(list(map(write, numbers.tolist())), dtype=pl.String)

    def _strings(self, rows: Integers) -> pl.Series:
        binaries = self._slices(*self._advance(rows, self._integers(rows)))
        texts = as_utf8(binaries)
        self._give_up(rows, texts.is_null().to_numpy())
        texts = texts.fill_null("")
        escaped = texts.str.contains(r'["\\\x00-\x1f]').arg_true()
        quoted = _joined('"', texts, '"')
        return quoted.scatter(escaped, list(map(string_json, texts.gather(escaped)))) if len(escaped) else quoted

    def _binaries(self, node: Any, rows: Integers) -> pl.Series:
        is_fixed = avro_type(node) == "fixed"
        sizes = min(node["size"], len(self._bytes)) if is_fixed else self._integers(rows)
        starts, ends = self._advance(rows, sizes)
        scale = decimal_scale(node)
        if scale is not None:
            self._give_up(rows, (ends == starts) | (ends - starts > _LONGEST_DECIMAL))
            if 0 <= scale <= _LARGEST_INT64_SCALE and (ends - starts).max() < 8:
                return _decimals(self._big_endian(starts, ends), scale)
        write = bytes_writer(node)
        values = zip(self._slices(starts, ends).to_list(), self.is_usual[rows].tolist(), strict=True)
        return pl.Series([write(data) if is_usual else "" for data, is_usual in values], dtype=pl.String)

    def _decimals_with_their_scale(self, rows: Integers) -> pl.Series:
        scales = self._integers(rows, 32)
        starts, ends = self._advance(rows, self._integers(rows))
        self._give_up(rows, (ends == starts) | (ends - starts > _LONGEST_DECIMAL) | (np.abs(scales) > MAX_AVRO_DIGITS))
        values = zip(scales.tolist(), self._slices(starts, ends).to_list(), self.is_usual[rows].tolist(), strict=True)
        return pl.Series([decimal_json(scale, data) if is_usual else "" for scale, data, is_usual in values])

    def _big_endian(self, starts: Integers, ends: Integers) -> Integers:
        numbers = self._bytes[starts].view(np.int8).astype(np.int64)
        for index in range(1, int((ends - starts).max())):
            numbers = np.where(starts + index < ends, numbers << 8 | self._bytes[starts + index], numbers)
        return numbers

    def _temporals(self, temporal: Temporal, ticks: Integers, rows: Integers) -> pl.Series:
        is_far = (ticks < temporal.valid.start) | (ticks >= temporal.valid.stop)
        self._give_up(rows, is_far)
        ticks = np.where(is_far, 0, ticks)
        if temporal.kind == "date":
            return _joined('"', pl.Series(ticks).cast(pl.Date).cast(pl.String), '"')
        seconds, fractions = np.divmod(ticks, 10**temporal.digits)
        layout = "%H:%M:%S" if temporal.kind == "time" else "%Y-%m-%dT%H:%M:%S"
        whole = pl.Series(seconds * 1000).cast(pl.Datetime("ms")).dt.to_string(layout)
        decimals = _joined(".", _padded(fractions, temporal.digits)).str.strip_chars_end("0").str.strip_suffix(".")
        return _joined('"', whole, decimals, f'{temporal.zone}"')

    def _unions(self, branches: list[Any], rows: Integers) -> pl.Series:
        indexes = self._indexes(rows, len(branches))
        texts, order, count = [], np.empty(len(rows), np.int64), 0
        for index in np.flatnonzero(np.bincount(indexes)):
            chosen = np.flatnonzero(indexes == index)
            texts.append(self.read(branches[index], rows[chosen]))
            order[chosen] = np.arange(count, count + len(chosen))
            count += len(chosen)
        return texts[0] if len(texts) == 1 else pl.concat(texts).gather(order)

    def _records(self, fields: list[dict[str, Any]], rows: Integers) -> pl.Series:
        parts: list[str | pl.Series] = []
        for field in fields:
            parts += [f"{',' if parts else '{'}{string_json(field['name'])}:", self.read(field["type"], rows)]
        return _joined(*parts, "}")

    def _entries(self, values: Any, rows: Integers) -> pl.Series:
        return _joined(self._strings(rows), ":", self.read(values, rows))

    def _items(self, rows: Integers, read: Callable[[Integers], pl.Series]) -> pl.Series:
        """The first item of every array or map, then the second of those that have one, and so on."""
        found = []
        left_in_block = np.zeros(len(rows), np.int64)
        going = np.arange(len(rows))
        for _ in range(_MOST_ITEMS):
            opening = going[left_in_block[going] == 0]
            counts = left_in_block[opening] = self._integers(rows[opening])
            bytes_left = self.ends[rows[opening]] - self.positions[rows[opening]]
            self._give_up(rows[opening], (counts < 0) | (counts > bytes_left))
            going = going[(left_in_block[going] > 0) & self.is_usual[rows[going]]]
            if len(going) < FEW_MESSAGES:
                break
            found.append((going, read(rows[going])))
            left_in_block[going] -= 1
        self.is_usual[rows[going]] = False
        return _gathered(found, len(rows), ",")


def _gathered(found: list[tuple[Integers, pl.Series]], count: int, separator: str) -> pl.Series:
    """For each owner its texts, joined. Each step has found one text for some of the owners."""
    if not found:
        return _repeated("", count)
    items = pl.concat(pl.DataFrame({"owner": owners, "text": texts}) for owners, texts in found)
    lists = items.group_by("owner").agg(pl.col("text").str.join(separator)).sort("owner")
    return _repeated("", count).scatter(lists["owner"], lists["text"])


def _repeated(text: str, count: int) -> pl.Series:
    return pl.repeat(text, count, dtype=pl.String, eager=True)


def _joined(*parts: str | pl.Series) -> pl.Series:
    return pl.select(pl.concat_str([pl.lit(part) for part in parts])).to_series()


def _padded(numbers: Integers, digits: int) -> pl.Series:
    return pl.Series(numbers).cast(pl.String).str.zfill(digits)


def _decimals(units: Integers, scale: int) -> pl.Series:
    if not scale:
        return pl.Series(units).cast(pl.String)
    whole, fractions = np.divmod(np.abs(units), 10**scale)
    signs = pl.Series(["", "-"]).gather((units < 0).astype(np.uint32))
    return _joined(signs, pl.Series(whole).cast(pl.String), ".", _padded(fractions, scale))
