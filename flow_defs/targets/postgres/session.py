"""A connection to a PostgreSQL system, and moving rows through it by COPY."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import polars as pl
import psycopg

from flow_defs.problems import OutageError
from flow_defs.records.dtypes import stored_type
from flow_defs.records.stored import Blob
from flow_defs.spec.systems import PostgresSystem
from flow_defs.storage.blobs import read_frame
from flow_defs.storage.sql import Sql, literal, quote, quoted
from flow_defs.storage.store import Store
from flow_defs.targets.change import Marker
from flow_defs.targets.postgres import binary
from flow_defs.targets.table import CannotCommitError, RefusedRowError

# The classes of SQLSTATE that one row can cause.
_ROW_ERRORS = ("22", "23", "54", "P0")
_SEND_BYTES = 128 << 10
_Parameters = Sequence[object] | Mapping[str, object] | None


class TakenValueError(RefusedRowError):
    """A unique index has refused a row."""


class Session:
    def __init__(self, name: str, system: PostgresSystem, staging: Store) -> None:
        self.name = name
        self.schema = system.schema_name
        self.staging = staging
        # The load whose changes are written but not yet committed.
        self.prepared: Marker | None = None
        self._url = system.url
        self._connection: psycopg.Connection[Any] | None = None

    def qualified(self, table: str) -> str:
        return f"{quote(self.schema)}.{quote(table)}"

    def close(self) -> None:
        if self._connection:
            with suppress(psycopg.Error):
                self._connection.close()
        self._connection = self.prepared = None

    @contextmanager
    def connected(self) -> Iterator[psycopg.Connection[Any]]:
        """Any failure drops the connection, and with it an open transaction."""
        try:
            if self._connection is None:
                self._connection = psycopg.connect(
                    self._url, autocommit=True, connect_timeout=10, client_encoding="utf8", prepare_threshold=None
                )
            yield self._connection
        except psycopg.Error as error:
            self.close()
            raise self._explain(error) from None
        except BaseException:
            self.close()
            raise

    def _explain(self, error: psycopg.Error) -> Exception:
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return OutageError(
                f"PostgreSQL system {self.name} cannot alter a table now: another transaction is using it."
            )
        if error.sqlstate is None or error.sqlstate[:2] in ("08", "25", "28", "40", "53", "55", "57", "58"):
            reason = error.diag.message_primary or str(error).partition("\n")[0]
            return OutageError(f"PostgreSQL system {self.name} cannot be used: {reason}")
        # The server's own words may quote a row, except when they are about names and rights.
        about = error.diag.constraint_name or error.diag.column_name
        reason = type(error).__name__ + (f" ({about})" if about else "")
        if error.sqlstate[:2] in ("42", "3F", "2B"):
            reason = error.diag.message_primary or reason
        table = f" for {error.diag.table_name}" if error.diag.table_name else ""
        kind = RefusedRowError if error.sqlstate[:2] in _ROW_ERRORS else CannotCommitError
        if isinstance(error, psycopg.errors.UniqueViolation):
            kind = TakenValueError
        return kind(f"PostgreSQL system {self.name} refused the change{table}: {reason}.")

    def begin(self, mode: str = "") -> None:
        """Behind a pooler, each transaction may get another connection, so the settings are its own."""
        self.rows(
            f"BEGIN {mode}; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 3; "
            "SET LOCAL standard_conforming_strings = on"
        )

    def roll_back(self) -> None:
        if self._connection:
            self.rows("ROLLBACK")

    @contextmanager
    def transaction(self, mode: str = "") -> Iterator[None]:
        with self.connected():
            self.begin(mode)
            yield
            self.rows("COMMIT")

    def value(self, statement: str, parameters: _Parameters = None) -> Any:
        return self.rows(statement, parameters)[0][0]

    def rows(self, statement: str, parameters: _Parameters = None) -> list[tuple[Any, ...]]:
        with self.connected() as connection:
            cursor = connection.execute(statement.encode(), parameters)
            return cursor.fetchall() if cursor.description else []

    def write(self, statement: str) -> int:
        """Gives the number of rows that it wrote."""
        with self.connected() as connection:
            return connection.execute(statement.encode()).rowcount

    def attempt(self, query: str, error_classes: Sequence[str]) -> list[tuple[Any, ...]] | None:
        """None after an error of one of these classes of SQLSTATE, which leaves the transaction open."""
        with self.connected() as connection:
            try:
                with connection.transaction():
                    return connection.execute(query.encode()).fetchall()
            except psycopg.Error as error:
                if (error.sqlstate or "")[:2] not in error_classes:
                    raise
        return None

    def run_block(self, block: str) -> None:
        """PL/pgSQL, in which a column called `found` is that column."""
        self.rows("DO " + literal(f"#variable_conflict use_column\n{block}"))

    def temporary(self, columns: Sequence[str]) -> str:
        """`columns` are their definitions."""
        name = f"flow_{uuid.uuid4().hex}"
        self.rows(f"CREATE TEMP TABLE {name} ({', '.join(columns)}) ON COMMIT DROP")
        return name

    def temporary_from(self, query: str) -> str:
        name = f"flow_{uuid.uuid4().hex}"
        self.rows(f"CREATE TEMP TABLE {name} ON COMMIT DROP AS {query}")
        return name

    def delete_numbers(self, table: str, column: str, numbers: Sequence[int]) -> None:
        self.rows(f"DELETE FROM {table} WHERE {column} IN (SELECT unnest(%s::bigint[]))", [list(numbers)])

    def copy_blobs(self, table: str, blobs: Sequence[Blob], renamed: Mapping[str, str] | None = None) -> None:
        """The next blob is encoded while the server takes in this one."""
        with ThreadPoolExecutor(1) as encoder:
            encoded = None
            for blob in blobs:
                upcoming = encoder.submit(self._encoded, blob, renamed or {})
                if encoded:
                    self._send(table, *encoded.result())
                encoded = upcoming
            if encoded:
                self._send(table, *encoded.result())

    def copy_frame(self, table: str, frame: pl.DataFrame) -> None:
        self._send(table, frame.columns, binary.encode(frame))

    def _encoded(self, blob: Blob, renamed: Mapping[str, str]) -> tuple[list[str], memoryview]:
        frame = read_frame(self.staging, blob)
        return [renamed.get(name, name) for name in frame.columns], binary.encode(frame)

    def _send(self, table: str, columns: list[str], data: memoryview) -> None:
        statement = f"COPY {table} ({quoted(columns)}) FROM STDIN (FORMAT binary)"
        with self.connected() as connection, connection.cursor().copy(statement.encode()) as copy:
            copy.write(binary.HEADER)
            for start in range(0, len(data), _SEND_BYTES):
                copy.write(data[start : start + _SEND_BYTES])
            copy.write(binary.TRAILER)

    def export(self, sql: Sql, query: str, columns: Mapping[str, str], file: Path) -> str:
        """Copies a query's rows to a local file, and gives the DuckDB query that reads them."""
        statement = f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER, FORCE_QUOTE *)"
        with (
            self.connected() as connection,
            connection.cursor().copy(statement.encode()) as copy,
            file.open("wb") as out,
        ):
            # The server sends one row at a time.
            line_bytes = max(out.write(row) for row in copy) + (1 << 20)
        types = ", ".join(f"{literal(name)}: {literal(stored_type(kind))}" for name, kind in columns.items())
        return (
            f"SELECT * FROM read_csv({literal(str(file))}, columns = {{{types}}}, auto_detect = false, header = true, "
            f"delim = ',', quote = '\"', escape = '\"', new_line = '\\n', allow_quoted_nulls = false, "
            f"max_line_size = {line_bytes}, buffer_size = {line_bytes * 2}, parallel = false)"
        )
