"""One table's change while it is being worked out, as relations in DuckDB."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from flow_defs.ledger.records import LoadId
from flow_defs.records.hidden_columns import DELIVERY, PARENT_AGE, ROW_IDENTITY, SPLIT
from flow_defs.records.stored import Blob
from flow_defs.sources.positions import Positions
from flow_defs.sources.run import Run
from flow_defs.sources.selection import Selection
from flow_defs.sources.source import SplitFault
from flow_defs.spec.log_needs import outputs_to
from flow_defs.spec.pipeline import Output
from flow_defs.storage.blobs import write_frame, write_query, write_query_in_pieces
from flow_defs.storage.sql import Sql, quoted
from flow_defs.targets.change import Change, Match, StagedMatch, surviving
from flow_defs.targets.snapshot import empty
from flow_defs.targets.table import TableDefinition
from flow_defs.transaction.write_log import LogEntry, WriteLog
from flow_defs.writes.events import Events
from flow_defs.writes.failure import DataFailure
from flow_defs.writes.log_draft import LogDraft
from flow_defs.writes.logged import LoggedEvents, is_among

_ROWS_IN_A_FILE = 500_000


class TableWrite:
    def __init__(
        self, run: Run, selection: Selection, sql: Sql, name: str, definition: TableDefinition, *, emptied: bool = False
    ) -> None:
        self.run = run
        self.selection = selection
        self.pipeline = run.pipeline.name
        self.services = services = run.services
        self.sql = sql
        self.name = name
        self.target = services.settings.targets[name]
        self.table = services.warehouse.table(name)
        self.definition = definition
        state = self.table.state()
        # With `existing_data: delete` the stored rows do not count, and may not even have these columns.
        self.exists = state is not None and not emptied
        self.is_emptied = emptied
        self._stored_columns = state.columns if state and self.exists else {}
        self.columns = definition.columns | {
            c: t for c, t in self._stored_columns.items() if c not in definition.columns
        }
        # Shown in the run's result. Each record counts as written, superseded or filtered; in a keyed table the written
        # ones are also inserted, updated or unchanged. Of stored rows: deleted, and cleared for those that get a null.
        self.counts: Counter[str] = Counter()

        # The staged files, for as long as they can be committed as they are; else a relation.
        self.blobs: list[Blob] = []
        self._rows: str | None = None
        self._is_rewritten = False
        # Staged beside them: the scopes that records or paths name, and the keys of rejected records.
        self.scope_blobs: list[Blob] = []
        self.held_blobs: list[Blob] = []
        # The identity of the records that turned out to be orphans, and their rows.
        self.orphans: str | None = None
        self.orphan_rows: str | None = None
        # By column, the rows whose reference leads nowhere any more, but did (checks/past_references.py).
        self.past_references: dict[str, str] = {}
        # By column, in a recovery: the keys that have left its entity. Two checks need them.
        self.gone_entities: dict[str, str | None] = {}
        # Whether the load says anything: a batch of a stream may hold no record.
        self.has_input = True
        self.has_failed_splits = False
        # Of a dataset: relations of rows that are put back, after a delete that matches more than it should.
        self.kept_rows: list[str] = []
        # An SQL test that parts the rows into files of two kinds.
        self.apart: str | None = None
        # Hidden columns of `rows` that go to the table with them (load/silences.py).
        self.marks: list[str] = []
        # What becomes of the stored rows; see Change.
        self.wipe = emptied
        self.deletes: list[Match] = []
        self.nulls: list[Match] = []
        # Whether some of `rows` have the key of a stored row.
        self.replaces_keys = False
        # Of a keyed target: the keys that its events leave without a row, and the splits that disagree on a key.
        self.ended_keys: str | None = None
        self.conflicting_splits: list[int] = []
        # The keys among `rows` on which an earlier load's record has the last word.
        self.overtaken_keys: str | None = None

    @property
    def rows(self) -> str | None:
        if self._rows is None:
            self._rows = self._staged(self.blobs)
        return self._rows

    @rows.setter
    def rows(self, relation: str | None) -> None:
        self._rows, self.blobs, self._is_rewritten = relation, [], True

    @cached_property
    def positions(self) -> Positions:
        return Positions(self.sql, self.services.staging, self.selection)

    @cached_property
    def log(self) -> WriteLog:
        log = WriteLog.of(self.services, self.name)
        return log.and_then(LogEntry(sequence=log.last_sequence + 1, starts_afresh=True)) if self.is_emptied else log

    @cached_property
    def draft(self) -> LogDraft:
        return LogDraft(self)

    @cached_property
    def events(self) -> Events:
        return Events(self.sql, self.columns, self.target.key, self.target.order_by, self.takes_changes)

    @cached_property
    def logged(self) -> LoggedEvents:
        logged = LoggedEvents(self.events, self.log, uses_effective=self.uses_effective)
        logged.is_retracted = is_among(self.sql, self.pipeline, self.draft.retracts)
        return logged

    @property
    def histories(self) -> list[str]:
        return self.services.settings.histories(self.name)

    @cached_property
    def _all_outputs(self) -> list[Output]:
        return outputs_to(self.services.project, self.name)

    @property
    def uses_effective(self) -> bool:
        return any(output.effective for output in self._all_outputs) or (self.takes_changes and bool(self.histories))

    @cached_property
    def takes_changes(self) -> bool:
        return any(writer.source.envelope for writer in self.services.project.pipelines_writing(self.name))

    @property
    def keeps_lacking_rows(self) -> bool:
        """Whether no record is a whole truth. The log may have some from before an exploded output stated its mode."""
        has_scopes = (output.explode and (output.has_scope or not output.mode) for output in self._all_outputs)
        return not (self.takes_changes or any(has_scopes))

    @cached_property
    def has_parent_ages(self) -> bool:
        if self.takes_changes:
            return True
        scopes = self.staged_scopes()
        return scopes is not None and any(name.startswith(PARENT_AGE) for name in self.sql.types(f"FROM {scopes}"))

    def staged_scopes(self) -> str | None:
        return self._staged(self.scope_blobs)

    def held_rows(self) -> list[str]:
        """Relations with the keys of the rejected records of a delivery that is the whole truth."""
        outputs = (output for output in self.run.pipeline.outputs if output.target == self.name)
        if not any(output.takes_whole_deliveries for output in outputs):
            return []
        return [rows for rows in (self._staged(self.held_blobs), self.orphan_rows) if rows and self.sql.exists(rows)]

    def _staged(self, blobs: list[Blob]) -> str | None:
        paths = [blob.path for blob in blobs]
        return self.sql.view(f"FROM {self.sql.parquet(self.services.staging, paths)}") if paths else None

    def blame_deliveries(self, reasons: Mapping[str, str]) -> DataFailure:
        """A failure of all the splits of these deliveries."""
        splits = self.selection.splits
        found = self.sql.rows(f"SELECT DISTINCT {SPLIT}, {DELIVERY} FROM {self.positions.table}")
        return DataFailure("", {i: SplitFault(f"{splits[i].label}: {reasons[d]}") for i, d in found if d in reasons})

    def count_rows(self) -> int:
        if self.blobs:
            return sum(blob.rows for blob in self.blobs)
        return self.sql.count(self.rows) if self.rows else 0

    def stored(self, matching: Match | None) -> str:
        """A view of the matching rows, or all, before this load; none if the table is to be emptied."""
        snapshot = self.table.snapshot(self.sql, matching=matching) if self.exists and not self.wipe else None
        rows = self.services.warehouse.scan(self.sql, snapshot, self.columns)
        is_wanted = matching.found("s") if matching and snapshot else "true"
        return self.sql.view(f"SELECT {quoted(self.columns)} FROM ({rows}) s WHERE {is_wanted}")

    @property
    def no_rows(self) -> str:
        return f"(SELECT {quoted(self.columns)} FROM ({empty(self.columns)}))"

    def has_stored(self, column: str) -> bool:
        return column in self._stored_columns and not self.wipe

    def stored_keys(self) -> str:
        """A query for every stored key, even if the table is to be emptied."""
        columns = {name: self.columns[name] for name in self.target.key}
        rows = self.services.warehouse.scan(self.sql, self.table.snapshot(self.sql), columns)
        return f"SELECT {quoted(columns)} FROM ({rows})"

    def remaining(self, matching: Match) -> str:
        """The matching rows that the change, as it stands, leaves stored as they are."""
        replaced = [Match(self.target.key, self.rows)] if self.rows and self.target.key else []
        kept = surviving(self.stored(matching), self.columns, [*self.deletes, *replaced], self.nulls)
        return self.sql.view(f"FROM ({kept}) s WHERE {matching.found('s')}")

    def delete(self, match: Match) -> None:
        self.counts["deleted"] += self.sql.count(self.remaining(match))
        self.deletes.append(match)

    @property
    def growth(self) -> int:
        """By how many rows the change leaves a table larger, unless it wipes it."""
        return (
            self.counts["inserted" if self.target.key else "written"] + self.counts["restored"] - self.counts["deleted"]
        )

    def to_change(self, load: LoadId, table_id: str) -> Change:
        services = self.services

        def staged(match: Match) -> StagedMatch:
            blob = write_query(
                self.sql,
                services.staging,
                load.folder,
                f"SELECT DISTINCT {quoted(match.columns)} FROM {match.relation}",
            )
            return StagedMatch(columns=match.columns, blobs=[blob])

        return Change(
            target=self.name,
            system=self.target.system,
            declared=services.warehouse.declaration(self.name),
            table_id=table_id,
            key=self.target.key,
            wipe=self.wipe,
            deletes=[] if self.wipe else list(map(staged, self.deletes)),
            nulls=[] if self.wipe else list(map(staged, self.nulls)),
            rows=[*self._write_kept_rows(load), *self._write_rows(load)],
            replaces_keys=self.replaces_keys and not self.wipe,
        )

    def _write_kept_rows(self, load: LoadId) -> list[Blob]:
        kept = (rows for rows in self.kept_rows if self.sql.exists(rows))
        return [write_query(self.sql, self.services.staging, load.folder, f"FROM {rows}") for rows in kept]

    def _write_rows(self, load: LoadId) -> list[Blob]:
        if not self._is_rewritten or self._rows is None:
            return self.blobs
        services, present = self.services, self.sql.types(f"FROM {self._rows}")
        query = f"SELECT {quoted(name for name in (*self.columns, *self.marks) if name in present)} FROM {self._rows}"
        if self.target.key:
            parts = [f"{query} WHERE {self.apart}", f"{query} WHERE NOT ({self.apart})"] if self.apart else [query]
            pieces = (
                write_query_in_pieces(self.sql, services.staging, load.folder, part, services.scratch) for part in parts
            )
            return [blob for blobs in pieces for blob in blobs]
        in_order = f"{query} ORDER BY {quoted(ROW_IDENTITY)}"
        return [write_frame(services.staging, load.folder, rows) for rows in self.sql.frames(in_order, _ROWS_IN_A_FILE)]
