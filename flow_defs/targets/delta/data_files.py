"""Putting Parquet files in a Delta table's folder, ready for a commit to name them."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import polars as pl

from flow_defs.records.dtypes import polars_type
from flow_defs.records.stored import Blob
from flow_defs.storage.blobs import FILE_BYTES, has_nan, new_path, rows_in_a_group, write_frame, write_query
from flow_defs.storage.sql import Sql, quoted, subquery
from flow_defs.storage.store import Store
from flow_defs.targets.change import Match, surviving
from flow_defs.targets.snapshot import FILE, ROW, DataFile, Snapshot, scan

_PARTITION_FILE_ROWS = 500_000


class DataFiles:
    """A name is `<load>-<sequence>-<random>`: sorting by it gives the order of arrival, and no value is in a path."""

    def __init__(self, store: Store, table: str, scratch: Path) -> None:
        self._store = store
        self._folder = f"{table}/"
        self._scratch = scratch

    def adopt(self, staging: Store, blobs: Sequence[Blob], load: int) -> list[DataFile]:
        files = []
        for sequence, blob in enumerate(blobs):
            path = new_path(self._prefix(load, sequence))
            self._store.adopt(staging, blob.path, path)
            files.append(self._data_file(blob.model_copy(update={"path": path}), {}))
        return files

    def split(self, sql: Sql, rows: str, partition_columns: Sequence[str], load: int) -> list[DataFile]:
        """Files for each partition of a query that has FILE and ROW."""
        files: list[DataFile] = []
        waiting: list[pl.DataFrame] = []
        current: dict[str, str | None] = {}

        def write() -> None:
            if waiting:
                blob = write_frame(self._store, self._prefix(load, len(files)), pl.concat(waiting))
                files.append(self._data_file(blob, current))
                waiting.clear()

        ordered = f"SELECT * EXCLUDE ({FILE}, {ROW}) FROM ({rows}) ORDER BY {quoted(partition_columns)}, {FILE}, {ROW}"
        for frame in sql.frames(ordered):
            for piece in frame.partition_by(partition_columns, maintain_order=True):
                partition = piece.head(1).select(partition_columns).cast(pl.String).row(0, named=True)
                if partition != current or sum(map(len, waiting)) >= _PARTITION_FILE_ROWS:
                    write()
                    current = partition
                waiting.append(piece.drop(partition_columns))
        write()
        return files

    def count(self, files: Sequence[DataFile]) -> None:
        """Fills in their `rows`. A file that has been vacuumed has none."""
        with Sql(self._scratch) as sql:
            for file in files:
                path = self._folder + file.path
                file.rows = sql.count(sql.parquet(self._store, [path])) if self._store.entry(path) else 0

    def touched(self, sql: Sql, snapshot: Snapshot, matches: Sequence[Match]) -> list[DataFile]:
        return _files_of(sql, snapshot, self._matching_rows(sql, snapshot, matches))

    def _matching_rows(self, sql: Sql, snapshot: Snapshot, matches: Sequence[Match]) -> str:
        """A relation of FILE and ROW."""
        rows = scan(sql, self._store, snapshot, snapshot.columns)
        tests = [match.found("s") for match in matches] or ["false"]
        return subquery(" UNION ALL ".join(f"SELECT {FILE}, {ROW} FROM ({rows}) s WHERE {test}" for test in tests))

    def rewrite(
        self,
        sql: Sql,
        snapshot: Snapshot,
        searched: Snapshot,
        deletes: Sequence[Match],
        nulls: Sequence[Match],
        *,
        ordered: bool,
    ) -> tuple[list[DataFile], list[DataFile]]:
        """The files that the matches touch, and what takes their place. Only those that are `searched` can be."""
        matching = sql.table(f"FROM {self._matching_rows(sql, searched, [*deletes, *nulls])}")
        touched = _files_of(sql, searched, matching)
        # Where the order of rows does not matter, files need not lie side by side to become one.
        groups = self.neighbours(snapshot if ordered else snapshot.only(touched), touched)
        indexes = {file.path: index for index, file in enumerate(searched.files)}
        written, copies = [], []
        # Two at a time, so that one's flush to disk leaves no core idle.
        with ThreadPoolExecutor(2) as pool:
            for group in groups:
                if not nulls and (sources := self._as_they_are(snapshot.only(group))):
                    dropped = _rows_in(sql, matching, [indexes[file.path] for file in group])
                    copies.append(pool.submit(self._copy, group, sources, dropped))
                else:
                    written += self.merge(sql, snapshot.only(group), deletes, nulls, ordered=ordered)
        return touched, written + [file for copy in copies for file in copy.result()]

    def _as_they_are(self, snapshot: Snapshot) -> list[pl.LazyFrame] | None:
        """None unless the files are local, and have just the table's columns and types."""
        if not self._store.local_path:
            return None
        partition = snapshot.files[0].partition
        schema = {name: polars_type(kind) for name, kind in snapshot.columns.items() if name not in partition}
        paths = (self._store.locate(self._folder + file.path) for file in snapshot.files)
        sources = [pl.scan_parquet(path, glob=False, hive_partitioning=False) for path in paths]
        if any(dict(source.collect_schema()) != schema for source in sources):
            return None
        return [source.select(pl.selectors.by_name(*schema)) for source in sources]

    def _copy(
        self, files: Sequence[DataFile], sources: Sequence[pl.LazyFrame], dropped: Sequence[pl.Series]
    ) -> list[DataFile]:
        """One file without the rows of these numbers, or none. Polars takes two thirds of DuckDB's time for that."""
        count = sum(file.rows - rows.n_unique() for file, rows in zip(files, dropped, strict=True))
        if count == 0:
            return []
        kept = [
            source.with_row_index(ROW).filter(~pl.col(ROW).is_in(rows.cast(pl.UInt32).implode())).drop(ROW)
            for source, rows in zip(sources, dropped, strict=True)
        ]
        path = new_path(self._prefix_like(files[0]))
        with self._store.writing(path) as draft:
            pl.concat(kept).sink_parquet(
                draft,
                compression="snappy",
                statistics=not has_nan(pl.concat(sources)),
                row_group_size=rows_in_a_group(len(sources[0].collect_schema())),
            )
            blob = Blob(path=path, size=draft.stat().st_size, rows=count)
        return [self._data_file(blob, files[0].partition)]

    def merge(
        self,
        sql: Sql,
        snapshot: Snapshot,
        deletes: Sequence[Match] = (),
        nulls: Sequence[Match] = (),
        *,
        ordered: bool = True,
    ) -> list[DataFile]:
        """One file, or none if it would be empty, for neighbouring files of one partition."""
        first = snapshot.files[0]
        rows = scan(sql, self._store, snapshot, snapshot.columns)
        kept = surviving(f"({rows})", [*snapshot.columns, FILE, ROW], deletes, nulls)
        columns = quoted(name for name in snapshot.columns if name not in first.partition)
        query = f"SELECT {columns} FROM ({kept})" + (f" ORDER BY {FILE}, {ROW}" if ordered else "")
        blob = write_query(sql, self._store, self._prefix_like(first), query)
        if blob.rows == 0:
            self._store.delete([blob.path])
            return []
        partition = dict(first.partition)
        for name in {match.columns[0] for match in nulls} & set(partition):
            if sql.value(f"SELECT {quoted([name])} FROM ({kept}) LIMIT 1") is None:
                partition[name] = None
        return [self._data_file(blob, partition)]

    @staticmethod
    def neighbours(snapshot: Snapshot, chosen: Sequence[DataFile], size: int = FILE_BYTES) -> Iterator[list[DataFile]]:
        """Runs of chosen files, up to `size` bytes, with no other file of their partition between them."""
        paths = {file.path for file in chosen}
        by_partition = sorted(snapshot.files, key=lambda file: repr(file.partition))
        for (_, is_chosen), run in groupby(by_partition, key=lambda file: (file.partition, file.path in paths)):
            group: list[DataFile] = []
            held = 0
            for file in run if is_chosen else ():
                if group and held + file.size > size:
                    yield group
                    group, held = [], 0
                group.append(file)
                held += file.size
            if group:
                yield group

    def _prefix(self, load: int, sequence: int) -> str:
        return f"{self._folder}{load:015}-{sequence:06}-"

    def _prefix_like(self, file: DataFile) -> str:
        load, _, rest = file.path.partition("-")
        return self._prefix(int(load), int(rest[:6])) if load.isdigit() and rest[:6].isdigit() else self._prefix(0, 0)

    def _data_file(self, blob: Blob, partition: Mapping[str, str | None]) -> DataFile:
        path = blob.path.removeprefix(self._folder)
        return DataFile(path=path, size=blob.size, rows=blob.rows, partition=dict(partition))


def _files_of(sql: Sql, snapshot: Snapshot, rows: str) -> list[DataFile]:
    return [snapshot.files[index] for (index,) in sql.rows(f"SELECT DISTINCT {FILE} FROM {rows} ORDER BY 1")]


def _rows_in(sql: Sql, rows: str, files: Sequence[int]) -> list[pl.Series]:
    found = sql.frame(f"FROM {rows} WHERE {FILE} IN ({', '.join(map(str, files))})")
    return [found[ROW].filter(found[FILE] == file) for file in files]
