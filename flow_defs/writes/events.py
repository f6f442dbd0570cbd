"""Events: what a load, or the write log, says of the keys of an entity or relation.

A row is what its key's events give in their order (timeline.py). In DuckDB, every relation of events has the
target's columns and those named here.
"""

from collections.abc import Collection, Iterable, Mapping

from flow_defs.records.dtypes import stored_type
from flow_defs.records.hidden_columns import (
    ABSENT,
    DELIVERY,
    DERIVED,
    EFFECTIVE,
    EVENT_DIGEST,
    ITEM,
    LINE,
    PARENT_AGE,
    POSITION,
    SPLIT,
    TIME,
    TOMBSTONE,
)
from flow_defs.spec.runtime import ERRORS_COLUMN
from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.storage.sql import Sql, literal, quote, quoted, subquery
from flow_defs.transaction.write_log import HAS_VALUES

KIND = "__kind"
# The kinds, as SQL. A record sets some columns, or deletes its key.
PUT, DELETE = "'put'", "'delete'"
# A delivery or a record is the whole truth for a scope: this has no key, only the scope's values.
TRUTH = "'truth'"
# That whole truth lacks the key, which is then deleted if it is in the scope. Or it has it in a rejected record.
LACK, HOLD = "'lack'", "'hold'"
# What was logged for the key before, up to this position, no longer counts.
ERASE = "'erase'"

# The columns that a put has values for, each between two separators. A truth that has them lists only what changed.
PASSED = "__passed"
# Of a truth or a lack: the scope's columns, written in the same way.
SCOPE = "__scope"
# Its EFFECTIVE is at least that of the events before it.
INHERITS = "__inherits"
# So is its PARENT_AGE.
INHERITS_AGE = "__inherits_age"
# It comes with an overwrite of a target that has `order_by`. The values that its key had before no longer compete.
FORGETS_AGES = "__forgets_ages"
# Of a put by `dependents: clear`: the reference that it sets to null, as text. It counts only if the row has that.
CLEARED = "__cleared"
# Of the log entry that it first came in.
SEQUENCE = "__sequence"
ORIGIN = "__origin"
# This load's own; what a logged truth implies; from the log; a row that is older than the log.
NEW, IMPLIED, LOGGED, BASE = "'new'", "'implied'", "'logged'", "'base'"
# A logged event that this load takes back.
IS_RETRACTED = "__is_retracted"
# Of a key whose logged put is restated: whether it now holds from another time.
IS_MOVED = "__is_moved"

LOGGED_TYPES = {
    **dict.fromkeys((KIND, PASSED, SCOPE, DELIVERY, POSITION, PARENT_AGE, CLEARED), "VARCHAR"),
    **dict.fromkeys((TIME, LINE, DERIVED, ITEM, SEQUENCE), "BIGINT"),
    EFFECTIVE: stored_type("timestamp"),
    **dict.fromkeys((INHERITS, INHERITS_AGE, FORGETS_AGES), "BOOLEAN"),
    EVENT_DIGEST: "UUID",
}
_TYPES = LOGGED_TYPES | {ORIGIN: "VARCHAR", SPLIT: "INT", IS_RETRACTED: "BOOLEAN", HAS_VALUES: "BOOLEAN"}
SEPARATOR = "\x1f"
# The columns that tell where an event stands among the truths.
MOMENT = (EFFECTIVE, PARENT_AGE, DELIVERY, TIME, POSITION, LINE, DERIVED, ITEM)


def listed(columns: Iterable[str]) -> str:
    """A value of PASSED or SCOPE, as SQL."""
    return literal(SEPARATOR + "".join(name + SEPARATOR for name in columns))


def columns_in(text: str) -> tuple[str, ...]:
    return tuple(filter(None, text.split(SEPARATOR)))


def passes(column: str, table: str = "") -> str:
    return f"coalesce(contains({table}{PASSED}, {listed([column])}), false)"


def sort_key(values: Iterable[str]) -> str:
    """One value that sorts like these together, with nulls first."""
    return "create_sort_key(" + ", ".join(f"{value}, 'ASC NULLS FIRST'" for value in values) + ")"


def moment(alias: str) -> str:
    """Where an event stands among the truths."""
    return sort_key(f"{alias}.{name}" for name in MOMENT)


def belongs(event: str, truth: str) -> str:
    """Whether an event came with that delivery, or that record. `truth` may also be one of its lacks."""
    same_record = " AND ".join(f"{event}.{name} = {truth}.{name}" for name in (POSITION, LINE, DERIVED, SEQUENCE))
    return f"{event}.{DELIVERY} = {truth}.{DELIVERY} AND ({truth}.{LINE} < 0 OR ({same_record}))"


class Events:
    """Makes relations of events for one target."""

    def __init__(
        self,
        sql: Sql,
        columns: Mapping[str, str],
        key: tuple[str, ...],
        order_by: tuple[str, ...],
        has_log_positions: bool = False,
    ) -> None:
        self.sql = sql
        self.has_log_positions = has_log_positions
        self.columns = columns
        self.key = key
        self.values = [name for name in columns if name not in key]
        self.order_by = tuple(name for name in order_by if name not in key)
        self._types = {name: stored_type(kind) for name, kind in columns.items()} | _TYPES

    def shaped(self, source: str, values: Mapping[str, str] | None = None) -> str:
        """A view of events from a relation or subquery, with these values. What neither has is null."""
        given = {name: quote(name) for name in self.sql.types(f"FROM {source}")} | dict(values or {})
        columns = (f"({given.get(name, 'NULL')})::{kind} AS {quote(name)}" for name, kind in self._types.items())
        return subquery(f"SELECT {', '.join(columns)} FROM {source}")

    def union(self, *relations: str | None) -> str:
        parts = [f"FROM {relation}" for relation in relations if relation]
        nulls = (f"NULL::{kind} AS {quote(name)}" for name, kind in self._types.items())
        return subquery(" UNION ALL ".join(parts) or f"SELECT {', '.join(nulls)} LIMIT 0")

    def of_keys(self, relation: str, keys: str) -> str:
        return subquery(f"FROM {relation} SEMI JOIN {keys} USING ({quoted(self.key)})")

    def without_keys(self, relation: str, keys: str) -> str:
        return subquery(f"FROM {relation} ANTI JOIN {keys} USING ({quoted(self.key)})")

    def keys_of(self, *relations: str | None) -> str:
        """A table."""
        key = quoted(self.key)
        parts = [f"SELECT {key} FROM {relation}" for relation in relations if relation]
        return self.sql.table(
            f"SELECT DISTINCT {key} FROM ({' UNION ALL '.join(parts or [f'SELECT {key} FROM {self.union()}'])})"
        )

    def other_keys(self, keys: str | None, left_out: str) -> str | None:
        """A table, or None if none are left."""
        return keys and self.sql.if_any(self.sql.table(f"FROM {self.without_keys(keys, left_out)}"))

    def age(self, alias: str = "") -> str:
        return sort_key(quoted([name], alias) for name in self.order_by)

    @property
    def has_age(self) -> str:
        """An SQL test that a row has a value to order it by."""
        return " OR ".join(f"{quote(name)} IS NOT NULL" for name in self.order_by) or "false"

    def silences(self, present: Collection[str], *, merges: bool) -> dict[str, str]:
        """For each column that a staged row may say nothing of, the SQL test of whether it does not."""
        missing = {name: "true" for name in self.values if name not in present}
        if not merges:
            return {}
        marked = [name for name in self.values if ABSENT + name in present]
        silent = {name: f"coalesce({quote(ABSENT + name)}, false)" for name in marked} | missing
        if ERRORS_COLUMN in missing:
            # A valid record that speaks of every column leaves no earlier fault standing.
            tests = (test for name, test in silent.items() if name not in ADDED_COLUMNS)
            silent[ERRORS_COLUMN] = " OR ".join(tests) or "false"
        return silent

    def passed(self, silent: Mapping[str, str]) -> str:
        """PASSED for a staged row."""
        if not silent:
            return listed(self.values)
        parts = (
            f"CASE WHEN {silent[name]} THEN '' ELSE {literal(name + SEPARATOR)} END"
            if name in silent
            else literal(name + SEPARATOR)
            for name in self.values
        )
        return f"concat({literal(SEPARATOR)}, {', '.join(parts)})"

    def of_rows(self, rows: str, silent: Mapping[str, str], sequence: int) -> str:
        """From staged rows that have their positions."""
        present = self.sql.types(f"FROM {rows}")
        values = {KIND: PUT, PASSED: self.passed(silent), ORIGIN: NEW, SEQUENCE: str(sequence), HAS_VALUES: "true"}
        if TOMBSTONE in present:
            # A delete without an age is as new as the row that it deletes.
            values[KIND] = f"CASE WHEN {TOMBSTONE} THEN {DELETE} ELSE {PUT} END"
            of_delete = f"CASE WHEN {self.has_age} THEN {listed(self.order_by)} END"
            values[PASSED] = f"CASE WHEN {TOMBSTONE} THEN {of_delete} ELSE {values[PASSED]} END"
        if ABSENT + EFFECTIVE in present:
            values[INHERITS] = quote(ABSENT + EFFECTIVE)
        if TIME in present:
            # Within a partition the offset decides; between partitions, the time of each one's last word on the key.
            values[TIME] = f"arg_max({TIME}, {LINE}) OVER (PARTITION BY {quoted(self.key)}, {SPLIT})"
        return self.shaped(rows, values | parent_age(present))

    def of_stored(self, rows: str, more: Mapping[str, str] | None = None) -> str:
        """From whole rows, as events before all others."""
        values = {
            KIND: PUT,
            PASSED: listed(self.values),
            ORIGIN: BASE,
            DELIVERY: "''",
            POSITION: "''",
            HAS_VALUES: "true",
        }
        return self.shaped(rows, values | dict(more or {}))


def parent_age(present: Collection[str]) -> dict[str, str]:
    """PARENT_AGE from the numbered columns of staged rows, if they have any. A log position is one already."""
    ages = sorted(name for name in present if name.startswith(PARENT_AGE) and name != PARENT_AGE)
    if not ages:
        return {}
    has_none = quote(ABSENT + PARENT_AGE) if ABSENT + PARENT_AGE in present else "false"
    return {PARENT_AGE: f"CASE WHEN {has_none} IS NOT true THEN {as_parent_age(ages)} END", INHERITS_AGE: has_none}


def as_parent_age(columns: Iterable[str]) -> str:
    return f"hex({sort_key(map(quote, columns))})"
