"""From a load's records for an entity or relation to one whole row for each key."""

from collections.abc import Callable, Collection, Mapping

from flow_defs.records.dtypes import stored_type
from flow_defs.records.hidden_columns import ABSENT, DERIVED, ITEM, LINE, SPLIT, TIME, TOMBSTONE
from flow_defs.spec.runtime import ERRORS_COLUMN
from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.storage.sql import quote, quoted
from flow_defs.targets.change import Match
from flow_defs.writes.table_write import TableWrite

_PLACE = f"{SPLIT}, {LINE}, {DERIVED}, {ITEM}"
# A record's place among those with its key, from 1.
RANK = "__rank"
# True for a stored row of a file that this load takes the place of.
OUTDATED = "__outdated"


class KeyResolver:
    """In its queries, `r` is a record and `s` the stored row with its key."""

    def __init__(
        self,
        write: TableWrite,
        replaced: Match | None,
        *,
        merges: bool,
        check_keys: Callable[[str, str], None] | None = None,
    ) -> None:
        """`replaced` matches the stored rows of files that this load takes the place of.

        With `merges`, a column that a record has no value for keeps the stored one. `check_keys` may refuse the
        load; it gets the records with their RANK, and the stored rows of their keys with OUTDATED.
        """
        self._write = write
        self._sql = write.sql
        self._replaced = replaced
        self._merges = merges
        self._check_keys = check_keys
        self._key = quoted(write.target.key)
        self._values = [name for name in write.columns if name not in write.target.key]

    def resolve(self) -> None:
        write, sql = self._write, self._sql
        rows = write.incoming = write.rows
        records, deleted_keys = sql.count(rows) if rows else 0, None
        if rows and records:
            has_repeats = sql.count(f"(SELECT DISTINCT {self._key} FROM {rows})") < records
            rows = self._ranked(rows) if has_repeats else sql.view(f"SELECT *, 1 AS {RANK} FROM {rows}")
            if has_repeats:
                write.conflicting_splits = self._find_conflicts(rows)
            if TOMBSTONE in sql.types(f"FROM {rows}"):
                rows, deleted_keys = self._after_tombstones(rows)
            write.rows = self._whole_rows(rows, has_repeats, deleted_keys)
        else:
            write.rows = None
        written, updated = write.count_rows(), write.counts["updated"]
        superseded = records - write.counts["tombstones"] - written
        write.counts.update(written=written, inserted=written - updated, superseded=superseded)
        write.replaces_keys = updated > 0
        if deleted_keys:
            self._delete(Match(write.target.key, deleted_keys))
        if self._replaced:
            self._delete(self._replaced)

    def _after_tombstones(self, rows: str) -> tuple[str, str]:
        """The records that come after their key's last tombstone, and the keys that have one."""
        sql = self._sql
        self._write.counts["tombstones"] = sql.count(f"{rows} WHERE {TOMBSTONE}")
        keys = sql.table(f"SELECT {self._key}, max({RANK}) AS __died FROM {rows} WHERE {TOMBSTONE} GROUP BY ALL")
        later = f"SELECT r.* FROM {rows} r LEFT JOIN {keys} USING ({self._key}) WHERE {RANK} > coalesce(__died, 0)"
        return sql.view(later), keys

    def _whole_rows(self, rows: str, has_repeats: bool, deleted_keys: str | None) -> str:
        write, sql, order_by = self._write, self._sql, self._write.target.order_by
        present = sql.types(f"FROM {rows}")
        silent = self._silences(present)
        stored = self._stored(rows, [name for name in self._values if name in silent or name == order_by], deleted_keys)
        if self._check_keys:
            self._check_keys(rows, stored)
        if order_by and order_by not in write.target.key:
            rows = self._not_older_than_stored(rows, stored, order_by, present, silent)
        if has_repeats:
            rows = self._winners(rows, present, silent)
        write.counts["updated"] = (
            sql.count(f"{rows} SEMI JOIN {stored} USING ({self._key})") if sql.exists(stored) else 0
        )
        columns = [quoted(write.target.key, "r"), *(self._value(name, present, silent) for name in self._values)]
        source = f"{rows} r LEFT JOIN {stored} s USING ({self._key})" if silent else f"{rows} r"
        return sql.view(f"SELECT {', '.join(columns)} FROM {source}")

    def _silences(self, present: Collection[str]) -> dict[str, str]:
        """For each column that a record may say nothing of, the SQL test of whether it does not."""
        missing = {name: "true" for name in self._values if name not in present}
        if not self._merges:
            return missing
        marked = [name for name in self._values if ABSENT + name in present]
        silent = {name: f"coalesce(r.{quote(ABSENT + name)}, false)" for name in marked} | missing
        if ERRORS_COLUMN in missing:
            # A valid record that speaks of every column leaves no earlier fault standing.
            tests = (test for name, test in silent.items() if name not in ADDED_COLUMNS)
            silent[ERRORS_COLUMN] = " OR ".join(tests) or "false"
        return silent

    def _value(self, name: str, present: Collection[str], silent: Mapping[str, str]) -> str:
        """The record's value, or the stored one where it is silent."""
        column = quote(name)
        if name not in silent:
            return f"r.{column}"
        own = f"r.{column}" if name in present else "NULL"
        column_type = stored_type(self._write.columns[name])
        return f"CASE WHEN {silent[name]} THEN s.{column} ELSE {own} END::{column_type} AS {column}"

    def _not_older_than_stored(
        self, rows: str, stored: str, order_by: str, present: Collection[str], silent: Mapping[str, str]
    ) -> str:
        age = f"r.{quote(order_by)}" if order_by in present else "NULL"
        if order_by in silent:
            # A record that says nothing of its age is taken to be as new as the stored one.
            age = f"CASE WHEN {silent[order_by]} THEN s.__age ELSE {age} END"
        joined = f"{rows} r LEFT JOIN {stored} s USING ({self._key})"
        return self._sql.view(f"SELECT r.*, {age} AS __age FROM {joined} WHERE s.__age IS NULL OR {age} >= s.__age")

    def _stored(self, rows: str, columns: list[str], deleted_keys: str | None) -> str:
        """The stored rows with these keys. A tombstone takes away their values, and a replaced file their age."""
        write, order_by = self._write, self._write.target.order_by
        matched = write.stored(Match(write.target.key, rows))
        is_deleted = Match(write.target.key, deleted_keys).found("s") if deleted_keys else "false"
        outdated = self._replaced.found("s") if self._replaced else "false"
        values = [f"CASE WHEN NOT {is_deleted} THEN s.{quote(name)} END AS {quote(name)}" for name in columns]
        age = f"CASE WHEN NOT ({is_deleted} OR {outdated}) THEN s.{quote(order_by)} END" if order_by else "NULL"
        selected = ", ".join([self._key, *values, f"{age} AS __age", f"{outdated} AS {OUTDATED}"])
        return self._sql.table(f"SELECT {selected} FROM {matched} s")

    def _ranked(self, rows: str) -> str:
        order = _PLACE
        if TIME in self._sql.types(f"FROM {rows}"):
            # Within a partition the offset decides; between partitions, the time of each one's last word on the key.
            last_word = f"arg_max({TIME}, {LINE}) OVER (PARTITION BY {self._key}, {SPLIT})"
            rows, order = f"(SELECT *, {last_word} AS __last_word FROM {rows})", f"__last_word NULLS FIRST, {_PLACE}"
        return self._sql.table(
            f"SELECT *, row_number() OVER (PARTITION BY {self._key} ORDER BY {order}) AS {RANK} FROM {rows}"
        )

    def _winners(self, rows: str, present: dict[str, str], silent: dict[str, str]) -> str:
        """The winner for each key. What it is silent on comes from the records that it beat, as if loaded in turn."""
        aged = "__age" in self._sql.types(f"FROM {rows}")
        window = f"PARTITION BY {self._key} ORDER BY {'__age DESC NULLS LAST, ' * aged}{RANK} DESC"
        sometimes_silent = [name for name in silent if name in present]
        if not sometimes_silent:
            return self._sql.table(f"FROM {rows} QUALIFY row_number() OVER ({window}) = 1")
        values = [
            f"arg_min_null({quote(name)}, __place) FILTER (WHERE NOT {silent.get(name, 'false')}) AS {quote(name)}"
            for name in self._values
            if name in present
        ]
        values += [f"bool_and({silent[name]}) AS {quote(ABSENT + name)}" for name in sometimes_silent]
        placed = f"(SELECT *, row_number() OVER ({window}) AS __place FROM {rows}) r"
        return self._sql.table(f"SELECT {self._key}, {', '.join(values)} FROM {placed} GROUP BY {self._key}")

    def _find_conflicts(self, rows: str) -> list[int]:
        present = self._sql.types(f"FROM {rows}")
        compared = quoted(
            [*self._write.target.key, *(c for c in self._values if c in present and c not in ADDED_COLUMNS)]
        )
        distinct = f"SELECT DISTINCT {SPLIT}, {compared} FROM {rows}"
        query = (
            f"SELECT DISTINCT {SPLIT} FROM ({distinct}) GROUP BY {SPLIT}, {self._key} HAVING count(*) > 1 ORDER BY 1"
        )
        return [split for (split,) in self._sql.rows(query)]

    def _delete(self, match: Match) -> None:
        """Stored rows that a tombstone or a replaced file takes away, and that this load does not bring back."""
        write, sql = self._write, self._sql
        if write.wipe:
            return
        keys = sql.table(f"SELECT {self._key} FROM {write.remaining(match)}")
        if count := sql.count(keys):
            write.deletes.append(Match(write.target.key, keys))
            write.counts["deleted"] += count


def removed_keys(write: TableWrite) -> str | None:
    """The keys that the change takes out of the table."""
    key, sql = quoted(write.target.key), write.sql
    if write.wipe:
        stored = write.stored_keys()
        return sql.table(f"{stored} EXCEPT SELECT {key} FROM {write.rows}" if write.rows else stored)
    deleted = [f"SELECT {key} FROM {match.relation}" for match in write.deletes if match.columns == write.target.key]
    return sql.table(" UNION ".join(deleted)) if deleted else None
