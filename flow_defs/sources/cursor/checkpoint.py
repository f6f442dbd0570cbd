"""How far a cursor source has been read, and what it looked like up to there."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from flow_defs.ledger.records import Checkpoint
from flow_defs.records.stored import Stored


class Extent(NamedTuple):
    """Of the records in some range of cursors."""

    records: int
    # The greatest cursor among them.
    last: int | None


class Witness(Stored):
    """One loaded record, by which a source is told from another that uses the same cursors."""

    cursor: int
    # The keys that the digest covers, so that a column which is added later changes nothing.
    keys: list[str]
    digest: str

    @classmethod
    def of(cls, cursor: int, record: Mapping[str, Any], keys: Iterable[str]) -> Self:
        keys = sorted(keys)
        values = repr([record.get(key) for key in keys])
        return cls(cursor=cursor, keys=keys, digest=hashlib.sha256(values.encode()).hexdigest()[:16])

    def matches(self, record: Mapping[str, Any]) -> bool:
        return self == self.of(self.cursor, record, self.keys)


class CursorCheckpoint(Stored):
    # The last that was loaded. None before the first record.
    cursor: int | None
    origin: str | None = None
    # The number of records that the load which ended here has read.
    records: int = 0
    # What the source had at or below the cursor when a run last looked; and the first and last of those records.
    behind: Extent = Extent(0, None)
    witnesses: list[Witness] = []
    # How often it was read from its start again. It is each split's `delivery`, and so part of the error ids.
    restarts: int = 0
    # The value of `restarts` since which its cursors mean the records that they mean now.
    replaced_at: int = 0
    # The operator has accepted that the loads up to this one come back without the records that are gone.
    gaps_accepted_to: int = 0

    @classmethod
    def of(cls, checkpoint: Checkpoint | None) -> Self:
        return cls.model_validate(checkpoint) if checkpoint and "cursor" in checkpoint else cls(cursor=None)

    def restarted(self) -> Self:
        start: dict[str, Any] = {
            "cursor": None,
            "behind": Extent(0, None),
            "witnesses": [],
            "restarts": self.restarts + 1,
        }
        return self.model_copy(update=start)

    def as_json(self) -> Checkpoint:
        return self.model_dump(mode="json")
