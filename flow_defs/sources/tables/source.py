"""A target as a source: all its rows, or those added or changed since the last load."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

import polars as pl

from flow_defs.ledger import tables
from flow_defs.ledger.database import AnyRow
from flow_defs.ledger.effects import Effects
from flow_defs.ledger.loads import LoadId
from flow_defs.ledger.owed import holders, same_unit, settle
from flow_defs.problems import FlowError, plural, some
from flow_defs.records.batch import LINE, SPLIT, TextBatch
from flow_defs.records.raw_batch import Chunk, Chunks, RawBatch
from flow_defs.records.stored import Blob, Split
from flow_defs.services import Services
from flow_defs.sources.findings import Findings
from flow_defs.sources.owed import next_owed, owed_loads, redo
from flow_defs.sources.source import Selection, Source, Task
from flow_defs.sources.tables.changes import Position, TableChanges, VersionGoneError, column_of
from flow_defs.spec.pipeline import Pipeline
from flow_defs.storage.blobs import write_query
from flow_defs.storage.local import LocalStore
from flow_defs.storage.sql import Sql, quote
from flow_defs.usercode.runner import UserCode

TABLE_READING = '{"table": true}'
_MOST_ROWS = 200_000


def has_news(services: Services, pipeline: Pipeline) -> bool:
    """A cheap look, for the sensor. In PostgreSQL it sees only what Flow Defs loaded."""
    state = services.warehouse.table(pipeline.source.table or "").state()
    position = services.ledger.loads.position(pipeline.name)
    seen = position.get("table_id"), position.get("seen", position.get("version"))
    return state is not None and ((state.id, state.version) != seen or bool(owed_loads(services, pipeline)))


def accept_gaps(services: Services, pipeline: Pipeline, holder: LoadId) -> list[str]:
    with services.sql() as sql:
        snapshot = services.warehouse.table(pipeline.source.table or "").snapshot(sql)
        if snapshot is None:
            return []
        changes = TableChanges(services, sql, pipeline, snapshot)
        done = _give_up_owed(services, pipeline, holder, changes)
        before = services.ledger.loads.position(pipeline.name)
        if (
            before.get("table_id") != snapshot.table_id
            or pipeline.source.read == "full"
            or changes.can_tell_since(before)
        ):
            return done
        after = changes.first_position_after(before, holder)
    services.ledger.loads.move_position(pipeline.name, before, after, holder)
    return [*done, f"Gave up the changes to {pipeline.source.table} up to its version {after['version']}."]


def _give_up_owed(services: Services, pipeline: Pipeline, holder: LoadId, changes: TableChanges) -> list[str]:
    """Up to the first of them that can still be read."""
    given_up = 0
    while owed := next_owed(services, pipeline, _joins):
        with suppress(VersionGoneError):
            changes.again(owed)
            break
        with services.ledger.loads.fenced(holder) as connection:
            for row in owed:
                settle(connection, tables.loads, same_unit(tables.loads, row), None)
        given_up += len(owed)
    return [f"Gave up {plural(given_up, 'load')} that a table lacks."] if given_up else []


def _joins(last: AnyRow, row: AnyRow) -> bool:
    # Between two loads the position moves only over versions that brought nothing.
    return row.position_before is not None and row.position_before["table_id"] == last.position["table_id"]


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
        with self.services.sql() as sql:
            snapshot = self.services.warehouse.table(name).snapshot(sql)
            if snapshot is None:
                return Selection(notes=[f"Nothing has been written to {name} yet."])
            changes = TableChanges(self.services, sql, run.pipeline, snapshot)
            before = self.ledger.loads.position(self.name)
            is_afresh = run.pipeline.source.read == "full" or run.runtime.reprocess.resets
            is_anew = before.get("table_id", snapshot.table_id) != snapshot.table_id
            is_held = (is_afresh or is_anew) and "table_id" in before and self._holds_any_load()
            if not (is_afresh or is_anew):
                if owed := next_owed(self.services, run.pipeline, _joins):
                    return self._select_owed(load, sql, changes, owed)
                if "table_id" in before:
                    return self._select_increment(load, sql, changes, before)
            elif is_held and not run.may_read_again(f"{name}, which was made anew," if is_anew else name):
                if is_anew:
                    self.ledger.loads.move_position(self.name, before, changes.position(load, None), load)
                return Selection(notes=[f"The rows that {name} has now are passed over, because of files.on_change."])
            blob = write_query(sql, self.services.staging, load.folder, changes.between(None, None))
            position = changes.position(load, None)
        if blob.rows == 0 and run.pipeline.source.read != "full" and not run.wipes:
            self.ledger.loads.move_position(self.name, before, position, load)
            return Selection()
        selection = self._selection(load.number, blob, None, position)
        selection.effects.settles_all = True
        if run.pipeline.overwrites or not run.appends or not is_held:
            # Every row is read again, so its errors are found again.
            selection.effects.reread = {name: 0}
        return selection

    def _select_increment(self, load: LoadId, sql: Sql, changes: TableChanges, before: Position) -> Selection:
        blob = write_query(sql, self.services.staging, load.folder, changes.between(before, None))
        if blob.rows:
            return self._selection(load.number, blob, before, changes.position(load, before))
        self.ledger.loads.move_position(self.name, before, changes.position_without_news(before), load)
        return Selection()

    def _holds_any_load(self) -> bool:
        return any(holders(row, row.targets) for row in self.ledger.loads.committed(self.name))

    def _select_owed(self, load: LoadId, sql: Sql, changes: TableChanges, owed: Sequence[AnyRow]) -> Selection:
        name, since = self.run.pipeline.source.table or "", owed[0].position_before
        try:
            rows, spans = changes.again(owed)
        except VersionGoneError:
            lacking = some(owed[0].lacking or self.run.pipeline.target_names)
            start_over = f"Drop {lacking} and recover again, which reads all the rows anew. " if since else ""
            raise FlowError(
                f"{name} no longer has the versions that {lacking} lost. {start_over}"
                f"To go on without those rows: flow recover {self.name} --accept-gap"
            ) from None
        splits = [
            Split(source=name, start=first.load, load=last.load, delivery=last.position["version"])
            for first, last in spans
        ]
        selection = Selection(splits=splits, input=write_query(sql, self.services.staging, load.folder, rows))
        if len(spans) < len(owed) or not changes.has_versions:
            selection.notes.append(
                f"Rows that have changed in {name} since, or left it, may not come back as they were."
            )
        return redo(selection, self.run.pipeline, owed)

    def _selection(self, load: int, rows: Blob, since: Position | None, until: Position) -> Selection:
        split = Split(source=self.run.pipeline.source.table or "", load=load, size=rows.size, delivery=until["version"])
        return Selection(splits=[split], input=rows, effects=Effects(position_before=since, position=until))

    def sample(self, records: int) -> Selection:
        name = self.run.pipeline.source.table or ""
        with self.services.sql() as sql:
            snapshot = self.services.warehouse.table(name).snapshot(sql)
            if snapshot is None:
                return Selection()
            rows = TableChanges(self.services, sql, self.run.pipeline, snapshot).between(None, None)
            self._inputs = LocalStore(self.services.scratch)
            return Selection(
                splits=[Split(source=name)], input=write_query(sql, self._inputs, "", f"{rows} LIMIT {records}")
            )

    def read(self, selection: Selection, task: Task, code: UserCode, findings: Findings) -> Chunks:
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
            split = f"{SPLIT if types.pop(SPLIT, None) else 0}::INT AS {SPLIT}"
            texts = ", ".join([split, *(f"{quote(name)}::VARCHAR AS {quote(name)}" for name in types)])
            kinds = {name: "string" if kind == "VARCHAR" else kind for name, kind in types.items()}
            line = 1
            for frame in sql.frames(f"SELECT {texts} FROM {staged}", size) if selection.input.rows else ():
                yield Chunk(None, frame.height, partial(self._parse, frame, line, kinds))
                line += frame.height

    def _parse(self, frame: pl.DataFrame, first_line: int, types: Mapping[str, str]) -> list[RawBatch]:
        lines = pl.int_range(first_line, first_line + frame.height, dtype=pl.Int64, eager=True)
        places = frame.select(SPLIT, lines.alias(LINE))
        return [RawBatch(table_batch(frame.drop(SPLIT), places, self.run.pipeline, types))]
