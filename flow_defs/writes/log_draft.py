"""One load's entry in a target's write log, while it is being worked out."""

from functools import cached_property
from typing import TYPE_CHECKING

from flow_defs.ledger.records import LoadId
from flow_defs.records.hidden_columns import (
    DELIVERY,
    DERIVED,
    EFFECTIVE,
    ITEM,
    LINE,
    LOG_POSITION,
    PARENT_AGE,
    POSITION,
    SPLIT,
)
from flow_defs.records.split import arrival_position
from flow_defs.spec.log_needs import can_be_late, has_ordered_readers, keeps_values
from flow_defs.spec.targets import SOURCE_FILE
from flow_defs.storage.blobs import write_query
from flow_defs.storage.sql import literal, quoted, same, subquery
from flow_defs.targets.change import surviving
from flow_defs.transaction.row_positions import DIGEST, declared_digest, row_position, with_logged_positions
from flow_defs.transaction.write_log import LogEntry, file_prefix
from flow_defs.writes.events import (
    CLEARED,
    DELETE,
    ERASE,
    FORGETS_AGES,
    HOLD,
    IMPLIED,
    INHERITS,
    IS_MOVED,
    KIND,
    LACK,
    LOGGED_TYPES,
    NEW,
    ORIGIN,
    PASSED,
    PUT,
    SCOPE,
    SEQUENCE,
    TRUTH,
    columns_in,
    listed,
    moment,
)
from flow_defs.writes.timeline import CHANGES

if TYPE_CHECKING:
    from flow_defs.writes.table_write import TableWrite

_MOST_POSITIONS_LISTED = 1000


class LogDraft:
    def __init__(self, write: "TableWrite") -> None:
        self._write = write
        self._sql = write.sql
        self._project = write.services.project
        self.sequence = write.log.next_sequence()
        self.retracts: list[str] = []
        # Of a keyed target: relations of events, and tables of the keys that they do not simply come last for.
        self._events: list[str] = []
        self._truths: str | None = None
        self.unsettled: list[str] = []
        self.keys_with_the_same_versions: str | None = None
        # A table of the logged rows that come back into a dataset.
        self.restored_rows: str | None = None
        # Of a dataset: see LogEntry. All but the first are queries.
        self.wiped_by: list[str] = []
        self.partitions: str | None = None
        self.rows: str | None = None
        self.changes: str | None = None

    @cached_property
    def keeps_values(self) -> bool:
        write = self._write
        has_source_file = SOURCE_FILE in write.columns
        return bool(write.target.key) and keeps_values(self._project, write.name, has_source_file=has_source_file)

    @property
    def had_values(self) -> bool:
        """Whether the log has had the values of every load since its baseline."""
        entries = self._write.log.entries
        return bool(entries) and entries[-1].has_values

    def note_events(self, new: str, truths: str | None) -> None:
        """Those that the log gets as they are."""
        self._truths = truths and self._write.events.shaped(truths)
        self._events += filter(None, [new, self._truths])

    def note_restated(self, puts: str, keys: str) -> None:
        """See steady_keys.py. Where they hold from the same time as before, no version changes."""
        self._events.append(puts)
        self.unsettled.append(subquery(f"FROM {keys} WHERE {IS_MOVED}"))
        self.keys_with_the_same_versions = subquery(f"FROM {keys} WHERE NOT {IS_MOVED}")

    def note_played(self, played: str, new: str) -> None:
        """After `note_events`. `played` has the puts, deletes and lacks; `new` is for these keys' other events."""
        events, sql = self._write.events, self._sql
        others = sql.table(f"FROM {new} WHERE {KIND} IN ({HOLD}, {ERASE})")
        is_stated = f"{ORIGIN} = {NEW} AND {KIND} <> {LACK}"
        own = f"FROM {played} WHERE {is_stated} OR ({ORIGIN} IN ({NEW}, {IMPLIED}) AND ({CHANGES} OR {FORGETS_AGES}))"
        if self._truths:
            # A snapshot implies a put that changes nothing, unless it has more to say of that key.
            counted = f"SELECT *, count(*) OVER (PARTITION BY {quoted(events.key)}, {DELIVERY}) AS __said FROM ({own})"
            lists = f"SELECT {DELIVERY} FROM {self._truths} GROUP BY 1 HAVING count(DISTINCT {PASSED}) = 1"
            is_implied = (
                f"{KIND} = {PUT} AND NOT {CHANGES} AND __said = 1 AND {DELIVERY} IN ({lists}) "
                f"AND EXISTS (FROM {self._truths} t WHERE {same([DELIVERY, PASSED], 't', 'e')}) "
                f"AND NOT EXISTS (FROM {others} o WHERE {same([*events.key, DELIVERY], 'o', 'e')})"
            )
            own = f"FROM ({counted}) e WHERE NOT ({is_implied})"
        self._events += [others, events.shaped(subquery(own))]

    def with_causes(self, removed_keys: str) -> str:
        """A table of these keys with the EFFECTIVE and SPLIT of the load's event that deletes each.

        Where there is none, as in a table that is emptied first, they have the load's last time and no split.
        """
        key = quoted(self._write.target.key)
        own = subquery(f"FROM {self._write.events.union(*self._events)} WHERE {ORIGIN} = {NEW}")
        last = f"max({EFFECTIVE}) AS {EFFECTIVE}, arg_max({SPLIT}, {moment('e')}) AS {SPLIT}"
        deletes = f"SELECT {key}, {last} FROM {own} e WHERE {KIND} IN ({DELETE}, {LACK}) GROUP BY ALL"
        effective = f"coalesce({EFFECTIVE}, (SELECT max({EFFECTIVE}) FROM {own})) AS {EFFECTIVE}"
        return self._sql.table(
            f"SELECT {key}, {effective}, {SPLIT} FROM {removed_keys} LEFT JOIN ({deletes}) USING ({key})"
        )

    def note_cleared(self, keys: str, column: str | None, load: LoadId) -> None:
        """These rows let go of a removed entity at their EFFECTIVE: they lose its CLEARED value, or are deleted."""
        selection = self._write.selection
        # What a later run of a recovery brings back must come after it, as it did the first time.
        number = max(split.load for split in selection.splits) if selection.restores else load.number
        position = literal(arrival_position(number) + "~")
        values = {
            DELIVERY: position,
            POSITION: position,
            LINE: "0",
            DERIVED: "0",
            ITEM: "0",
            SEQUENCE: str(self.sequence),
        }
        values |= {KIND: PUT, PASSED: listed([column])} if column else {KIND: DELETE, CLEARED: "NULL"}
        self._events.append(self._write.events.shaped(keys, values | {INHERITS: "true"}))
        self.unsettled.append(keys)

    def save(self, load: LoadId, *, opens_errors: bool) -> LogEntry | None:
        """Writes its files. None if nothing will ever need it."""
        write = self._write
        entry = LogEntry(pipeline=load.pipeline, load=load.number, sequence=self.sequence, retracts=self.retracts)
        entry.starts_afresh, entry.is_late, entry.has_values = write.wipe, bool(self.unsettled), self.keeps_values

        def saved(query: str | None) -> str | None:
            if query is None:
                return None
            blob = write_query(self._sql, write.services.metadata_store, file_prefix(load), query)
            entry.size += blob.rows
            return blob.path

        if write.target.key:
            entry.is_temporary = not (self.keeps_values or can_be_late(self._project, write.name) or self._has_readers)
            errors = write.services.ledger.errors
            if entry.is_temporary and not (opens_errors or errors.any_committed(self._project.writers(write.name))):
                return entry if write.is_emptied else None
            entry.columns, entry.blob = write.target.key, saved(self._event_query())
            if self.keeps_values and not self.had_values and write.exists:
                entry.baseline = saved(f"FROM {write.stored(None)}")
        else:
            entry.columns, entry.blob = write.definition.partition_columns, saved(self.partitions)
            entry.wiped_by, entry.rows = self.wiped_by, saved(self.rows)
            entry.row_positions = saved(self._row_positions()) if self._has_readers else None
            if self.changes and self._sql.exists(subquery(self.changes)):
                entry.changes = saved(self.changes)
                entry.last_parent_age = self._sql.value(f"SELECT max({LOG_POSITION}) FROM ({self.changes})")
        if not (entry.files or entry.wiped_by or entry.retracts or entry.starts_afresh or entry.has_values):
            return None
        self._describe(entry)
        return entry

    @property
    def _has_readers(self) -> bool:
        return has_ordered_readers(self._project, self._write.name)

    def _row_positions(self) -> str | None:
        """Of a dataset's new rows, and of those that keep their place but get another digest by a cleared reference."""
        write, sql, placed = self._write, self._sql, []
        for rows in (write.rows, self.restored_rows):
            if rows and POSITION in sql.types(f"FROM {rows}"):
                placed.append(subquery(f"SELECT * REPLACE ({row_position()} AS {POSITION}) FROM {rows}"))
        if write.nulls:
            is_cleared = " OR ".join(match.found("s") for match in write.nulls)
            cleared = subquery(f"FROM {write.stored(None)} s WHERE {is_cleared}")
            if before := with_logged_positions(sql, write.log, cleared, 0, DIGEST):
                after = surviving(subquery(before), [*write.columns, POSITION], [], write.nulls)
                placed.append(subquery(f"FROM ({after}) WHERE {POSITION} IS NOT NULL"))
        selected = f"{declared_digest(write.target)} AS {DIGEST}, {POSITION}"
        return " UNION ALL ".join(f"SELECT {selected} FROM {rows}" for rows in placed) or None

    def _event_query(self) -> str | None:
        events = self._write.events
        if not self._events:
            return None
        scopes = self._sql.rows(f"SELECT DISTINCT {SCOPE} FROM {self._truths}") if self._truths else []
        kept = {*events.key, *events.order_by, *(name for (scope,) in scopes for name in columns_in(scope))}
        columns = [name for name in events.columns if self.keeps_values or name in kept]
        return f"SELECT {quoted([*columns, *LOGGED_TYPES])} FROM {events.union(*self._events)}"

    def _describe(self, entry: LogEntry) -> None:
        """Notes what spares later loads from opening its files."""
        write, sql = self._write, self._sql
        placed = [path for path in (entry.blob, entry.rows) if path]
        entry.last_position = max(entry.wiped_by, default="")
        if not placed:
            return
        rows = sql.parquet(write.services.metadata_store, placed)
        about = [f"max({POSITION})", f"min({POSITION})"]
        if write.target.key:
            about += [f"epoch_us(max({EFFECTIVE}))", f"max({PARENT_AGE})", f"list(DISTINCT {KIND})"]
            about.append(f"bool_or({KIND} = {PUT} AND {PASSED} <> {listed(write.events.values)})")
            about.append(f"count({FORGETS_AGES}) > 0")
        last, first, *of_events = sql.rows(f"SELECT {', '.join(about)} FROM {rows}")[0]
        entry.last_position = max(entry.last_position, last or "")
        if not of_events:
            return
        entry.last_effective, entry.last_parent_age, kinds, has_gaps, entry.forgets_ages = of_events
        kinds = set(map(literal, kinds or ()))
        entry.has_deletes, entry.has_scopes, entry.has_gaps = (
            bool(kinds & {DELETE, LACK}),
            TRUTH in kinds,
            bool(has_gaps),
        )
        if len(write.selection.splits) <= _MOST_POSITIONS_LISTED and not write.selection.positions:
            found = [(last,)] if first == last else sql.rows(f"SELECT DISTINCT {POSITION} FROM {rows}")
            entry.positions = sorted(position for (position,) in found if position) or None
