"""A load's bad records: their count, their reasons, and the splits that have them."""

from collections import Counter
from functools import cached_property
from typing import Any

from flow_defs.problems import plural
from flow_defs.records.hidden_columns import DERIVED, IDENTITY, LINE, LINES_IN_A_MEMBER, SPLIT
from flow_defs.records.load_kind import LOAD_KINDS
from flow_defs.records.rejects import REJECT_SCHEMA
from flow_defs.records.result import Reason
from flow_defs.sources.run import Run
from flow_defs.sources.selection import Selection
from flow_defs.sources.source import SplitFault
from flow_defs.storage.sql import Sql, quoted
from flow_defs.transform.reports import Staged
from flow_defs.transform.transformer import mixes_splits
from flow_defs.writes.failure import DataFailure

_MOST_REASONS = 50
_PLACE = f"({SPLIT}, {LINE}, {DERIVED})"


class BadRecords:
    def __init__(self, run: Run, sql: Sql, selection: Selection, staged: Staged, orphans: str | None) -> None:
        """`orphans` comes from find_late_rejects. One that a table refused has no `entity`."""
        self._sql = sql
        self._staging = run.services.staging
        self._splits = selection.splits
        self._has_members = run.runtime.content.member is not None
        self._quarantined = selection.quarantined
        # Whether a row that a step made cannot be put down to one split.
        self.loses_splits = (
            mixes_splits(run.pipeline, LOAD_KINDS[selection.kind], selection.splits)
            and "source_file" not in run.runtime.metadata.columns
        )
        self._orphans = orphans if orphans and sql.exists(orphans) else None
        self.rejected = self.flagged = self.orphaned = 0
        # The records that are left out; and those together with the ones that inline mode has only flagged.
        self._rejects: str | None = None
        self._all: str | None = None
        if faults := self._all_faults(staged):
            self._count(faults, is_inline=run.runtime.errors.mode == "inline")

    def _all_faults(self, staged: Staged) -> str | None:
        """A view with REJECT_SCHEMA, of staging's rejects and the orphans."""
        sql, identity = self._sql, quoted(IDENTITY)
        queries = []
        if staged.rejects:
            queries.append(f"FROM {sql.parquet(self._staging, [blob.path for blob in staged.rejects])}")
        if self._orphans:
            records = sql.parquet(self._staging, [blob.path for blob in staged.records])
            one_each = f"QUALIFY kept OR row_number() OVER (PARTITION BY {identity}, kept ORDER BY stage, field) = 1"
            joined = f"{self._orphans} JOIN {records} USING ({identity})"
            queries.append("FROM " + sql.table(f"SELECT {quoted(REJECT_SCHEMA.names())} FROM {joined} {one_each}"))
        if not queries:
            return None
        # What was read of a file that then failed says nothing.
        is_readable = f"{SPLIT} NOT IN ({', '.join(map(str, staged.faults))})" if staged.faults else "true"
        named = "coalesce('In ' || (reading ->> 'member') || ': ', '') || message" if self._has_members else "message"
        faults = " UNION ALL BY NAME ".join(queries)
        return sql.view(f"SELECT * REPLACE ({named} AS message) FROM ({faults}) WHERE {is_readable}")

    def _count(self, faults: str, *, is_inline: bool) -> None:
        sql, identity = self._sql, quoted(IDENTITY)
        self._all = self._rejects = sql.view(f"FROM {faults} WHERE NOT kept")
        self.rejected = sql.count(self._rejects)
        if is_inline:
            flags = f"FROM {faults} f ANTI JOIN {self._rejects} USING ({identity})"
            self.flagged = sql.count(f"(SELECT DISTINCT {identity} {flags})")
            self._all = sql.view(f"FROM {self._rejects} UNION ALL BY NAME SELECT f.* {flags}")
        if self._orphans:
            self.orphaned = sql.count(f"(SELECT DISTINCT {identity} FROM {self._orphans} WHERE NOT kept)")

    @property
    def total(self) -> int:
        return self.rejected + self.flagged

    @cached_property
    def new_rejects(self) -> str | None:
        """A view of the rejects that have no error record yet. A reload meets again the bad rows that a step makes."""
        if not self.rejected:
            return None
        if self._quarantined is None:
            return self._rejects
        earlier = self._sql.parquet(self._staging, [self._quarantined.path])
        known = f"FROM {earlier} e WHERE e.record = coalesce(r.original, r.record)"
        rejects = self._sql.view(f"FROM {self._rejects} r WHERE {DERIVED} = 0 OR NOT EXISTS ({known})")
        return rejects if self._sql.exists(rejects) else None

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
        line = f"CASE WHEN {DERIVED} = 0 THEN {LINE} END"
        first = f"arg_min(({SPLIT}, {line}, field, code, message), ({quoted(IDENTITY)}, field))"
        found = self._sql.rows(f"SELECT {count}, {first} FROM {self._all} GROUP BY {group}")
        # Only a message's first line is sure to hold no value.
        return [(records, *about, message.partition("\n")[0]) for records, (*about, message) in found]

    def rejected_by_split(self) -> dict[int, int]:
        if not self.rejected:
            return {}
        return dict(self._sql.rows(f"SELECT {SPLIT}, count(*) FROM {self._rejects} GROUP BY 1"))

    def flagged_by_split(self) -> Counter[int]:
        if not self.flagged:
            return Counter()
        found = self._sql.rows(f"SELECT {SPLIT}, count(DISTINCT {_PLACE}) FROM {self._all} WHERE kept GROUP BY 1")
        return Counter(dict(found))

    def failure(self, headline: str) -> DataFailure:
        """Blames each split that has bad records, with the first of them."""
        reasons: dict[int, str] = {}
        for count, split, line, field, _, message in self._first_of_each(SPLIT, f"count(DISTINCT {_PLACE})"):
            where = ", ".join(filter(None, (self._place(split, line), field)))
            more = f" ({plural(count - 1, 'more bad record')} there.)" if count > 1 else ""
            reason = f"{where}: {message}{more}"
            if line is None and self.loses_splits:
                reasons = dict.fromkeys(range(len(self._splits)), reason) | reasons
            else:
                reasons[split] = reason
        waits_on = self._waits_on()
        return DataFailure(
            headline, {split: SplitFault(reason, waits_on.get(split)) for split, reason in reasons.items()}
        )

    def _place(self, split: int, line: int | None) -> str:
        line = line % LINES_IN_A_MEMBER if line and self._has_members else line
        return "a row that a step made" if line is None and self.loses_splits else self._splits[split].place(line)

    def _waits_on(self) -> dict[int, list[str]]:
        """For each split whose only fault is orphan references, the entities that could fix it."""
        if self._orphans is None:
            return {}
        orphans = f"(FROM {self._orphans} WHERE entity IS NOT NULL)"
        other_faults = f"FROM {self._all} ANTI JOIN {orphans} USING ({quoted(IDENTITY)})"
        only_orphans = f"{orphans} ANTI JOIN ({other_faults}) USING ({SPLIT})"
        return dict(self._sql.rows(f"SELECT {SPLIT}, list(DISTINCT entity) FROM {only_orphans} GROUP BY 1"))
