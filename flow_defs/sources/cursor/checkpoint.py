"""How far a cursor source has been read."""

from typing import NamedTuple, Self

from flow_defs.ledger.records import Checkpoint
from flow_defs.records.stored import Stored


class Extent(NamedTuple):
    """Of the records in some range of cursors."""

    records: int
    # The greatest cursor among them.
    last: int | None


class CursorCheckpoint(Stored):
    # The last that was loaded. None before the first record.
    cursor: int | None
    origin: str | None = None
    # The number of records that the load which ended here was to read.
    records: int = 0
    # What the source had at or below the cursor then. If it has more now, or ends lower, something is amiss.
    behind: Extent = Extent(0, None)
    # How often it was read from its start again, which keeps error ids apart; and that number when it last had
    # other records than before.
    restarts: int = 0
    replaced_at: int = 0
    # The operator has accepted that the loads up to this one come back without the records that are gone.
    gaps_accepted_to: int = 0

    @classmethod
    def of(cls, checkpoint: Checkpoint | None) -> Self:
        return cls.model_validate(checkpoint) if checkpoint and "cursor" in checkpoint else cls(cursor=None)

    def restarted(self) -> Self:
        return self.model_copy(update={"cursor": None, "behind": Extent(0, None), "restarts": self.restarts + 1})

    def as_json(self) -> Checkpoint:
        return self.model_dump(mode="json")
