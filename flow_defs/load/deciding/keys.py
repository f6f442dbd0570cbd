"""From a load's records for an entity or relation to one whole row for each key."""

from collections.abc import Sequence

from flow_defs.load.deciding.draft import DataFailure, TableWrite
from flow_defs.problems import plural
from flow_defs.records.batch import LINE, SPLIT
from flow_defs.records.dtypes import stored_type
from flow_defs.records.rejects import ABSENT, DERIVED, ITEM, TIME, TOMBSTONE
from flow_defs.records.stored import Split
from flow_defs.spec.runtime import ERRORS_COLUMN
from flow_defs.spec.targets import ADDED_COLUMNS
from flow_defs.storage.sql import quote, quoted
from flow_defs.targets.change import Match

_PLACE = f"{SPLIT}, {LINE}, {DERIVED}, {ITEM}"
_RANK = "__rank"


class KeyedLoad:
    def __init__(self, write: TableWrite, mode: str, splits: Sequence[Split], replaced: Match | None) -> None:
        """`replaced` matches the stored rows of files that this load takes the place of."""
        self._write = write
        self._sql = write.sql
        self._mode = mode
        self._splits = splits
        self._replaced = replaced
        self._key = quoted(write.target.key)
        self._values = [name for name in write.columns if name not in write.target.key]
        # Splits with differing records for one key.
        self.conflicts: list[int] = []

    def resolve(self) -> None:
        write, sql = self._write, self._sql
        rows, dead = write.rows, None
        total = sql.count(rows) if rows else 0
        if rows and total:
            repeats = sql.count(f"(SELECT DISTINCT {self._key} FROM {rows})") < total
            rows = self._ranked(rows) if repeats else sql.view(f"SELECT *, 1 AS {_RANK} FROM {rows}")
            if repeats:
                self.conflicts = self._find_conflicts(rows)
            if TOMBSTONE in sql.types(f"FROM {rows}"):
                tombstones = sql.count(f"{rows} WHERE {TOMBSTONE}")
                write.counts["tombstones"], total = tombstones, total - tombstones
                dead = sql.table(
                    f"SELECT {self._key}, max({_RANK}) AS __died FROM {rows} WHERE {TOMBSTONE} GROUP BY ALL"
                )
                rows = sql.view(
                    f"SELECT r.* FROM {rows} r LEFT JOIN {dead} USING ({self._key}) WHERE {_RANK} > coalesce(__died, 0)"
                )
            write.rows = self._whole_rows(rows, repeats, dead)
        else:
            write.rows = None
        written = sql.count(write.rows) if write.rows else 0
        write.counts.update(written=written, inserted=written - write.counts["updated"], superseded=total - written)
        write.replaces_keys = write.counts["updated"] > 0
        self._delete([Match(write.target.key, dead)] if dead else [])

    def _whole_rows(self, rows: str, repeats: bool, dead: str | None) -> str:
        write, sql, order_by = self._write, self._sql, self._write.target.order_by
        present = sql.types(f"FROM {rows}")
        # For each column, whether the record says nothing of it.
        silent = {
            name: f"coalesce(r.{quote(ABSENT + name)}, false)" for name in self._values if ABSENT + name in present
        }
        silent |= {name: "true" for name in self._values if name not in present}
        if self._mode != "upsert":
            silent = {name: "true" for name in self._values if name not in present}
        elif ERRORS_COLUMN in silent and ERRORS_COLUMN not in present:
            # A sound record that speaks of every column leaves no earlier fault standing.
            silent[ERRORS_COLUMN] = (
                " OR ".join(test for name, test in silent.items() if name not in ADDED_COLUMNS) or "false"
            )
        stored = self._stored(rows, [name for name in self._values if name in silent or name == order_by], dead)
        if self._mode == "insert":
            self._refuse_taken_keys(rows, stored, repeats)
        joined = f"{rows} r LEFT JOIN {stored} s USING ({self._key})"
        if order_by and order_by not in write.target.key:
            own = f"r.{quote(order_by)}" if order_by in present else "NULL"
            # A record that says nothing of its age is taken to be as new as the stored one.
            age = f"CASE WHEN {silent[order_by]} THEN s.__age ELSE {own} END" if order_by in silent else own
            rows = sql.view(f"SELECT r.*, {age} AS __age FROM {joined} WHERE s.__age IS NULL OR {age} >= s.__age")
        if repeats:
            rows, silent = self._folded(rows, present, silent)
        values = [
            f"CASE WHEN {silent[name]} THEN s.{quote(name)} "
            f"ELSE {f'r.{quote(name)}' if name in present else 'NULL'} END"
            f"::{stored_type(write.columns[name])} AS {quote(name)}"
            if name in silent
            else f"r.{quote(name)}"
            for name in self._values
        ]
        write.counts["updated"] = (
            sql.count(f"{rows} SEMI JOIN {stored} USING ({self._key})") if sql.exists(stored) else 0
        )
        source = f"{rows} r LEFT JOIN {stored} s USING ({self._key})" if silent else f"{rows} r"
        return sql.view(f"SELECT {', '.join([quoted(write.target.key, 'r'), *values])} FROM {source}")

    def _stored(self, rows: str, columns: list[str], dead: str | None) -> str:
        """The stored rows with these keys. A tombstone takes away their values, and a replaced file their age."""
        write, order_by = self._write, self._write.target.order_by
        matched = write.stored(Match(write.target.key, rows))
        killed = Match(write.target.key, dead).found("s") if dead else "false"
        outdated = self._replaced.found("s") if self._replaced else "false"
        values = [f"CASE WHEN NOT {killed} THEN s.{quote(name)} END AS {quote(name)}" for name in columns]
        age = f"CASE WHEN NOT ({killed} OR {outdated}) THEN s.{quote(order_by)} END" if order_by else "NULL"
        selected = ", ".join([self._key, *values, f"{age} AS __age", f"{outdated} AS __outdated"])
        return self._sql.table(f"SELECT {selected} FROM {matched} s")

    def _ranked(self, rows: str) -> str:
        order = _PLACE
        if TIME in self._sql.types(f"FROM {rows}"):
            # Within a partition the offset decides; between partitions, the time of each one's last word on the key.
            last_word = f"arg_max({TIME}, {LINE}) OVER (PARTITION BY {self._key}, {SPLIT})"
            rows, order = f"(SELECT *, {last_word} AS __last_word FROM {rows})", f"__last_word NULLS FIRST, {_PLACE}"
        return self._sql.table(
            f"SELECT *, row_number() OVER (PARTITION BY {self._key} ORDER BY {order}) AS {_RANK} FROM {rows}"
        )

    def _folded(self, rows: str, present: dict[str, str], silent: dict[str, str]) -> tuple[str, dict[str, str]]:
        """The winner for each key. What it is silent on comes from the records that it beat, as if loaded in turn."""
        aged = "__age" in self._sql.types(f"FROM {rows}")
        window = f"PARTITION BY {self._key} ORDER BY {'__age DESC NULLS LAST, ' * aged}{_RANK} DESC"
        partial = [name for name in silent if name in present]
        if not partial:
            return self._sql.table(f"FROM {rows} QUALIFY row_number() OVER ({window}) = 1"), silent
        values = [
            f"arg_min_null({quote(name)}, __place) FILTER (WHERE NOT {silent.get(name, 'false')}) AS {quote(name)}"
            for name in self._values
            if name in present
        ]
        values += [f"bool_and({silent[name]}) AS {quote(ABSENT + name)}" for name in partial]
        placed = f"(SELECT *, row_number() OVER ({window}) AS __place FROM {rows}) r"
        return self._sql.table(f"SELECT {self._key}, {', '.join(values)} FROM {placed} GROUP BY {self._key}"), silent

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

    def _refuse_taken_keys(self, rows: str, stored: str, repeats: bool) -> None:
        existing = f"{rows} SEMI JOIN (FROM {stored} WHERE NOT __outdated) USING ({self._key})"
        taken = f"SELECT {SPLIT}, {LINE}, {DERIVED}, true AS __stored FROM {existing}"
        if repeats:
            taken += f" UNION ALL SELECT {SPLIT}, {LINE}, {DERIVED}, false FROM {rows} WHERE {_RANK} > 1"
        first = f"min({LINE}) FILTER (WHERE {DERIVED} = 0), arg_min(__stored, {LINE})"
        faults = {
            split: f"{self._splits[split].place(line)}: the key ({', '.join(self._write.target.key)}) "
            f"{'is already in' if is_stored else 'repeats in this load for'} {self._write.name}, which mode: insert "
            f"refuses ({plural(count, 'record')} in all). Use mode: upsert to update it."
            for split, count, line, is_stored in self._sql.rows(
                f"SELECT {SPLIT}, count(*), {first} FROM ({taken}) GROUP BY 1"
            )
        }
        if faults:
            raise DataFailure("", faults)

    def _delete(self, matches: list[Match]) -> None:
        """Stored rows that a tombstone or a replaced file takes away, and that this load does not bring back."""
        write, sql = self._write, self._sql
        for match in () if write.wipe else (*matches, *filter(None, [self._replaced])):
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
