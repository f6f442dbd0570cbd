"""A target as a source: all its rows, or those added or changed since the last load."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import polars as pl

from flow_defs.ledger.loads import LoadId
from flow_defs.records.arrival import Arrival, Piece, Pieces
from flow_defs.records.batch import LINE, PART, TextBatch
from flow_defs.records.stored import Part
from flow_defs.services import Services
from flow_defs.sources.source import Findings, Selection, Source, Unit
from flow_defs.spec.column_types import kind_of
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.problems import FlowError, UsageError, suggest
from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.storage.blobs import write_query
from flow_defs.storage.local import LocalStore
from flow_defs.storage.sql import Sql, literal, quote, quoted
from flow_defs.targets.delta.table import DeltaTarget
from flow_defs.targets.frozen import FILE, ROW, Frozen
from flow_defs.usercode.runner import UserCode

TABLE_READING = '{"table": true}'
_MOST_ROWS = 200_000
_DIGEST = "__digest"


def has_news(services: Services, pipeline: Pipeline) -> bool:
    state = services.warehouse.table(pipeline.source.table or "").state()
    known = services.ledger.loads.pipeline(pipeline.name)
    position = (known and known.position) or {}
    unread = state is not None and (state.id, state.version) != (position.get("table_id"), position.get("version"))
    return unread or bool(known and known.catch_up)


def column_of(field: str, pipeline: Pipeline, columns: Collection[str]) -> str | None:
    declared = pipeline.source.fields.get(field)
    names = [name.strip().casefold() for name in (field, *(declared.aliases if declared else ()))]
    return next((column for name in names for column in columns if column.casefold() == name), None)


def table_batch(stored: pl.DataFrame, places: pl.DataFrame, pipeline: Pipeline, types: Mapping[str, str]) -> TextBatch:
    """`stored` has the table's columns as text."""
    fields = pipeline.source.fields or dict.fromkeys(types)
    columns = {field: column for field in fields if (column := column_of(field, pipeline, stored.columns))}
    typed = pl.repeat(True, stored.height, eager=True)
    return TextBatch(
        values=stored.select(pl.col(column).alias(field) for field, column in columns.items()),
        places=places,
        originals=lambda rows: stored[rows].select(pl.struct(pl.all()).struct.json_encode()).to_series(),
        native={field: typed for field, column in columns.items() if types.get(column, "string") != "string"},
        reading=TABLE_READING,
    )


class TableSource(Source):
    # A preview keeps its input out of the staging store.
    _inputs: LocalStore | None = None

    def select(self, load: LoadId, retried: Selection | None, code: UserCode) -> Selection:
        run, name = self.run, self.run.pipeline.source.table or ""
        known = self.ledger.loads.pipeline(self.name)
        before = known.position if known else None
        catch_up = list((known and known.catch_up) or ())
        is_full = run.pipeline.source.read == "full"
        if not (is_full or run.runtime.reprocess.resets or has_news(self.services, run.pipeline)):
            return Selection()
        with self.services.sql() as sql:
            frozen = self.services.warehouse.table(name).freeze(sql)
            if frozen is None:
                return Selection(notes=[f"Nothing has been written to {name} yet."])
            since = before
            if before and (is_full or run.runtime.reprocess.resets or before["table_id"] != frozen.table_id):
                if not run.may_read_again(
                    name if before["table_id"] == frozen.table_id else f"{name}, which was made anew,"
                ):
                    return Selection()
                since, catch_up = None, []
            step = catch_up.pop(0) if catch_up else None
            changes = _Changes(self.services, sql, run.pipeline, frozen)
            rows = changes.between(since, step["until"] if step else None)
            blob = write_query(sql, self.services.staging, load.folder, rows)
            position = step["until"] if step else changes.position(load, with_digests=not is_full)
        selection = Selection(skip=step["skip"] if step else [], input=blob)
        if blob.rows == 0 and not (is_full or step or run.wipes):
            self.ledger.loads.move_position(self.name, before, position, load)
            return Selection()
        selection.parts = [Part(source=name, load=load.number, size=blob.size, delivery=position["version"])]
        selection.effects.position, selection.effects.position_before = position, since
        selection.effects.catch_up = catch_up
        if since is None and not step and (run.pipeline.overwrites or not run.appends):
            # Every row is read again, so its errors are found again.
            selection.effects.reread = {name: 0}
        return selection

    def sample(self, records: int) -> Selection:
        name = self.run.pipeline.source.table or ""
        with self.services.sql() as sql:
            frozen = self.services.warehouse.table(name).freeze(sql)
            if frozen is None:
                return Selection()
            rows = _Changes(self.services, sql, self.run.pipeline, frozen).between(None, None)
            self._inputs = LocalStore(self.services.scratch)
            return Selection(
                parts=[Part(source=name)], input=write_query(sql, self._inputs, "", f"{rows} LIMIT {records}")
            )

    def read(self, selection: Selection, unit: Unit, code: UserCode, findings: Findings) -> Pieces:
        assert selection.input is not None
        most_records, most_bytes = self.run.runtime.chunking.limits
        # Text takes about four times the room of Parquet.
        fitting = most_bytes * selection.input.rows / max(1, 4 * selection.input.size)
        size = max(
            1, int(min(most_records, fitting, _MOST_ROWS if self.run.runtime.chunking.enabled else most_records))
        )
        with self.services.sql() as sql:
            staged = sql.parquet(self._inputs or self.services.staging, [selection.input.path])
            types = sql.types(f"FROM {staged}")
            texts = ", ".join(f"{quote(name)}::VARCHAR AS {quote(name)}" for name in types)
            kinds = {name: "string" if kind == "VARCHAR" else kind for name, kind in types.items()}
            line = 1
            for frame in sql.frames(f"SELECT {texts} FROM {staged}", size) if selection.input.rows else ():
                yield Piece(None, frame.height, partial(self._parse, frame, line, kinds))
                line += frame.height

    def _parse(self, frame: pl.DataFrame, first_line: int, types: Mapping[str, str]) -> list[Arrival]:
        lines = pl.int_range(first_line, first_line + frame.height, dtype=pl.Int64, eager=True)
        places = lines.to_frame(LINE).select(pl.lit(0, dtype=pl.Int32).alias(PART), LINE)
        return [Arrival(table_batch(frame, places, self.run.pipeline, types))]


class _Changes:
    """Rows are compared by value, so rewriting or compacting a file changes nothing.

    A Delta table is compared with its own earlier version, and only in the files that differ. PostgreSQL has no
    earlier version, so the digests of its rows are kept beside the warehouse.
    """

    def __init__(self, services: Services, sql: Sql, pipeline: Pipeline, frozen: Frozen) -> None:
        self._services = services
        self._sql = sql
        self._name = pipeline.source.table or ""
        self._frozen = frozen
        self._table = services.warehouse.table(self._name)
        visible = services.warehouse.visible_columns(self._name, frozen)
        for field, declared in pipeline.source.fields.items():
            if not declared.optional and column_of(field, pipeline, visible) is None:
                raise UsageError(f"The table {self._name} has no column '{field}'. {suggest(field, visible)}")
        read = {column_of(field, pipeline, visible) for field in pipeline.source.fields}
        self._columns = {name: kind for name, kind in visible.items() if name not in ADDED_COLUMNS or name in read}

    def between(self, since: dict[str, Any] | None, until: dict[str, Any] | None) -> str:
        new, old = self._frozen, None
        if isinstance(self._table, DeltaTarget):
            new = self._version(until["version"]) if until else new
            if since:
                earlier = self._version(since["version"])
                paths, earlier_paths = {file.path for file in new.files}, {file.path for file in earlier.files}
                removed = earlier.only([file for file in earlier.files if file.path not in paths])
                new = new.only([file for file in new.files if file.path not in earlier_paths])
                self._require_files(removed)
                old = f"SELECT {_DIGEST} FROM ({self._with_digests(removed)})" if removed.files else None
            self._require_files(new)
        elif since:
            old = self._stored_digests(since)
        is_bounded = until and not isinstance(self._table, DeltaTarget)
        if old is None and not is_bounded:
            return (
                f"SELECT {quoted(self._columns)} FROM ({self._services.warehouse.scan(self._sql, new, self._columns)})"
            )
        counted = f"SELECT {_DIGEST}, count(*) AS __times FROM ({{}}) GROUP BY 1"
        nth = f"row_number() OVER (PARTITION BY {_DIGEST} ORDER BY {FILE}, {ROW})"
        query = f"(SELECT *, {nth} AS __nth FROM ({self._with_digests(new)})) n"
        conditions = ["true"]
        if old:
            query += f" LEFT JOIN ({counted.replace('{}', old)}) o USING ({_DIGEST})"
            conditions.append("__nth > coalesce(o.__times, 0)")
        if until and is_bounded:
            query += f" JOIN ({counted.replace('{}', self._stored_digests(until))}) u USING ({_DIGEST})"
            conditions.append("__nth <= u.__times")
        return (
            f"SELECT {quoted(self._columns, 'n')} FROM {query} WHERE {' AND '.join(conditions)} ORDER BY {FILE}, {ROW}"
        )

    def position(self, load: LoadId, *, with_digests: bool) -> dict[str, Any]:
        position = {"table_id": self._frozen.table_id, "version": self._frozen.version}
        if with_digests and not isinstance(self._table, DeltaTarget):
            digests = f"SELECT {_DIGEST} FROM ({self._with_digests(self._frozen)})"
            prefix = f"{load.pipeline}/digests/{load.number}-"
            position["digests"] = write_query(self._sql, self._services.books, prefix, digests).path
        return position

    def _with_digests(self, frozen: Frozen) -> str:
        """Nulls and a decimal's trailing zeros are left out, so that adding or widening a column changes no digest."""
        texts = []
        for name, kind in sorted(self._columns.items()):
            text = f"{quote(name)}::VARCHAR"
            if kind_of(kind) == "decimal":
                text = rf"regexp_replace({text}, '\.0+$|(\.\d*[1-9])0+$', '\1')"
            texts.append(f"{literal(name)} || ':' || strlen({text}) || ':' || {text}")
        rows = self._services.warehouse.scan(self._sql, frozen, self._columns)
        return f"SELECT *, md5(concat({', '.join(texts)}))::UUID AS {_DIGEST} FROM ({rows})"

    def _version(self, version: int) -> Frozen:
        assert isinstance(self._table, DeltaTarget)
        frozen = self._table.frozen_at(version) if version <= self._frozen.version else None
        if frozen is None:
            raise self._too_old()
        return frozen

    def _require_files(self, snapshot: Frozen) -> None:
        current = {file.path for file in self._frozen.files}
        if not all(file.path in current or self._services.warehouse.has(snapshot, file) for file in snapshot.files):
            raise self._too_old()

    def _stored_digests(self, position: dict[str, Any]) -> str:
        if "digests" not in position or self._services.books.entry(position["digests"]) is None:
            raise self._too_old()
        return f"FROM {self._sql.parquet(self._services.books, [position['digests']])}"

    def _too_old(self) -> FlowError:
        return FlowError(
            f"The version of {self._name} that this pipeline last read is gone, so its changes cannot be told. "
            "Read all of it again with --set reprocess.reset=true. "
            "flow maintain keeps such versions; other tools may not."
        )
