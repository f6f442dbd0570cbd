"""Putting Parquet files in a Delta table's folder, ready for a commit to name them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import polars as pl

from flow_defs.records.stored import Blob
from flow_defs.storage.blobs import FILE_BYTES, new_path, write_frame, write_query, write_query_in_pieces
from flow_defs.storage.sql import Sql, quoted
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
        if not snapshot.files or not matches:
            return []
        rows = scan(sql, self._store, snapshot, snapshot.columns)
        each = [f"SELECT DISTINCT {FILE} FROM ({rows}) s WHERE {match.found('s')}" for match in matches]
        return [snapshot.files[index] for (index,) in sorted(sql.rows(" UNION ".join(each)))]

    def rewrite(
        self, sql: Sql, snapshot: Snapshot, deletes: Sequence[Match], nulls: Sequence[Match], *, ordered: bool
    ) -> tuple[list[DataFile], list[DataFile]]:
        """The files that the matches touch, and what takes their place."""
        touched = self.touched(sql, snapshot, [*deletes, *nulls])
        if not touched:
            return [], []
        if ordered:
            groups = self.neighbours(snapshot, touched)
            return touched, [f for group in groups for f in self.merge(sql, snapshot.only(group), deletes, nulls)]
        rows = scan(sql, self._store, snapshot.only(touched), snapshot.columns)
        query = surviving(f"({rows})", snapshot.columns, deletes, nulls)
        blobs = write_query_in_pieces(sql, self._store, self._prefix_like(touched[0]), query, self._scratch)
        return touched, [self._data_file(blob, {}) for blob in blobs]

    def merge(
        self, sql: Sql, snapshot: Snapshot, deletes: Sequence[Match] = (), nulls: Sequence[Match] = ()
    ) -> list[DataFile]:
        """One file, or none if it would be empty, for neighbouring files of one partition."""
        first = snapshot.files[0]
        rows = scan(sql, self._store, snapshot, snapshot.columns)
        kept = surviving(f"({rows})", [*snapshot.columns, FILE, ROW], deletes, nulls)
        columns = quoted(name for name in snapshot.columns if name not in first.partition)
        query = f"SELECT {columns} FROM ({kept}) ORDER BY {FILE}, {ROW}"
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
