"""One table's change while it is being worked out, as relations in DuckDB."""

from collections import Counter

from flow_defs.ledger.records import LoadId
from flow_defs.records.hidden_columns import IDENTITY, ITEM
from flow_defs.records.stored import Blob
from flow_defs.services import Services
from flow_defs.storage.blobs import write_frame, write_query, write_query_in_pieces
from flow_defs.storage.sql import Sql, quoted
from flow_defs.targets.change import Change, Match, StagedMatch, surviving
from flow_defs.targets.table import TableDefinition

_ROWS_IN_A_FILE = 500_000


class TableWrite:
    def __init__(
        self, services: Services, sql: Sql, name: str, definition: TableDefinition, *, emptied: bool = False
    ) -> None:
        self.services = services
        self.sql = sql
        self.name = name
        self.target = services.settings.targets[name]
        self.table = services.warehouse.table(name)
        self.definition = definition
        state = self.table.state()
        # With `existing_data: delete` the stored rows do not count, and may not even have these columns.
        self.exists = state is not None and not emptied
        self.columns = definition.columns | {
            c: kind
            for c, kind in (state.columns if state and self.exists else {}).items()
            if c not in definition.columns
        }
        # Shown in the run's result. Each record counts as written, superseded or filtered; in a keyed table the written
        # ones are also inserted or updated. Of stored rows: deleted, and cleared for those that get a null.
        self.counts: Counter[str] = Counter()

        # The staged files, for as long as they can be committed as they are; else a relation.
        self.blobs: list[Blob] = []
        self._rows: str | None = None
        self._is_rewritten = False
        # What becomes of the stored rows; see Change.
        self.wipe = emptied
        self.deletes: list[Match] = []
        self.nulls: list[Match] = []
        # Whether some of `rows` have the key of a stored row.
        self.replaces_keys = False
        # Of a keyed target: its records before the winners were picked, and the splits that disagree on a key.
        self.incoming: str | None = None
        self.conflicting_splits: list[int] = []

    @property
    def rows(self) -> str | None:
        if self._rows is None and self.blobs:
            self._rows = self.sql.view(f"FROM {self.sql.parquet(self.services.staging, [b.path for b in self.blobs])}")
        return self._rows

    @rows.setter
    def rows(self, relation: str | None) -> None:
        self._rows, self.blobs, self._is_rewritten = relation, [], True

    def count_rows(self) -> int:
        if self.blobs:
            return sum(blob.rows for blob in self.blobs)
        return self.sql.count(self.rows) if self.rows else 0

    def stored(self, matching: Match) -> str:
        """A view of the matching rows before this load; none if the table is to be emptied."""
        snapshot = self.table.snapshot(self.sql, matching=matching) if self.exists and not self.wipe else None
        rows = self.services.warehouse.scan(self.sql, snapshot, self.columns)
        return self.sql.view(f"SELECT {quoted(self.columns)} FROM ({rows}) s WHERE {matching.found('s')}")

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
        return self.counts["inserted" if self.target.key else "written"] - self.counts["deleted"]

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
            table_id=table_id,
            key=self.target.key,
            wipe=self.wipe,
            deletes=[] if self.wipe else list(map(staged, self.deletes)),
            nulls=[] if self.wipe else list(map(staged, self.nulls)),
            rows=self._write_rows(load),
            replaces_keys=self.replaces_keys and not self.wipe,
        )

    def _write_rows(self, load: LoadId) -> list[Blob]:
        if not self._is_rewritten or self._rows is None:
            return self.blobs
        services, present = self.services, self.sql.types(f"FROM {self._rows}")
        query = f"SELECT {quoted(name for name in self.columns if name in present)} FROM {self._rows}"
        if self.target.key:
            return write_query_in_pieces(self.sql, services.staging, load.folder, query, services.scratch)
        in_order = f"{query} ORDER BY {quoted([*IDENTITY, ITEM])}"
        return [write_frame(services.staging, load.folder, rows) for rows in self.sql.frames(in_order, _ROWS_IN_A_FILE)]
