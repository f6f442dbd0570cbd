"""DuckDB, set up to read any store, to spill to disk and never to fetch an extension."""

import re
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import duckdb

from flow_defs.storage.duckdb_instances import give_back, take_instance
from flow_defs.storage.store import Store

if TYPE_CHECKING:
    import polars as pl

    from flow_defs.storage.mounts import MountedStores

# Larger dictionaries cost a quarter of the time, and save a fifteenth of the room.
PARQUET = "FORMAT parquet, DICTIONARY_SIZE_LIMIT 2048"
# Only closing a database returns all its memory, and beside long work a new one costs next to nothing.
_BRIEF_SECONDS = 0.5
_GLOB = re.compile(r"[*?\[]")


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quoted(names: Iterable[str], table: str = "") -> str:
    return ", ".join(f"{table}.{quote(name)}" if table else quote(name) for name in names)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def subquery(query: str) -> str:
    """A relation, like a view, but one that costs nothing until it is used."""
    return f"({query})"


def same(columns: Iterable[str], left: str, right: str) -> str:
    """A join condition under which null equals null."""
    return " AND ".join(f"{left}.{quote(name)} IS NOT DISTINCT FROM {right}.{quote(name)}" for name in columns)


class _ArrowStream:
    """Hands a frame to DuckDB through Arrow's C interface, which needs no import of pyarrow."""

    def __init__(self, frame: "pl.DataFrame") -> None:
        self._frame = frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._frame.__arrow_c_stream__()


class Sql:
    """One connection, for one thread. Make only TEMP objects, unless `for_user_query`: its database is used again."""

    def __init__(
        self, scratch: Path | None = None, *, threads: int | None = None, for_user_query: bool = False
    ) -> None:
        """`for_user_query` is for a user's own query, parts of which may not be able to spill."""
        self._instance = take_instance()
        self._reusable_until = 0 if for_user_query else time.monotonic() + _BRIEF_SECONDS
        self.connection = self._instance.cursor()
        # The megabytes beyond which it spills, if those may grow.
        self._megabytes = 0
        self.run("SET python_enable_replacements = false; SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        self.run(f"SET threads = {threads}" if threads else "RESET threads")
        if scratch:
            self.run(f"SET temp_directory = {literal(str(scratch / f'spill-{uuid.uuid4().hex}'))}")
            # Each thread needs room of its own to spill.
            cores = self.value("SELECT current_setting('threads')")
            megabytes = max(2000 if for_user_query else 600, 200 * cores)
            self.run(f"SET memory_limit = '{megabytes}MB'")
            self._megabytes = 0 if for_user_query else megabytes
        self._stores: dict[str, Store] = {}
        self._mounted: MountedStores | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """If a remote store has failed, that is the cause of whatever went wrong after."""
        self.close(is_sound=error is None)
        if isinstance(error, Exception) and self._mounted and self._mounted.failure:
            raise self._mounted.failure from None

    def close(self, *, is_sound: bool = True) -> None:
        self.connection.close()
        if is_sound and self._mounted is None and time.monotonic() < self._reusable_until:
            give_back(self._instance)
        else:
            self._instance.close()

    def run(self, statement: str) -> None:
        self.rows(statement)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        """A step cannot spill the rows that it is working on, so wide ones may need more than the usual memory."""
        while True:
            try:
                return self.connection.execute(query).fetchall()
            except duckdb.OutOfMemoryException:
                if not self._double_memory():
                    raise

    def _double_memory(self) -> bool:
        """Up to DuckDB's own limit, which is most of the machine's or the container's."""
        if not self._megabytes:
            return False
        self.connection.execute("RESET memory_limit")
        [(most,)] = self.connection.execute("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()
        before, self._megabytes = self._megabytes, min(2 * self._megabytes, most // 1_000_000)
        self.connection.execute(f"SET memory_limit = '{self._megabytes}MB'")
        return self._megabytes > before

    def value(self, query: str) -> Any:
        return self.rows(query)[0][0]

    def count(self, relation: str) -> int:
        return int(self.value(f"SELECT count(*) FROM {relation}"))

    def exists(self, relation: str) -> bool:
        return bool(self.rows(f"SELECT 1 FROM {relation} LIMIT 1"))

    def if_any(self, relation: str) -> str | None:
        """The relation, unless it is empty."""
        return relation if self.exists(relation) else None

    def types(self, query: str) -> dict[str, str]:
        relation = self.connection.sql(query)
        return dict(zip(relation.columns, map(str, relation.types), strict=True))

    def table(self, query: str) -> str:
        """Computes a query now, and names the result."""
        name = f"t_{uuid.uuid4().hex}"
        self.run(f"CREATE TEMP TABLE {name} AS {query}")
        return name

    def table_of(self, relation: duckdb.DuckDBPyRelation) -> str:
        name = f"t_{uuid.uuid4().hex}"
        relation.to_table(name)
        return name

    def view(self, query: str) -> str:
        name = f"v_{uuid.uuid4().hex}"
        self.run(f"CREATE TEMP VIEW {name} AS {query}")
        return name

    def register(self, frame: "pl.DataFrame", name: str | None = None) -> str:
        name = name or f"f_{uuid.uuid4().hex}"
        # DuckDB cannot read Arrow's null type, which an all-null column from Python has.
        untyped = [column for column, kind in frame.schema.items() if str(kind) == "Null"]
        self.connection.register(name, _ArrowStream(frame.cast(dict.fromkeys(untyped, bool)) if untyped else frame))
        nulls = ", ".join(f"NULL AS {quote(column)}" for column in untyped)
        return f"(SELECT * REPLACE ({nulls}) FROM {name})" if untyped else name

    def frame(self, query: str) -> "pl.DataFrame":
        import polars as pl

        # Running it first raises DuckDB's own errors, not Arrow's retelling of them.
        return pl.DataFrame(self.connection.sql(query).materialize())

    def frames(self, query: str, rows: int = 100_000) -> Iterator["pl.DataFrame"]:
        """The result piece by piece. Nothing else may use this connection meanwhile."""
        import polars as pl

        for batch in self.connection.sql(query).to_arrow_reader(rows):
            yield pl.DataFrame(batch)

    def records(self, query: str, rows: int = 10_000) -> Iterator[list[dict[str, Any]]]:
        """Lists of exactly that many, but for the last. Nothing else may use this connection meanwhile."""
        result = self.connection.execute(query)
        names = [column[0] for column in result.description]
        while found := result.fetchmany(rows):
            yield [dict(zip(names, values, strict=True)) for values in found]

    def write(self, query: str, file: Path, rows_in_a_group: int) -> int:
        """Writes one Parquet file, and gives its number of rows."""
        options = f"{PARQUET}, USE_TMP_FILE false, ROW_GROUP_SIZE {rows_in_a_group}"
        return int(self.value(f"COPY ({query}) TO {literal(str(file))} ({options})"))

    def parquet(self, store: Store, paths: Sequence[str]) -> str:
        """A table expression. Its columns `file_index` and `file_row_number` are hidden from `*`."""
        return f"read_parquet({self.urls(store, paths)}, union_by_name = true, hive_partitioning = false)"

    def urls(self, store: Store, paths: Sequence[str]) -> str:
        """A list, in SQL."""
        if store.local_path:
            # DuckDB would read these characters in a folder's name as a glob.
            urls = [_GLOB.sub(r"[\g<0>]", store.locate(path)) for path in paths]
        else:
            urls = [f"{self._mount(store)}/{path}" for path in paths]
        return f"[{', '.join(map(literal, urls))}]"

    def _mount(self, store: Store) -> str:
        from flow_defs.storage.mounts import MountedStores

        if self._mounted is None:
            self._mounted = MountedStores(self._stores)
            self.connection.register_filesystem(self._mounted)
        name = uuid.uuid5(uuid.NAMESPACE_URL, store.url).hex
        self._stores[name] = store
        return f"{MountedStores.protocol}://{name}"
