"""The ledger as one object."""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import ColumnElement, Table, select

from flow_defs.ledger.database import AnyRow, Database
from flow_defs.ledger.files import Files
from flow_defs.ledger.loads import Loads
from flow_defs.ledger.runs import Runs


class Ledger:
    def __init__(self, location: Path | str, lease_seconds: float) -> None:
        self.database = Database(location)
        self.runs = Runs(self.database, lease_seconds)
        self.loads = Loads(self.database)
        self.files = Files(self.database)

    def rows(self, table: Table, pipeline: str, *conditions: ColumnElement[bool]) -> Sequence[AnyRow]:
        """One pipeline's rows of any table, in the order of its key."""
        query = select(table).where(table.c.pipeline == pipeline, *conditions)
        return self.database.rows(query.order_by(*table.primary_key))
