"""What a run reports. It names files, lines, fields and reasons, but never a record's value."""

from operator import not_
from typing import Any, Literal

from pydantic import Field

from flow_defs.problems import plural
from flow_defs.records.stored import Stored


class FileOutcome(Stored):
    path: str
    status: str
    records: int = 0
    rejected: int = 0
    lines_skipped: int = 0
    error: str | None = None


class Reason(Stored):
    """The bad records that share a field and a code."""

    field: str | None
    code: str
    records: int
    # Of the first of them.
    place: str
    message: str


class TableRows(Stored):
    """A table's number of rows after a commit."""

    # As all the loads in the ledger have left it.
    expected: int
    # None for a table that is too large to count after every load.
    found: int | None

    @property
    def differs(self) -> bool:
        return self.found is not None and self.found != self.expected


class Result(Stored):
    run_id: str
    status: Literal["succeeded", "failed", "skipped"]
    records_read: int = 0
    records_filtered: int = 0
    records_rejected: int = 0
    outputs: dict[str, dict[str, int]] = {}
    table_rows: dict[str, TableRows] = {}
    files: list[FileOutcome] = []
    error: str | None = None
    # Records that went on in inline mode; that a SQL or Python step made beyond those it was given; that reached
    # an output. Read and added always equal filtered, rejected and passed.
    records_flagged: int = 0
    records_added: int = 0
    records_passed: int = 0
    # Those that a step has combined, and the rows that it made of them. The difference counts as filtered.
    records_combined: int = 0
    rows_of_combined: int = 0
    # Titles, footers and control lines; and their copies in the error store.
    lines_skipped: int = 0
    skipped_lines_files: list[str] = []
    reasons: list[Reason] = []
    # Why it failed: the `data`, a wrong `call` or definition, a reused key's `conflict`, an `outage`, or `other`.
    fault: Literal["data", "call", "conflict", "outage", "other"] | None = None
    notes: list[str] = []
    warnings: list[str] = []
    load: int | None = None
    # Unless it is an ordinary load of what is new.
    action: Literal["reset", "replay", "reload"] | None = None
    chunks: int = 0
    chunks_reused: int = 0
    tombstones: int = 0
    idle_batches: int = 0
    lag: int | None = None
    # With `partitions`: those of the files that it read.
    days: list[str] = Field([], exclude_if=not_)
    offsets: list[dict[str, Any]] = []
    extra_columns: dict[str, list[str]] = {}
    identical_files: dict[str, str] = {}
    conflicting_keys: list[str] = []
    undelivered_errors: int = 0
    # In the error store, if this run rejected records.
    errors_file: str | None = None
    # Of a load that requests share: each one's own result; or, if it failed on its data, the indexes of those at fault.
    shares: list["Result"] = Field([], exclude_if=not_)
    blamed: list[int] = Field([], exclude_if=not_)
    # Whether it is such a share. Its `load` is then the `part_load` of its records in `errors_file`.
    is_share: bool = Field(False, exclude_if=not_)

    @property
    def records_left_out(self) -> int:
        """The filtered ones, apart from those that were combined."""
        return self.records_filtered - max(0, self.records_combined - self.rows_of_combined)

    @property
    def action_in_words(self) -> str | None:
        if self.action is None or self.status != "succeeded":
            return None
        replaced = sum(counts.get(kind, 0) for counts in self.outputs.values() for kind in ("updated", "deleted"))
        what = {
            "reset": "a reset, which read loaded input again",
            "replay": "a replay of error records",
            "reload": "a reload of what a table had lost",
        }
        return f"This was {what[self.action]}. It replaced or removed {plural(replaced, 'row')}."

    @property
    def counts_in_words(self) -> str:
        counts = [f"{plural(self.records_read, 'record')} read"]
        counts += (
            [f"{self.records_combined:,} combined into {self.rows_of_combined:,}"] if self.records_combined else []
        )
        counts += [f"{self.records_left_out:,} filtered", f"{self.records_rejected:,} rejected"]
        counts += [f"{self.records_flagged:,} flagged in _errors"] if self.records_flagged else []
        counts += [f"{plural(self.lines_skipped, 'line')} skipped"] if self.lines_skipped else []
        counts += [plural(self.tombstones, "tombstone")] if self.tombstones else []
        return ", ".join(counts)

    @property
    def balances(self) -> bool:
        accounted = self.records_filtered + self.records_rejected + self.records_passed
        return self.records_read + self.records_added == accounted
