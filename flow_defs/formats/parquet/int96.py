"""Spark's and Hive's INT96 timestamps, which no Arrow type holds whole.

Read in microseconds they lose their last three digits, and in nanoseconds they wrap around after the year 2262. So they
are read both ways, and where the two differ by more than the wrapping, they become text.
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flow_defs.formats.parquet.as_text import texts

# Text that had a type of its own.
TIMESTAMP_TEXT = pa.opaque(pa.string(), "timestamp", "flow_defs")


def with_nanoseconds(micros: Any, nanos: Any) -> Any:
    """One exact column, from its readings in both units. It is `micros` itself if that has lost nothing."""
    kind = micros.type
    if kind == nanos.type:
        return micros
    if pa.types.is_timestamp(kind):
        return _exact(micros, nanos)
    if pa.types.is_struct(kind):
        members = list(map(with_nanoseconds, micros.flatten(), nanos.flatten()))
        return pa.StructArray.from_arrays(members, [member.name for member in kind], mask=micros.is_null())
    # Offsets point into all the values, whatever slice of the list this is.
    values = with_nanoseconds(micros.values, nanos.values)
    offsets = pa.concat_arrays([micros.offsets])
    if pa.types.is_map(kind):
        return pa.MapArray.from_arrays(offsets, *values.flatten(), mask=micros.is_null())
    return type(micros).from_arrays(offsets, values, mask=micros.is_null())


def _exact(micros: Any, nanos: Any) -> Any:
    # Unchecked arithmetic wraps around just as the reading did.
    rest = pc.subtract(nanos.view(pa.int64()), pc.multiply(micros.view(pa.int64()), 1000))
    is_finer = pc.not_equal(rest, 0)
    if not pc.any(is_finer).as_py():
        return micros
    digits = pc.if_else(is_finer, pc.utf8_lpad(rest.cast(pa.string()), 3, "0"), "")
    text = pc.binary_join_element_wise(texts(micros).cast(pa.string()), digits, "")
    return pa.ExtensionArray.from_storage(TIMESTAMP_TEXT, text)
