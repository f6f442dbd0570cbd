"""A decision: everything that the commit and the finish need, without YAML or user code."""

from flow_defs.ledger.records import LoadId, Mark, RowCount
from flow_defs.ledger.updates import Update
from flow_defs.records.result import Result
from flow_defs.records.stored import Stored
from flow_defs.targets.change import Change, Marker

FORMAT = 3


class Decision(Stored):
    format: int
    pipeline: str
    number: int
    # The pipeline's committed load, or recovery, before this one. Loads that were discarded are not in this chain.
    previous: int | None
    # In the order of committing.
    changes: list[Change]
    updates: list[Update]
    # What each table will hold afterwards.
    row_counts: list[RowCount] = []
    result: Result
    write_retries: int
    # Where the journal starts again: the file with the ledger's rows.
    ledger_copy: str | None = None

    @property
    def load(self) -> LoadId:
        return LoadId(self.pipeline, self.number)

    @property
    def marker(self) -> Marker:
        return Marker(self.pipeline, self.number)

    def mark(self, change: Change, version: int) -> Mark:
        """What the ledger notes of a table that has this load."""
        return Mark(
            pipeline=self.pipeline, target=change.target, table_id=change.table_id, load=self.number, version=version
        )
