"""Loads, deliveries and replays as one kind of thing, a HeldInput: which targets hold each, and which have lost it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Table, select

from flow_defs.ledger import tables
from flow_defs.ledger.records import (
    Delivery,
    ErrorGroup,
    HeldInput,
    InputKey,
    LoadId,
    LoadRecord,
    Receipt,
    ReplayRecord,
    RulingRecord,
)
from flow_defs.ledger.repository import Repository, of_load
from flow_defs.records.stored import Stored

_TABLES: dict[type, Table] = {LoadRecord: tables.loads, Delivery: tables.deliveries, ReplayRecord: tables.replays}


class PipelineRecords(Stored):
    """All that the ledger knows of a pipeline's committed loads."""

    loads: list[LoadRecord] = []
    deliveries: list[Delivery] = []
    errors: list[ErrorGroup] = []
    replays: list[ReplayRecord] = []
    rulings: list[RulingRecord] = []
    receipts: list[Receipt] = []


class Inputs(Repository):
    def mark_lost(self, pipeline: str, held: HeldInput, holders: Mapping[str, int], lost: Collection[str]) -> None:
        """The targets in `lost` await its reload now. `holders` are those that still have it."""
        lacked_already = held.lacking or () if held.awaits_reload else ()
        values: dict[str, Any] = {
            "held_by": sorted(holders),
            "lacking": sorted({*lost, *lacked_already}),
            "via": {target: load for target, load in holders.items() if load != held.load},
        }
        if isinstance(held, Delivery):
            values["archived_copy"] = None
        table = _TABLES[type(held)]
        self._update(table, _this(table, pipeline, held.key), **values)

    def mark_reloaded(self, load: LoadId, keys: Iterable[InputKey], targets: Iterable[str]) -> None:
        """These targets have the input again, through this load."""
        for key in keys:
            table = _table_of(key)
            this = _this(table, load.pipeline, key)
            for via in self._database.values(select(table.c.via).where(this)):
                self._update(
                    table, this, held_by=None, lacking=None, via=(via or {}) | dict.fromkeys(targets, load.number)
                )

    def give_up(self, pipeline: str, inputs: Iterable[HeldInput]) -> None:
        """They will not be reloaded."""
        for held in inputs:
            table = _table_of(held.key)
            self._update(table, _this(table, pipeline, held.key), held_by=None)

    def undo_replay(self, load: LoadId) -> None:
        """As if it had never been: its records are open as they were before."""
        for table in (tables.replays, tables.errors):
            self._delete(table, of_load(table, load))

    def restore(self, load: LoadId, records: PipelineRecords) -> None:
        """In place of what the ledger has from before this load."""
        by_table: dict[Table, Sequence[Any]] = {
            tables.loads: records.loads,
            tables.deliveries: records.deliveries,
            tables.errors: records.errors,
            tables.replays: records.replays,
            tables.rulings: records.rulings,
            tables.requests: records.receipts,
        }
        for table, rows in by_table.items():
            if rows:
                self._delete(table, table.c.pipeline == load.pipeline, table.c.load < load.number)
                self._insert(table, rows, pipeline=load.pipeline)


def _table_of(key: InputKey) -> Table:
    return tables.loads if key.path is None else tables.deliveries


def _this(table: Table, pipeline: str, key: InputKey) -> ColumnElement[bool]:
    of_its_load = of_load(table, LoadId(pipeline, key.load))
    return of_its_load if key.path is None else of_its_load & (table.c.path == key.path)
