"""Writing immutable Parquet files, each under a name that is never used again."""

import shutil
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

from flow_defs.records.stored import Blob
from flow_defs.storage.local import LocalStore
from flow_defs.storage.sql import PARQUET, Sql, literal
from flow_defs.storage.store import Store

if TYPE_CHECKING:
    import polars as pl

# Small enough that an upsert rewrites little, large enough that a reader opens few.
FILE_BYTES = 32 << 20
# Each thread holds a whole row group in memory.
_ROWS_IN_A_GROUP = 122_880
_WIDE_ROWS_IN_A_GROUP = 16_384
_VALUES_IN_A_GROUP = 3_000_000
_FEWEST_ROWS_IN_A_GROUP = 2048


def rows_in_a_group(columns: int) -> int:
    return max(_FEWEST_ROWS_IN_A_GROUP, min(_ROWS_IN_A_GROUP, _VALUES_IN_A_GROUP // columns))


def new_path(prefix: str) -> str:
    return f"{prefix}{uuid.uuid4().hex}.parquet"


def has_nan(rows: "pl.DataFrame | pl.LazyFrame") -> bool:
    """Such a file gets no statistics: Polars's pass over NaN, which most readers take for the greatest number."""
    import polars as pl

    floats = [name for name, kind in rows.collect_schema().items() if kind.is_float()]
    found = pl.any_horizontal(pl.selectors.by_name(floats).is_nan().any())
    return bool(floats) and bool(rows.lazy().select(found).collect().item())


def write_frame(store: Store, prefix: str, frame: "pl.DataFrame", *, is_temporary: bool = False) -> Blob:
    """`is_temporary`: it never becomes a table's file, so on a local disk compressing it would only cost time."""
    path = new_path(prefix)
    is_bare = is_temporary and store.local_path is not None
    with store.writing(path) as draft:
        frame.write_parquet(draft, compression="uncompressed" if is_bare else "snappy", statistics=not has_nan(frame))
        return Blob(path=path, size=draft.stat().st_size, rows=frame.height)


def write_query(sql: Sql, store: Store, prefix: str, query: str, *, wide_rows: bool = False) -> Blob:
    path = new_path(prefix)
    with store.writing(path) as draft:
        rows = sql.write(query, draft, _WIDE_ROWS_IN_A_GROUP if wide_rows else rows_in_a_group(len(sql.types(query))))
        return Blob(path=path, size=draft.stat().st_size, rows=rows)


def write_query_in_pieces(sql: Sql, store: Store, prefix: str, query: str, scratch: Path) -> list[Blob]:
    """Files of about FILE_BYTES, in no particular order; none if there are no rows."""
    folder = LocalStore(scratch / uuid.uuid4().hex)
    sizes = f"FILE_SIZE_BYTES {FILE_BYTES}, ROW_GROUP_SIZE {rows_in_a_group(len(sql.types(query)))}"
    # A statement that runs out of memory is run again.
    options = f"{PARQUET}, {sizes}, PRESERVE_ORDER false, OVERWRITE, RETURN_STATS"
    blobs = []
    for file, rows, size, *_ in sql.rows(f"COPY ({query}) TO {literal(folder.url)} ({options})"):
        if rows:
            blobs.append(Blob(path=new_path(prefix), size=size, rows=rows))
            store.adopt(folder, Path(file).name, blobs[-1].path)
    shutil.rmtree(folder.root, ignore_errors=True)
    return blobs


def read_frame(store: Store, blob: Blob) -> "pl.DataFrame":
    import polars as pl

    return pl.read_parquet(store.read(blob.path))
