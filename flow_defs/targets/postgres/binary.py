"""Rows in COPY's binary format, which the server takes in much faster than text. Built a column at a time."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = b"\xff\xff"
# PostgreSQL counts from 2000.
_EPOCH_DAYS = 10_957
_BASE = 10_000
_NEGATIVE = 0x4000


def encode(frame: pl.DataFrame) -> memoryview:
    if frame.is_empty():
        return memoryview(b"")
    pieces: list[Any] = [pa.scalar(frame.width.to_bytes(2), pa.large_binary())]
    for column in frame:
        pieces += _text(column) if column.dtype == pl.String else [_fixed(column)]
    rows = pc.binary_join_element_wise(*pieces, pa.scalar(b"", pa.large_binary()))
    return memoryview(rows.buffers()[2])[: np.frombuffer(rows.buffers()[1], np.int64)[len(rows)]]


def _text(column: pl.Series) -> list[Any]:
    lengths = column.str.len_bytes().cast(pl.Int32).fill_null(-1).to_numpy().astype(">i4")
    return [_as_bytes(lengths), column.fill_null("").rechunk().to_arrow().cast(pa.large_binary())]


def _fixed(column: pl.Series) -> Any:
    values = _values(column)
    cells = np.empty(len(column), [("length", ">i4"), ("value", values.dtype)])
    cells["length"], cells["value"] = values.dtype.itemsize, values
    if not column.has_nulls():
        return _as_bytes(cells)
    return pc.if_else(
        column.is_null().rechunk().to_arrow(), pa.scalar(b"\xff" * 4, pa.large_binary()), _as_bytes(cells)
    )


def _values(column: pl.Series) -> Any:
    kind, physical = column.dtype, column.to_physical().fill_null(strategy="zero")
    if isinstance(kind, pl.Decimal):
        return _numeric(physical, kind.precision or 38, kind.scale)
    if kind == pl.Date:
        return (physical - _EPOCH_DAYS).to_numpy().astype(">i4")
    if kind == pl.Datetime:
        return (physical - _EPOCH_DAYS * 86_400_000_000).to_numpy().astype(">i8")
    return physical.to_numpy().astype("u1" if kind == pl.Boolean else ">f8" if kind.is_float() else ">i8")


def _numeric(unscaled: pl.Series, precision: int, scale: int) -> Any:
    """Digits in base 10,000, the greatest first. The server drops the zeros at either end."""
    whole, fraction = -(-(precision - scale) // 4), -(-scale // 4)
    cells = np.empty(len(unscaled), [("about", ">i2", 4), ("digits", ">i2", (whole + fraction,))])
    cells["about"] = (whole + fraction, whole - 1, 0, scale)
    cells["about"][:, 2] = (unscaled < 0).to_numpy() * _NEGATIVE
    rest = (unscaled.cast(pl.Int64) if precision <= 18 else unscaled).abs()
    for place in reversed(range(whole + fraction)):
        # The last digit is filled up with zeros if the scale is no multiple of four.
        size = 10 ** (scale % 4) if place == whole + fraction - 1 and scale % 4 else _BASE
        divisor = pl.Series([size], dtype=rest.dtype)
        cells["digits"][:, place] = (rest % divisor).cast(pl.Int16).to_numpy() * (_BASE // size)
        rest //= divisor
    return cells


def _as_bytes(cells: Any) -> Any:
    offsets = np.arange(len(cells) + 1, dtype=np.int64) * cells.dtype.itemsize
    return pa.Array.from_buffers(
        pa.large_binary(), len(cells), [None, pa.py_buffer(offsets), pa.py_buffer(cells.view("u1"))]
    )
