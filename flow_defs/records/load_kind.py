"""The three kinds of load, and all the ways in which the protocol treats them differently."""

from dataclasses import dataclass
from typing import Literal

LoadKindName = Literal["new", "reload", "replay"]


@dataclass(frozen=True)
class LoadKind:
    # It reads the pipeline's source. If not, its records come from the error store and are open there already:
    # they are tied to no file's state, and stay open if they fail again, whatever `errors.to` says.
    reads_source: bool = True
    # Later loads may have overtaken its records, and each has to keep its first place in the order. So a step
    # sees one split at a time, and a write mode completes what is stored instead of replacing it.
    is_late: bool = False
    # Whether strict mode, errors.threshold and errors.max_percent apply.
    limits_bad_records: bool = True
    # Whether the lines that it skips are copied to the error store.
    keeps_skipped_lines: bool = True


LOAD_KINDS: dict[LoadKindName, LoadKind] = {
    # Input that no table has had.
    "new": LoadKind(),
    # Input that a table has lost. Its skipped lines were kept the first time.
    "reload": LoadKind(keeps_skipped_lines=False),
    # Open error records. They are all bad records, and those that are still bad just stay open.
    "replay": LoadKind(reads_source=False, is_late=True, limits_bad_records=False, keeps_skipped_lines=False),
}
