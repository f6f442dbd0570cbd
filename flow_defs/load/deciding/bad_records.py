"""A load's bad records: their count, their reasons, and whether there are too many."""

from collections.abc import Sequence
from typing import Any

from flow_defs.load.reports import Staged
from flow_defs.load.result import Reason
from flow_defs.problems import plural
from flow_defs.records.batch import LINE, SPLIT
from flow_defs.records.rejects import DERIVED, IDENTITY, REJECT_SCHEMA
from flow_defs.records.stored import Split
from flow_defs.sources.source import Run
from flow_defs.storage.sql import Sql, quoted, same
from flow_defs.transform.transformer import mixes_splits

_MOST_REASONS = 50
_PLACE = f"({SPLIT}, {LINE}, {DERIVED})"


class BadRecords:
    def __init__(self, run: Run, sql: Sql, splits: Sequence[Split], staged: Staged, orphans: str | None) -> None:
        self._run = run
        self._sql = sql
        self._splits = splits
        # Whether a row that a step made cannot be put down to one split.
        self.loses_splits = (
            mixes_splits(run.pipeline, run.runtime, len(splits)) and "source_file" not in run.runtime.metadata.columns
        )
        self._orphans = orphans if orphans and sql.exists(orphans) else None
        staging, identity = run.services.staging, quoted(IDENTITY)
        found = [f"FROM {sql.parquet(staging, [blob.path for blob in staged.rejects])}"] if staged.rejects else []
        if self._orphans:
            records = sql.parquet(staging, [blob.path for blob in staged.records])
            one_each = f"QUALIFY kept OR row_number() OVER (PARTITION BY {identity}, kept ORDER BY stage, field) = 1"
            columns = quoted(REJECT_SCHEMA.names())
            found.append(
                "FROM " + sql.table(f"SELECT {columns} FROM {orphans} JOIN {records} USING ({identity}) {one_each}")
            )
        self.rejected = self.flagged = self.orphaned = 0
        self.rejects: str | None = None
        self._all: str | None = None
        if not found:
            return
        # What was read of a file that then failed says nothing.
        sound = f"{SPLIT} NOT IN ({', '.join(map(str, staged.faults))})" if staged.faults else "true"
        everything = sql.view(f"FROM ({' UNION ALL BY NAME '.join(found)}) WHERE {sound}")
        self.rejects = sql.view(f"FROM {everything} WHERE NOT kept")
        self._all, self.rejected = self.rejects, sql.count(self.rejects)
        if run.runtime.errors.mode == "inline":
            flags = f"FROM {everything} f ANTI JOIN {self.rejects} USING ({identity})"
            self.flagged = sql.count(f"(SELECT DISTINCT {identity} {flags})")
            self._all = sql.view(f"FROM {self.rejects} UNION ALL BY NAME SELECT f.* {flags}")
        if self._orphans:
            self.orphaned = sql.count(f"(SELECT DISTINCT {identity} FROM {orphans} WHERE NOT kept)")

    def reasons(self) -> list[Reason]:
        found = sorted(self._first_of_each("field, code"), key=lambda row: (-row[0], row[3] or "", row[4]))
        return [
            Reason(field=field, code=code, records=count, place=self._place(split, line), message=message)
            for count, split, line, field, code, message in found[:_MOST_REASONS]
        ]

    def _first_of_each(self, group: str, count: str = "count(*)") -> list[tuple[Any, ...]]:
        """For each group its count, and the split, line, field, code and message of its first record."""
        if self._all is None:
            return []
        firsts = f"SELECT {group}, min({_PLACE}) AS place, {count} AS records FROM {self._all} GROUP BY {group}"
        columns = group.split(", ")
        joined = f"{self._all} a JOIN ({firsts}) f ON ({quoted(IDENTITY, 'a')}) = f.place AND {same(columns, 'a', 'f')}"
        # Only a message's first line is sure to hold no value.
        return self._sql.rows(
            f"SELECT records, a.{SPLIT}, CASE WHEN {DERIVED} = 0 THEN {LINE} END, a.field, a.code, "
            f"split_part(message, chr(10), 1) FROM {joined} "
            f"QUALIFY row_number() OVER (PARTITION BY {quoted(columns, 'a')} ORDER BY a.field) = 1"
        )

    def rejected_by_split(self) -> dict[int, int]:
        return dict(self._sql.rows(f"SELECT {SPLIT}, count(*) FROM {self.rejects} GROUP BY 1")) if self.rejects else {}

    def excess(self, read: int) -> str | None:
        """Why these are too many, if they are. Empty in strict mode, where the records speak for themselves."""
        errors, bad = self._run.runtime.errors, self.rejected + self.flagged
        if errors.mode == "strict":
            return "" if bad else None
        # A replay is made of bad records, and those that are still bad just stay open.
        if self._run.is_replay:
            return None
        if 0 <= errors.threshold < bad:
            return f"{plural(bad, 'bad record')} is more than errors.threshold ({errors.threshold:,})."
        if errors.max_percent is not None and bad * 100 > round(errors.max_percent * read, 6):
            limit = f"errors.max_percent ({errors.max_percent:g})"
            return f"{bad:,} of {plural(read, 'record')} are bad, which is more than {limit}."
        return None

    def faults(self) -> dict[int, str]:
        """For each split with bad records, the first of them."""
        faults: dict[int, str] = {}
        for count, split, line, field, _, message in self._first_of_each(SPLIT, f"count(DISTINCT {_PLACE})"):
            more = f" ({plural(count - 1, 'more bad record')} there.)" if count > 1 else ""
            fault = f"{self._place(split, line)}{f', {field}' if field else ''}: {message}{more}"
            if line is None and self.loses_splits:
                faults = dict.fromkeys(range(len(self._splits)), fault) | faults
            else:
                faults[split] = fault
        return faults

    def _place(self, split: int, line: int | None) -> str:
        return "a row that a step made" if line is None and self.loses_splits else self._splits[split].place(line)

    def waits_on(self) -> dict[int, list[str]]:
        """For each split whose only fault is orphan references, the entities that could mend it."""
        if self._orphans is None:
            return {}
        others = f"FROM {self._all} ANTI JOIN {self._orphans} USING ({quoted(IDENTITY)})"
        query = f"SELECT {SPLIT}, list(DISTINCT entity) FROM {self._orphans} ANTI JOIN ({others}) USING ({SPLIT}) GROUP BY 1"
        return dict(self._sql.rows(query))
