"""A table in a SQLite file, read by a column whose value is greater in each new row."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from flow_defs.plugin_api import CursorSource, Extent, OutageError, SourceConfig, SourcePlugin, UsageError


class SqliteConfig(SourceConfig):
    """A table in a SQLite file."""

    type: Literal["sqlite"]
    database: str = Field(description="The file, relative to the project.")
    table: str = Field(description="The table or view to read.")
    cursor: str = Field(description="A column of unique whole numbers that only rise, such as an AUTOINCREMENT key.")

    @property
    def label(self) -> str:
        return self.table


class SqliteSource(CursorSource):
    @property
    def config(self) -> SqliteConfig:
        assert isinstance(self.pipeline.source, SqliteConfig)
        return self.pipeline.source

    @property
    def file(self) -> Path:
        return (self.services.project.root / self.config.database).resolve()

    def origin(self) -> str:
        """The same however the path is written, and wherever the project is moved."""
        path = os.path.relpath(self.file, self.services.project.root)
        return f"sqlite {path} {self.config.table.lower()} {self.config.cursor.lower()}"

    def measure(self, after: int | None, until: int | None, limit: int | None) -> Extent:
        table, cursor = quote(self.config.table), quote(self.config.cursor)
        # A row without a cursor is in no range, and must not be passed over in silence.
        rows = f"FROM {table} WHERE {in_range(cursor, after, until)} OR {cursor} IS NULL"
        cursors = f"SELECT {cursor} AS c {rows} ORDER BY 1 LIMIT {limit or -1}"
        query = f"SELECT count(*), max(c), count(DISTINCT c) FILTER (WHERE typeof(c) = 'integer') FROM ({cursors})"
        with self._connect() as connection:
            records, last, valid_cursors = connection.execute(query).fetchone()
        if valid_cursors < records:
            raise UsageError(f"The cursor {self.config.cursor} must be a different whole number in every row.")
        return Extent(records, last)

    def records(self, after: int | None, until: int) -> Iterator[tuple[int, dict[str, Any]]]:
        table, cursor = quote(self.config.table), quote(self.config.cursor)
        query = f"SELECT {cursor}, * FROM {table} WHERE {in_range(cursor, after, until)} ORDER BY 1"
        with self._connect() as connection:
            rows = connection.execute(query)
            names = [column[0] for column in rows.description[1:]]
            for number, *values in rows:
                yield number, dict(zip(names, values, strict=True))

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(f"{self.file.as_uri()}?mode=ro", uri=True)) as connection:
                connection.text_factory = decode
                yield connection
        except sqlite3.Error as error:
            # An outage is tried again. A wrong name would be wrong again.
            failure = UsageError if error.sqlite_errorname == "SQLITE_ERROR" else OutageError
            raise failure(f"{self.config.table} in {self.config.database} cannot be read: {error}.") from None


def in_range(cursor: str, after: int | None, until: int | None) -> str:
    lower = "true" if after is None else f"{cursor} > {after:d}"
    upper = "true" if until is None else f"{cursor} <= {until:d}"
    return f"({lower} AND {upper})"


def decode(text: bytes) -> str | bytes:
    """Bytes make one bad record, where the driver's own error would stop the load and quote the value."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text


def quote(name: str) -> str:
    """With backticks: SQLite takes an unknown name in double quotes for a string."""
    return "`" + name.replace("`", "``") + "`"


SQLITE = SourcePlugin(
    implementation=SqliteSource,
    config=SqliteConfig,
    noun="rows",
    has_typed_values=True,
    parameters=("batch.max_records", "reprocess", "files.on_change", "content.extra_columns"),
)
