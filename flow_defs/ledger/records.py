"""What the repositories give and take: one class for each kind of row. A file's is in file_state.py."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

from flow_defs.records.split import Placement

# How far a source has been read. It is JSON, in the source's own terms.
Checkpoint = dict[str, Any]


# The start of a `run_id`. Such a run holds a lease, but reads no input and is nobody's last run.
UPKEEP_RUN = "upkeep-"


@dataclass(frozen=True)
class LoadId:
    pipeline: str
    number: int

    @property
    def folder(self) -> str:
        """Its place in the staging store."""
        return f"{self.pipeline}/{self.number}/"


class LoadState(StrEnum):
    """A load is staging, and then either discarded, or decided and at last committed."""

    STAGING = "staging"
    DISCARDED = "discarded"
    DECIDED = "decided"
    COMMITTED = "committed"


@dataclass(frozen=True, kw_only=True)
class PipelineRecord:
    pipeline: str
    # The lease: the one load that is staging or decided.
    open_load: int | None = None
    last_load: int = 0
    last_committed: int | None = None
    # Where the source lies, to notice a pipeline that was renamed.
    origin: str | None = None
    checkpoint: Checkpoint | None = None
    sensor_error: str | None = None
    sensor_failed_at: float | None = None
    # The journal's last copy of the ledger, and its size; and when what had expired was last removed.
    copied_in: int | None = None
    copied_rows: int | None = None
    swept_at: float | None = None


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    pipeline: str
    run_id: str
    # Of the process that beats for it, unless its steps run in several.
    host: str | None
    pid: int | None
    started_at: float
    expires_at: float
    ended_at: float | None
    # Whether a reset has stopped it.
    stopped: bool
    status: str | None
    result: dict[str, Any] | None
    # A digest of the pipeline's definition.
    definition: str | None

    @property
    def fault(self) -> str | None:
        return self.result.get("fault") if self.result else None


@dataclass(frozen=True)
class InputKey:
    load: int
    # Of a delivery. None stands for all that the load read.
    path: str | None = None


@dataclass(frozen=True, kw_only=True)
class HeldInput:
    """Input that was committed, and which targets hold it. Say that load 1 wrote it to the targets a and b:

    at first                    held_by None   lacking None    via None
    b is lost, and written off  held_by [a]    lacking [b]     via {}       (held_by is [] if a is lost too)
    load 2 has reloaded it      held_by None   lacking None    via {b: 2}
    or that was given up        held_by None   lacking [b]     via {}
    """

    load: int
    # While its reload is pending, the targets that still hold it. None at any other time.
    held_by: list[str] | None = None
    # The targets that have lost it. They stay listed if the reload was given up.
    lacking: list[str] | None = None
    # The targets that have it through a later load, with that load.
    via: dict[str, int] | None = None

    @property
    def key(self) -> InputKey:
        return InputKey(self.load)

    @property
    def awaits_reload(self) -> bool:
        return self.held_by is not None

    def is_awaited_by(self, target: str) -> bool:
        """Not by a target that holds it, nor by one that never had it."""
        return self.held_by is not None and target in (self.lacking or ()) and target not in self.held_by

    def holders(self, written: Iterable[str]) -> dict[str, int]:
        """Each target that holds it, with the load that brought it. `written` is the `targets` of its own load."""
        return dict.fromkeys(written, self.load) | (self.via or {})


@dataclass(frozen=True, kw_only=True)
class LoadRecord(HeldInput):
    """As input, it stands for the offset ranges, increment or request that it read."""

    pipeline: str
    run_id: str
    state: LoadState
    # Of a committed load: the targets that still have what it wrote, and the source's checkpoint before and after it.
    targets: list[str]
    checkpoint_before: Checkpoint | None = None
    checkpoint: Checkpoint | None = None
    # It started its targets afresh.
    wiped: bool = False
    # If upkeep has condensed several old loads into this one, the first of them.
    first_load: int | None = None

    @property
    def id(self) -> LoadId:
        return LoadId(self.pipeline, self.load)


@dataclass(frozen=True, kw_only=True)
class Delivery(HeldInput):
    """One version of a file that was committed."""

    path: str
    digest: str
    size: int
    # Its rows carry _source_file, so they can be replaced.
    traced: bool
    # What it takes to load it again as it was: its place in its load, its time, and whether it replaced earlier rows.
    place: int
    modified: float | None
    replaced: bool
    # While its reload is pending: an ArchivedCopy of its bytes; empty if there is none, None until that was looked for.
    archived_copy: dict[str, str] | None = None
    # A Placement, and the part of it that later deliveries are compared with. None for a file that 0.1.0 loaded.
    stated_placement: dict[str, Any] | None = None
    sort_key: str | None = None
    # If the file was moved: the paths that it had, and the load that noticed the last move.
    former_paths: list[str] | None = None
    moved_in: int | None = None
    # None for a file that 0.1.0 loaded.
    records: int | None = None

    @property
    def placement(self) -> Placement:
        if self.stated_placement is None:
            return Placement.on_arrival(self.load, self.place)
        return Placement.model_validate(self.stated_placement)

    @property
    def paths(self) -> list[str]:
        """All that its rows and error records may name."""
        return [self.path, *(self.former_paths or ())]

    @property
    def key(self) -> InputKey:
        return InputKey(self.load, self.path)

    @property
    def rank(self) -> tuple[int, int]:
        """Its place in the order of loading."""
        return self.load, self.place


@dataclass(frozen=True, kw_only=True)
class ReplayRecord(HeldInput):
    # A file in the error store, with the ids that the replay took. They are closed in the errors of earlier loads.
    blob: str


@dataclass(frozen=True, kw_only=True)
class RulingRecord:
    """An operator's word on some error records, which holds whenever they are read again."""

    load: int
    kind: Literal["corrected", "dismissed"]
    # In the error store.
    blob: str


@dataclass(frozen=True, kw_only=True)
class Mark:
    """What a pipeline last committed to a table."""

    pipeline: str
    target: str
    table_id: str
    load: int
    version: int


@dataclass(frozen=True, kw_only=True)
class RowCount:
    """How many rows the loads of all pipelines have left in a table."""

    target: str
    table_id: str
    row_count: int


@dataclass(frozen=True, kw_only=True)
class ErrorGroup:
    """The error records of one source in one load. They lie in the error store."""

    load: int
    source: str
    blob: str
    count: int
    # If not, they come from a run that failed.
    committed: bool


@dataclass(frozen=True, kw_only=True)
class OutboxItem:
    """One load's error records, on their way to one destination."""

    pipeline: str
    load: int
    # As JSON.
    destination: str
    blob: str
    count: int
    sent: int = 0
    # A pointer to a stored record went out, so the blob has to stay.
    pointed_to: bool = False
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class WriteLogRecord:
    """What one load added to a target's write log."""

    target: str
    pipeline: str
    load: int
    # A LogEntry, as JSON.
    entry: str
    # If upkeep has merged the entries of several loads: the first, and the ranges of those that were lost since.
    first_load: int | None = None
    lost_loads: list[tuple[int, int]] | None = None


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """The answer to a request that had an Idempotency-Key."""

    key: str
    # Of the request's body.
    digest: str
    load: int
    result: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ArchivedFile:
    pipeline: str
    url: str
    path: str
    version: str
    archived_at: float


@dataclass(frozen=True, kw_only=True)
class Trouble:
    """One that a channel has been told of."""

    pipeline: str
    channel: str
    kind: str
    subject: str


@dataclass(frozen=True, kw_only=True)
class Notification:
    number: int = 0
    channel: str
    title: str
    body: str
    # It says that a trouble has ended.
    is_relief: bool
    claimed_until: float = 0
