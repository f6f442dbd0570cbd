"""What a plugin implements of a cursor source, and the checks on what it gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from flow_defs.formats.records import DamagedRecord
from flow_defs.problems import FlowError, UsageError, plural
from flow_defs.records.split import Split
from flow_defs.sources.cursor.checkpoint import Extent, Witness

CursorRecord = Mapping[str, Any] | DamagedRecord
# Lines are stored in 64 bits, and a range of them ends one later.
_GREATEST_CURSOR = 2**63 - 2


class Ranges(ABC):
    """A record's cursor is unique, is never used again, and stands in for its line.

    A range has the records with `after` < cursor <= `until`.
    """

    @abstractmethod
    def measure(self, after: int | None, until: int | None, limit: int | None) -> Extent:
        """Of the first `limit` records in the range. None means no bound."""

    @abstractmethod
    def records(self, after: int | None, until: int) -> Iterable[tuple[int, CursorRecord]]:
        """All the records in the range, each with its cursor, in their order."""


def checked_records(ranges: Ranges, split: Split) -> Iterator[tuple[int, CursorRecord]]:
    """Exactly those that the plan counted. Otherwise the checkpoint would pass over some, or some would come twice."""
    if not split.records or split.end is None:
        return
    if split.end > _GREATEST_CURSOR:
        raise UsageError(f"{split.source} has a cursor above {_GREATEST_CURSOR:,}, which is the greatest there can be.")
    previous, count = split.start, 0
    for cursor, record in ranges.records(split.start, split.end):
        if cursor > split.end or (previous is not None and cursor <= previous):
            raise FlowError(
                f"{split.source} gave the cursor {cursor} out of order, or outside the range that was asked for."
            )
        previous, count = cursor, count + 1
        yield cursor, record
    if count != split.records:
        raise FlowError(
            f"{split.source} gave {plural(count, 'record')}, but had {split.records:,} in that range when the load was "
            "planned. Nothing was committed, and the next run counts them again."
        )


def witnesses_up_to(ranges: Ranges, last: int | None) -> list[Witness]:
    """The source's first record, and that at `last`."""
    if last is None:
        return []
    first = ranges.measure(None, last, 1).last
    found = {cursor: _record_at(ranges, cursor) for cursor in (first, last) if cursor is not None}
    return [Witness.of(cursor, record, record) for cursor, record in found.items() if record is not None]


def has_other_records(ranges: Ranges, witnesses: Sequence[Witness]) -> bool:
    """Whether every witness that it still has is another record now. One that differs may just have been updated."""
    found = [(witness, _record_at(ranges, witness.cursor)) for witness in witnesses]
    verdicts = [witness.matches(record) for witness, record in found if record is not None]
    return bool(verdicts) and not any(verdicts)


def _record_at(ranges: Ranges, cursor: int) -> Mapping[str, Any] | None:
    record = dict(ranges.records(cursor - 1, cursor)).get(cursor)
    return None if isinstance(record, DamagedRecord) else record
