"""What a load is to read, and the object with which a source works that out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from flow_defs.formats.options import ReadOptions
from flow_defs.ledger.records import HeldInput, LoadId
from flow_defs.ledger.updates import Update
from flow_defs.records.load_kind import LoadKindName
from flow_defs.records.split import Split
from flow_defs.records.stored import Blob, Stored
from flow_defs.sources.run import Run


class Task(Stored):
    """One runner's share of a load."""

    splits: list[int]
    # Of a file that several runners share, this one takes every `stripes`-th chunk.
    stripe: int = 0
    stripes: int = 1


class Selection(Stored):
    """What a load is to read. No splits and no faults means that there is nothing to do."""

    kind: LoadKindName = "new"
    # Whether a table had this input and has lost it: a reload, or a replay of the corrections that were lost.
    restores: bool = False
    splits: list[Split] = []
    # What the ledger is to remember if the load commits, such as a MoveCheckpoint.
    updates: list[Update] = []
    # For the operator.
    notes: list[str] = []
    # Sources that are at fault before a byte is read, with the reason.
    faults: dict[str, str] = {}
    # The positions that it reads again. What they wrote before no longer counts, except in an append.
    reread: list[str] = []
    # The positions of the loaded deliveries that it only adds parts to.
    completed: list[str] = []
    # Rows that were worked out while planning, in the staging store.
    input: Blob | None = None
    # Where the records of a split have positions of their own: SPLIT, LINE, DELIVERY and POSITION of each.
    positions: Blob | None = None
    # For input that only some targets lack: the other targets, and whether any of them holds it.
    skipped_targets: list[str] = []
    is_held_elsewhere: bool = False
    # For a reload: its records that have error records already, in the staging store.
    quarantined: Blob | None = None
    # The kept corrections of its records, in the staging store.
    corrections: Blob | None = None
    # For a replay: the id of each record, in the staging store. One that is rejected again keeps it.
    error_ids: Blob | None = None
    # Files that were skipped for having the bytes of another.
    identical: dict[str, str] = {}
    # Records that are left waiting.
    lag: int | None = None
    # A history has to be made anew, which takes a load even without input.
    rebuilds: bool = False
    # The result that an earlier request with the same Idempotency-Key got.
    answered: dict[str, Any] | None = None

    @property
    def replaced_paths(self) -> list[str]:
        """The values of `_source_file` whose rows this load takes the place of."""
        return [path for split in self.splits for path in split.placement.replaced_paths]

    @property
    def replaced_positions(self) -> list[str]:
        return [position for split in self.splits for position in split.placement.replaces]

    def write_only_where_lost(self, held: HeldInput, targets: Iterable[str]) -> None:
        self.skipped_targets = [name for name in targets if not held.is_awaited_by(name)]


@dataclass(frozen=True)
class KeyFields:
    """The source fields that an output's key is made from, and those of them that it has unchanged."""

    used: frozenset[str]
    copied: frozenset[str]


@dataclass(frozen=True)
class PlanContext:
    run: Run
    # It holds the lease.
    load: LoadId
    options: ReadOptions
    # What the failed run that this one tries again had selected.
    retried: Selection | None
    # Closed when the selection is made.
    resources: ExitStack
    # Of each keyed output, unless a Python step hides them. Working them out takes a moment.
    key_fields: Callable[[], list[KeyFields]]


H = TypeVar("H", bound=HeldInput)


class Selector(ABC, Generic[H]):
    """Chooses one load's input. recovery/planner.py asks it for lost input first, and only then for what is new."""

    def __init__(self, context: PlanContext) -> None:
        self.context = context
        self.run = context.run
        self.services = context.run.services
        self.load = context.load

    @abstractmethod
    def select_new(self) -> Selection: ...

    @property
    def starts_over(self) -> bool:
        """Whether its next selection takes the place of all that was lost, corrections included."""
        return False

    def lost_inputs(self) -> Iterable[H]:
        """The input that awaits a reload and that this run can read, oldest first."""
        return ()

    def admit(self, batch: Sequence[H], candidate: H) -> bool:
        """Whether this lost input can join the batch, as it then does. An empty batch must take it."""
        return True

    def select_lost(self, batch: Sequence[H]) -> Selection:
        """The splits that read this input again. Each has the `load` and `order` that it had at first."""
        raise NotImplementedError
