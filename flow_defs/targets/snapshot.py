"""A table as it was at one moment: a list of immutable Parquet files."""

from collections.abc import Mapping
from typing import Literal

from flow_defs.records.dtypes import stored_type
from flow_defs.records.stored import Blob, Stored
from flow_defs.storage.sql import Sql, literal, quote
from flow_defs.storage.store import Store

# Added by `scan`: where each row lies, which is also the order in which the rows arrived.
FILE = "__file"
ROW = "__row"


class DataFile(Blob):
    partition: dict[str, str | None] = {}
    # The path as the log spells it, where that differs. Writers differ in what they percent-encode.
    logged_as: str | None = None


class Snapshot(Stored):
    table_id: str
    version: int
    columns: dict[str, str]
    store: Literal["warehouse", "staging", "scratch"]
    # The folder of the files in that store, with its slash.
    folder: str = ""
    files: list[DataFile]

    def only(self, files: list[DataFile]) -> "Snapshot":
        return self.model_copy(update={"files": files})

    def without_files_of(self, other: "Snapshot") -> "Snapshot":
        theirs = {file.path for file in other.files}
        return self.only([file for file in self.files if file.path not in theirs])


def empty(columns: Mapping[str, str]) -> str:
    values = ", ".join(f"NULL::{stored_type(kind)} AS {quote(name)}" for name, kind in columns.items())
    return f"SELECT {values}, 0 AS {FILE}, 0 AS {ROW} WHERE false"


def scan(sql: Sql, store: Store, snapshot: Snapshot, columns: Mapping[str, str]) -> str:
    """A query for those columns, FILE and ROW. Older files lack the columns that were added since."""
    if not snapshot.files:
        return empty(columns)
    files = sql.parquet(store, [snapshot.folder + file.path for file in snapshot.files])
    written = sql.types(f"SELECT * FROM {files}")
    # Renaming the columns by position uncovers DuckDB's hidden ones, should a user's column have their name.
    aliases = {name: f"c{index}" for index, name in enumerate(written)}
    values = []
    for name, kind in columns.items():
        if name in snapshot.files[0].partition:
            texts = (file.partition[name] for file in snapshot.files)
            value = f"[{', '.join('NULL' if text is None else literal(text) for text in texts)}][file_index::INT + 1]"
        else:
            value = aliases.get(name, "NULL")
        values.append(f"({value})::{stored_type(kind)} AS {quote(name)}")
    place = f"file_index::INT AS {FILE}, file_row_number AS {ROW}"
    return f"SELECT {', '.join(values)}, {place} FROM {files} t({', '.join(aliases.values())})"
