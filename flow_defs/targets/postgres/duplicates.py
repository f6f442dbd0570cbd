"""Finds the rows of a load that a UNIQUE constraint or index would refuse."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from flow_defs.records.hidden_columns import TOMBSTONE
from flow_defs.storage.sql import quote
from flow_defs.targets.postgres.binding import BoundTable
from flow_defs.targets.postgres.candidates import IS_STORED
from flow_defs.targets.postgres.entry import UniqueIndex
from flow_defs.targets.postgres.session import Session
from flow_defs.targets.screen import NUMBER

# In place of the NUMBER of the row that frees a value, if none does.
_NEVER = 0


class DuplicateSearch:
    """A stored row keeps its value. Among new ones, the first gets it."""

    def __init__(self, session: Session, bound: BoundTable, last_rows: str, stays: str) -> None:
        """`last_rows` has each key's last candidate. `stays` tests whether the load leaves the stored row `t` there."""
        self._session = session
        self._bound = bound
        self._last_rows = last_rows
        self._stays = stays
        self._indexes = [index for index in bound.other_unique_indexes if not self._is_numbered(index)]

    def find(self) -> dict[int, UniqueIndex]:
        """By their NUMBER. There may be more once these are gone."""
        if taken := self._taken_in_the_table():
            return taken
        for index in self._indexes:
            if repeated := self._session.rows(self._repeated_in_the_load(index)):
                return {number: index for (number,) in repeated}
        return {}

    def _is_numbered(self, index: UniqueIndex) -> bool:
        """Whether a sequence keeps it unique, as it does a serial primary key."""
        bound = self._bound
        return any(name and name not in bound.types and bound.column(name).counts_up for name in index.columns)

    def _taken_in_the_table(self) -> dict[int, UniqueIndex]:
        waits_for: dict[int, set[int]] = defaultdict(set)
        blamed: dict[int, UniqueIndex] = {}
        for index in self._indexes:
            for number, freeing in self._session.rows(self._clashes(index)):
                # A deferrable constraint is checked after the whole statement, so it lets rows swap their values.
                if freeing == _NEVER or not index.is_deferrable:
                    waits_for[number].add(freeing)
                if freeing == _NEVER or number not in blamed:
                    blamed[number] = index
        return {number: blamed[number] for number in _waiting_for_ever(waits_for)}

    def _clashes(self, index: UniqueIndex) -> str:
        """A query for each row that wants the value of another, stored row; with the row that frees that value."""
        bound, new = self._bound, self._new_entries(index)
        stored = self._entries(index, bound.table, list(map(quote, bound.key)), self._stays)
        clashes = f"{new} r JOIN {stored} s ON {_has_same_entry(index, 's', 'r')}"
        if not bound.key:
            return f"SELECT r.{NUMBER}, {_NEVER} FROM {clashes}"
        return f"""SELECT r.{NUMBER}, coalesce(CASE WHEN keeping.{NUMBER} IS NULL THEN holder.{NUMBER} END, {_NEVER})
            FROM {clashes}
            LEFT JOIN {self._last_rows} holder ON {bound.is_same(bound.key, "s", "holder")}
            LEFT JOIN {new} keeping ON keeping.{NUMBER} = holder.{NUMBER} AND {_has_same_entry(index, "s", "keeping")}
            WHERE ({bound.is_same(bound.key, "s", "r")}) IS NOT TRUE"""

    def _repeated_in_the_load(self, index: UniqueIndex) -> str:
        values = ", ".join(_entry_columns(index))
        entries = self._new_entries(index)
        repeated = f"SELECT {values} FROM {entries} e GROUP BY {values} HAVING count(*) > 1"
        turn = f"row_number() OVER (PARTITION BY {values} ORDER BY {NUMBER})"
        turns = f"SELECT {NUMBER}, {turn} AS __turn FROM {entries} e JOIN ({repeated}) g USING ({values})"
        return f"SELECT {NUMBER} FROM ({turns}) turns WHERE __turn > 1"

    def _new_entries(self, index: UniqueIndex) -> str:
        more = [NUMBER, IS_STORED, *map(quote, self._bound.key)]
        return self._entries(index, self._last_rows, more, f"NOT {TOMBSTONE}")

    def _entries(self, index: UniqueIndex, rows: str, more: Sequence[str], condition: str) -> str:
        """What the index has, or would have, for these rows."""
        values, tests = [], [condition, index.predicate or "true"]
        for alias, expression, name in zip(_entry_columns(index), index.expressions, index.columns, strict=True):
            value = self._bound.column(name).of("t") if name else expression
            if index.has_equal_nulls:
                values.append(f"ARRAY[{value}] AS {alias}")
            else:
                values.append(f"{value} AS {alias}")
                tests.append(f"({value}) IS NOT NULL")
        return f"(SELECT {', '.join([*values, *more])} FROM {rows} t WHERE ({') AND ('.join(tests)}))"


def _entry_columns(index: UniqueIndex) -> list[str]:
    return [f"__{place}" for place in range(len(index.expressions))]


def _has_same_entry(index: UniqueIndex, one: str, other: str) -> str:
    return " AND ".join(f"{one}.{column} = {other}.{column}" for column in _entry_columns(index))


def _waiting_for_ever(waits_for: Mapping[int, set[int]]) -> list[int]:
    """The rows that wait, perhaps through others, for a value that stays or for each other."""
    remaining = {number: set(others) for number, others in waits_for.items()}
    waiters = defaultdict(list)
    for number, others in waits_for.items():
        for other in others:
            waiters[other].append(number)
    written = [number for number in waiters if number != _NEVER and number not in waits_for]
    while written:
        freeing = written.pop()
        for number in waiters[freeing]:
            remaining[number].remove(freeing)
            if not remaining[number]:
                written.append(number)
    return [number for number, others in remaining.items() if others]
