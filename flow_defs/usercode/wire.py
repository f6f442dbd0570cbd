"""Tables between a worker and its parent. Arrow's stream format, unlike a pickle, suits any two versions."""

import pyarrow as pa


def in_common_types(table: pa.Table) -> pa.Table:
    """The table without string views and extension types, on which pandas' `.str` and older Arrows fail."""
    for position, kind in enumerate(table.schema.types):
        common = pa.large_string() if str(kind) == "string_view" else getattr(kind, "storage_type", None)
        if common is not None:
            table = table.set_column(position, table.field(position).name, table[position].cast(common))
    return table


def pack(table: pa.Table) -> bytes:
    table = in_common_types(table)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def unpack(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()
