"""A target as a source: all its rows, or those added or changed since the last load."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import polars as pl

from flow_defs.formats.options import ReadOptions
from flow_defs.ledger.records import LoadId, LoadRecord
from flow_defs.records.batch import TextBatch, members_as_text
from flow_defs.records.hidden_columns import LINE, SPLIT
from flow_defs.records.raw_batch import Chunk, Chunks, RawBatch
from flow_defs.records.split import Split
from flow_defs.records.stored import Blob
from flow_defs.services import Services
from flow_defs.sources.run import Run
from flow_defs.sources.selection import PlanContext, Selection
from flow_defs.sources.source import ReadContext, RecoveryOptions, Source, SourceStatus
from flow_defs.sources.tables.changes import COPIES, TableChanges, VersionGoneError, column_of
from flow_defs.sources.tables.selector import TableSelector
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.runtime import Chunking
from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.storage.blobs import write_query
from flow_defs.storage.local import LocalStore
from flow_defs.storage.sql import quote
from flow_defs.storage.store import Store

_READING = '{"table": true}'
_MOST_ROWS = 200_000


class TableSource(Source):
    checkpoint_key = "table_id"
    has_stable_lines = False

    def __init__(self, services: Services, pipeline: Pipeline) -> None:
        super().__init__(services, pipeline)
        self._table = pipeline.source.upstream_target or ""
        # A preview keeps its input out of the staging store.
        self._sample_store: Store | None = None

    def selector(self, context: PlanContext) -> TableSelector:
        return TableSelector(context, self)

    def read(self, context: ReadContext) -> Chunks:
        rows = context.selection.input
        assert rows is not None
        if not rows.rows:
            return
        with self.services.sql() as sql:
            staged = sql.parquet(self._sample_store or self.services.staging, [rows.path])
            types = sql.types(f"FROM {staged}")
            split = f"{SPLIT if types.pop(SPLIT, None) else 0}::INT AS {SPLIT}"
            texts = ", ".join([split, *(f"{quote(name)}::VARCHAR AS {quote(name)}" for name in types)])
            kinds = {name: "string" if kind == "VARCHAR" else kind for name, kind in types.items()}
            has_removed = any(split.is_removed for split in context.selection.splits)
            line = 1
            for frame in sql.frames(
                f"SELECT {texts} FROM {staged}", _rows_in_a_chunk(context.run.runtime.chunking, rows)
            ):
                for piece in frame.partition_by(SPLIT, maintain_order=True) if has_removed else [frame]:
                    yield Chunk(None, piece.height, partial(self._parse, piece, line, kinds))
                    line += piece.height

    def _parse(self, frame: pl.DataFrame, first_line: int, types: Mapping[str, str]) -> list[RawBatch]:
        lines = pl.int_range(first_line, first_line + frame.height, dtype=pl.Int64, eager=True)
        places = frame.select(SPLIT, lines.alias(LINE))
        return [RawBatch(_table_batch(frame.drop(SPLIT), places, self.pipeline, types))]

    def after_commit(self, run: Run) -> list[str]:
        """Only the last copy is needed. An open load may have written the next."""
        store, known = self.services.metadata_store, self.ledger.pipelines.get(self.name)
        if known.open_load is None and (last := (known.checkpoint or {}).get("copy")):
            store.delete(entry.path for entry in store.list(f"{self.name}/{COPIES}") if entry.path < last)
        return []

    def poll(self, deadline: float) -> SourceStatus:
        """In PostgreSQL it sees only what Flow Defs loaded."""
        state = self.services.warehouse.table(self._table).state()
        checkpoint = self.ledger.pipelines.checkpoint(self.name)
        seen = checkpoint.get("table_id"), checkpoint.get("seen", checkpoint.get("version"))
        is_due = state is not None and ((state.id, state.version) != seen or self.is_reload_due())
        return SourceStatus(is_due, f"{self._table} has {'changed' if is_due else 'not changed'}.")

    def sample(self, run: Run, records: int) -> Selection:
        with self._changes() as changes:
            if changes is None:
                return Selection()
            self._sample_store = LocalStore(self.services.scratch)
            rows = write_query(changes.sql, self._sample_store, "", f"{changes.between(None, None)} LIMIT {records}")
        return Selection(splits=[Split(source=self._table)], input=rows)

    def origin(self) -> str:
        return f"table {self._table}"

    def can_condense(self, last: LoadRecord, candidate: LoadRecord) -> bool:
        return self.can_read_together(last, candidate)

    def can_read_together(self, last: LoadRecord, candidate: LoadRecord) -> bool:
        # Between two loads the checkpoint moves only over versions that brought nothing.
        end, start = last.checkpoint, candidate.checkpoint_before
        is_same_table = end is not None and start is not None and start["table_id"] == end["table_id"]
        return is_same_table and not self.pipeline.source.removes_rows

    def is_gone(self, batch: Sequence[LoadRecord]) -> bool:
        try:
            with self._changes() as changes:
                if changes:
                    changes.read_again(batch)
        except VersionGoneError:
            return True
        return False

    def relocate(self, holder: LoadId, options: RecoveryOptions) -> list[str]:
        if not options.accept_gap or self.pipeline.source.read == "full":
            return []
        before = self.ledger.pipelines.checkpoint(self.name)
        with self._changes() as changes:
            if changes is None or before.get("table_id") != changes.table_id or changes.can_tell_since(before):
                return []
            after = changes.first_checkpoint_after(before, holder)
        self.ledger.save_checkpoint(holder, after)
        return [f"Gave up the changes to {self._table} up to its version {after['version']}."]

    def rejected_in_split(self) -> str:
        # A later load that read the whole table took over the earlier ones' error records.
        return "e.part_load >= p.start"

    def decode_rejected(self, records: pl.DataFrame, reading: str, options: ReadOptions) -> RawBatch:
        if reading != _READING:
            return super().decode_rejected(records, reading, options)
        types = self.services.settings.targets[self._table].columns
        if self.pipeline.source.fields:
            types = ADDED_COLUMNS | types
        stored = members_as_text(records["record"], types)
        return RawBatch(_table_batch(stored, records.select(SPLIT, LINE), self.pipeline, types))

    @contextmanager
    def _changes(self) -> Iterator[TableChanges | None]:
        """None if there is no table yet."""
        with self.services.sql() as sql:
            snapshot = self.services.warehouse.table(self._table).snapshot(sql)
            yield TableChanges(self.services, sql, self.pipeline, snapshot) if snapshot else None


def _rows_in_a_chunk(chunking: Chunking, rows: Blob) -> int:
    most_records, most_bytes = chunking.limits
    if chunking.enabled:
        most_records = min(most_records, _MOST_ROWS)
    # Text takes about four times the room of Parquet.
    fitting = most_bytes * rows.rows / max(1, 4 * rows.size)
    return max(1, int(min(most_records, fitting)))


def _table_batch(stored: pl.DataFrame, places: pl.DataFrame, pipeline: Pipeline, types: Mapping[str, str]) -> TextBatch:
    """`stored` has the table's columns as text."""
    fields = pipeline.source.fields or dict.fromkeys(types)
    columns = {field: column for field in fields if (column := column_of(field, pipeline, stored.columns))}
    typed = pl.repeat(True, stored.height, eager=True)
    return TextBatch(
        values=stored.select(pl.col(column).alias(field) for field, column in columns.items()),
        places=places,
        originals=lambda rows: stored[rows].select(pl.struct(pl.all()).struct.json_encode()).to_series(),
        native={field: typed for field, column in columns.items() if types.get(column, "string") != "string"},
        reading=_READING,
    )
