"""A target's write log: what each load wrote where, so that late input can take its place. It lies beside the tables.

The ledger has one LogEntry for each load until upkeep merges them, and the metadata store their files.
"""

import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from posixpath import dirname
from typing import Self

import polars as pl

from flow_defs.ledger.records import LoadId, WriteLogRecord
from flow_defs.ledger.updates import AddLogEntry
from flow_defs.problems import FlowError
from flow_defs.records.split import arrival_position
from flow_defs.records.stored import Stored
from flow_defs.services import Services
from flow_defs.storage.sql import Sql, subquery
from flow_defs.transaction.journal import open_decision

# The sequence and the pipeline of the entry that a row came in, and whether that has values.
ENTRY, PIPELINE, HAS_VALUES = "__entry", "__pipeline", "__has_values"
MERGED_ENTRY, MERGED_LOAD = "__merged_entry", "__merged_load"
_FEW_FILES = 10


class LogEntry(Stored):
    # Of the load that made it. `sequence` orders the entries of all pipelines; it is 0 in those of 0.1.0.
    pipeline: str = ""
    load: int = 0
    sequence: int = 0
    # The file of its events (writes/events.py), or of the partitions that it overwrote; and their key or columns.
    blob: str | None = None
    columns: tuple[str, ...] = ()
    # The greatest position, `effective` (in microseconds) and parent's age in that file; and all positions, if few.
    last_position: str = ""
    last_effective: int | None = None
    last_parent_age: str | None = None
    positions: list[str] | None = None
    # Whether its events have their rows' values, and whether some are deletes, scopes, or silent on a column.
    has_values: bool = False
    has_deletes: bool = False
    has_scopes: bool = False
    has_gaps: bool = False
    # Whether it has an overwrite, after which no earlier `order_by` value competes.
    forgets_ages: bool = False
    # The table's rows as they were when the log began to keep values.
    baseline: str | None = None
    # Of a dataset: the deliveries that overwrote it; its rows; and for its readers their digests, with positions.
    wiped_by: list[str] = []
    rows: str | None = None
    row_positions: str | None = None
    # Of a dataset: the digests of the change events that it took. `last_parent_age` is their greatest log position.
    changes: str | None = None
    # What this pipeline wrote before at these positions no longer counts; or, with `starts_afresh`, no earlier entry.
    retracts: list[str] = []
    starts_afresh: bool = False
    # It met events that come after its own.
    is_late: bool = False
    # It is only of use while error records are open, so upkeep may drop it.
    is_temporary: bool = False
    # Of a history: a digest of what it was made from.
    made_from: str | None = None
    # The rows in its files, all told.
    size: int = 0
    # Of one that upkeep has merged from several: their number, the sum of their sequences, and the ranges of their
    # loads that the table has lost since. Each row in its files has MERGED_ENTRY and MERGED_LOAD.
    merged: int = 0
    merged_sequences: int = 0
    lost_loads: list[tuple[int, int]] = []
    # Only from 0.1.0: the load replaced the whole table, in its own name or in that of another load.
    wiped: bool = False
    stands_for: int | None = None

    @property
    def files(self) -> list[str]:
        return list(filter(None, (self.blob, self.baseline, self.rows, self.row_positions, self.changes)))

    @property
    def wipes(self) -> list[str]:
        return [arrival_position(self.stands_for or self.load)] if self.wiped else self.wiped_by


class WriteLog:
    def __init__(self, services: Services, target: str, entries: Iterable[LogEntry]) -> None:
        self.services = services
        self.target = target
        self.all_entries = sorted(entries, key=lambda entry: (entry.sequence, entry.load))
        starts = [index for index, entry in enumerate(self.all_entries) if entry.starts_afresh]
        # Oldest first.
        self.entries = self.all_entries[max(starts, default=0) :]

    @classmethod
    def of(cls, services: Services, target: str) -> Self:
        """It may lack what came before the table was last emptied."""
        return cls(services, target, map(entry_of, services.ledger.write_log.in_use(target)))

    @classmethod
    def with_open_loads(cls, services: Services, target: str) -> Self:
        """For a reader without the target's lock: the table may have a load that the ledger is yet to hear of."""
        entries = {}
        for load in services.ledger.loads.all_open():
            decision = open_decision(services.ledger, load.id)
            for update in decision.updates if decision else ():
                if isinstance(update, AddLogEntry) and update.target == target:
                    entries[load.pipeline, load.load] = _parsed(update.entry, load.pipeline, load.load)
        entries |= {(entry.pipeline, entry.load): entry for entry in cls.of(services, target).all_entries}
        return cls(services, target, entries.values())

    def and_then(self, entry: LogEntry) -> "WriteLog":
        return WriteLog(self.services, self.target, [*self.all_entries, entry])

    @property
    def last_sequence(self) -> int:
        return self.all_entries[-1].sequence if self.all_entries else 0

    def next_sequence(self) -> int:
        """From the clock, so that none is given twice after a recovery has dropped some."""
        return max(self.last_sequence + 1, time.time_ns() // 1_000_000)

    @cached_property
    def retractions(self) -> dict[tuple[str, str], int]:
        """For each pipeline and position that was retracted, the sequence below which it no longer counts."""
        return {(entry.pipeline, position): entry.sequence for entry in self.entries for position in entry.retracts}

    def is_void(self, entry: LogEntry) -> bool:
        if not entry.positions:
            return False
        return all(self.retractions.get((entry.pipeline, position), 0) > entry.sequence for position in entry.positions)

    @cached_property
    def live_entries(self) -> list[LogEntry]:
        return [entry for entry in self.entries if not self.is_void(entry)]

    def present(self, entries: Sequence[LogEntry]) -> list[LogEntry]:
        """Without the temporary entries whose files are gone, which a rebuilt ledger lists again."""
        store, paths = self.services.metadata_store, {path for entry in entries for path in entry.files}
        if len(paths) <= _FEW_FILES:
            stored = set(filter(store.entry, paths))
        else:
            stored = {found.path for folder in set(map(dirname, paths)) for found in store.list(folder)}
        for entry in entries:
            if not entry.is_temporary and (missing := set(entry.files) - stored):
                raise FlowError(
                    f"The write log of {self.target} lacks {self.services.metadata_store.locate(min(missing))}, so "
                    "late records cannot be placed. Restore it from a backup, or drop the table and recover."
                )
        return [entry for entry in entries if stored.issuperset(entry.files)]

    def rows_in(self, sql: Sql, entries: Sequence[LogEntry], files: Sequence[str]) -> str:
        """A view of a file of each entry, with ENTRY, PIPELINE and HAS_VALUES."""
        about = pl.DataFrame(
            {
                ENTRY: [entry.sequence for entry in entries],
                PIPELINE: [entry.pipeline for entry in entries],
                HAS_VALUES: [entry.has_values for entry in entries],
            }
        )
        source = f"(SELECT *, file_index::INT AS __file FROM {sql.parquet(self.services.metadata_store, files)})"
        joined = f"{source} JOIN {sql.table('FROM ' + sql.register(about.with_row_index('__file')))} USING (__file)"
        if not any(entry.merged for entry in entries):
            return subquery(f"FROM {joined}")
        lost = (
            f"(__file = {index} AND {MERGED_LOAD} BETWEEN {first} AND {last})"
            for index, entry in enumerate(entries)
            for first, last in entry.lost_loads
        )
        own_entry = f"coalesce({MERGED_ENTRY}, {ENTRY}) AS {ENTRY}"
        return subquery(f"SELECT * REPLACE ({own_entry}) FROM {joined} WHERE NOT ({' OR '.join(lost) or 'false'})")


def reference_log(target: str, column: str) -> str:
    """The name that stands for a target's in the entries of writes/gone_references.py. No target can have it."""
    return f"{target}/{column}"


def file_prefix(load: LoadId) -> str:
    return f"{load.pipeline}/history/{load.number}-"


def entry_of(record: WriteLogRecord) -> LogEntry:
    entry = _parsed(record.entry, record.pipeline, record.load)
    entry.lost_loads = record.lost_loads or []
    return entry


def _parsed(text: str, pipeline: str, load: int) -> LogEntry:
    entry = LogEntry.model_validate_json(text)
    entry.pipeline, entry.load = pipeline, load
    if not entry.sequence:
        entry.last_position, entry.is_temporary = arrival_position(load + 1), True
        entry.has_scopes = entry.forgets_ages = entry.wiped
    return entry
