"""What the rest of Flow Defs asks of a source. Nothing outside sources/ and spec/ knows which kind it is talking to."""

import hashlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import polars as pl

from flow_defs.formats.options import ReadOptions
from flow_defs.formats.reading import parse_rejected
from flow_defs.ledger.ledger import Ledger
from flow_defs.ledger.records import HeldInput, LoadId, LoadRecord, PipelineRecord
from flow_defs.ledger.updates import Update
from flow_defs.problems import UsageError
from flow_defs.records.hidden_columns import LINE, SPLIT
from flow_defs.records.raw_batch import Chunks, RawBatch
from flow_defs.records.result import Result
from flow_defs.records.split import PathFields, Split
from flow_defs.services import Services
from flow_defs.sources.findings import Findings
from flow_defs.sources.run import Run
from flow_defs.sources.selection import PlanContext, Selection, Selector, Task
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.runtime import Files
from flow_defs.spec.systems import SystemConfig

# For the source's asset in Dagster: numbers, texts, and lists of rows that are shown as tables. No record values.
Observation = dict[str, Any]
# The operator's word on a table or cluster that has changed: it has the same records, others, or earlier ones.
Replaced = Literal["same", "other", "earlier"]


@dataclass(frozen=True)
class ReadContext:
    run: Run
    selection: Selection
    # Says which of the selection's splits to read.
    task: Task
    options: ReadOptions
    findings: Findings


@dataclass(frozen=True)
class SplitOutcome:
    split: Split
    records: int
    rejected: int
    lines_skipped: int
    # Of its bytes, if the source noted one in its Findings.
    digest: str | None


@dataclass(frozen=True)
class SplitFault:
    reason: str
    # The targets whose change could fix it.
    waits_on: list[str] | None = None


@dataclass(frozen=True)
class SourceStatus:
    """What a sensor's look has shown."""

    is_due: bool
    summary: str
    observation: Observation | None = None
    # The look ran out of time, so a run should call `refresh`.
    needs_refresh: bool = False


@dataclass(frozen=True)
class Arrival:
    """A delivery that has loaded."""

    # Seconds since 1970.
    loaded_at: float
    fields: PathFields
    # A file or folder, and its records if those are known.
    name: str = ""
    records: int | None = None


@dataclass(frozen=True)
class RecoveryOptions:
    # Go on without input that is gone.
    accept_gap: bool = False
    replaced: Replaced | None = None


class Feed(ABC):
    """What a load reads: a source, or the error records of one."""

    # Whether each split is a whole file or body, which sums and one convention for each column span.
    has_whole_splits = False
    # What several runners can share.
    parallelism: Literal["none", "splits", "chunks"] = "none"

    def __init__(self, services: Services, pipeline: Pipeline) -> None:
        self.services = services
        self.pipeline = pipeline
        self.name = pipeline.name

    @property
    def ledger(self) -> Ledger:
        return self.services.ledger

    @abstractmethod
    def selector(self, context: PlanContext) -> Selector[Any]: ...

    @abstractmethod
    def read(self, context: ReadContext) -> Chunks:
        """It may be called in another process than the one that planned, and more than once."""

    def report(self, run: Run, selection: Selection, outcomes: Sequence[SplitOutcome], result: Result) -> None:
        """Adds to the result of a staged load what only this source can say."""

    def faults(self, run: Run, selection: Selection, result: Result) -> dict[int, str]:
        """The splits, by index, that it refuses now that they have been read. `report` has filled in the result."""
        return {}

    def commit_updates(self, run: Run, selection: Selection, outcomes: Sequence[SplitOutcome]) -> list[Update]:
        """The ledger's updates that were not known before reading."""
        return []

    def record_failure(self, selection: Selection, faults: Mapping[int, SplitFault], result: Result) -> None:
        """The load failed on the data of these splits. This runs in the ledger's transaction that closes it."""

    def after_commit(self, run: Run) -> list[str]:
        """Whatever follows a load, also an empty one. It is repeated after a crash. Gives warnings."""
        return []


class Source(Feed):
    # A key that every checkpoint of this kind of source has, in case a pipeline is given another kind.
    checkpoint_key: ClassVar[str | None] = None
    # Whether a record has the same LINE whenever it is read. If not, a reload knows it by its values.
    has_stable_lines: ClassVar[bool] = True

    def __init__(self, services: Services, pipeline: Pipeline) -> None:
        super().__init__(services, pipeline)
        self.has_whole_splits = pipeline.source.plugin.has_whole_splits
        self.parallelism = pipeline.source.plugin.parallelism

    @property
    def system(self) -> SystemConfig:
        """The entry of flow.yaml that `source.system` names, for a plugin that declares a `system_type`."""
        return self.services.settings.systems[self.pipeline.source.system or ""]

    # Looking

    def poll(self, deadline: float) -> SourceStatus:
        """The sensor's look. It holds no lease, and starts nothing slow after `deadline` on the monotonic clock."""
        return SourceStatus(False, "This source is not watched.")

    def refresh(self) -> list[str]:
        """The part of a look that may take long. Gives notes."""
        return []

    def observe(self, result: Result) -> Observation | None:
        """After a run."""
        return None

    def arrivals(self) -> list[Arrival]:
        """For `expect`. By default, each load that wrote something."""
        return [Arrival(load.load / 1000, {}) for load in self.ledger.loads.committed(self.name) if load.targets]

    def check_connection(self) -> None:
        """For `flow validate --connect`. Raises FlowError if the source cannot be read. It changes nothing."""
        self.sample(Run(self.services, self.pipeline, self.pipeline.runtime, "connect"), 1)

    def would_fail_again(self) -> bool:
        """Whether the next automatic run would read the very data on which the last one failed."""
        return True

    def sample(self, run: Run, records: int) -> Selection:
        """Input for `flow preview`, without claiming it. There may be no ledger."""
        raise UsageError("This pipeline has no source to look at. Give it a sample with --file.")

    # Knowing a pipeline that was renamed

    def origin(self) -> str | None:
        """Equal for pipelines that read from the same place. None where a new name would load nothing twice.

        By default every key of `source` counts, apart from those that only describe the records.
        """
        place = self.pipeline.source.model_dump_json(exclude={"fields", "read", "complete"})
        return hashlib.sha256(place.encode()).hexdigest()[:16]

    def overlaps(self, other: PipelineRecord) -> bool:
        """Whether it would read what that pipeline, which has the same origin, has loaded."""
        return True

    # Recovery

    def pending_reloads(self) -> Sequence[HeldInput]:
        """All the input that some table has lost, oldest first."""
        return self.lost_loads()

    def lost_loads(self) -> list[LoadRecord]:
        """Those that await a reload, and were made by this kind of source."""
        loads = self.ledger.loads.awaiting_reload(self.name)
        return [load for load in loads if load.checkpoint is not None and self.checkpoint_key in load.checkpoint]

    def is_reload_due(self) -> bool:
        """Whether the next run would begin with lost input."""
        return bool(self.pending_reloads())

    def can_read_together(self, last: Any, candidate: Any) -> bool:
        """Whether two neighbours among the pending reloads can be read in one load."""
        return True

    def day_of(self, source: str) -> str | None:
        """Its partition, by `partitions.daily`."""
        return None

    def selected(self, sources: Sequence[str], wanted: Files) -> Sequence[str]:
        """Those of the sources of error records that the `files` parameters let through."""
        return sources

    def can_condense(self, last: LoadRecord, candidate: LoadRecord) -> bool:
        """Whether one record may stand for both, from the first's `checkpoint_before` to the second's `checkpoint`."""
        return False

    def is_gone(self, batch: Sequence[Any]) -> bool:
        """Whether this lost input can no longer be read. `flow recover --accept-gap` then gives it up."""
        return False

    def relocate(self, holder: LoadId, options: RecoveryOptions) -> list[str]:
        """The source's part in `flow recover`, which comes last. Gives what it did, in sentences.

        It finds where lost input lies now, and moves the checkpoint as the operator's options say.
        """
        return []

    def rejected_in_split(self) -> str:
        """An SQL condition: the error record `e` came from the input that the split `p` reloads.

        `p` has the fields of a Split. `e` has the record's line as `place`, its DERIVED as `derived`, and its first
        split's `source`, `partition`, and `load` and `delivery` as `part_load` and `part_delivery`.
        """
        return "e.part_load = p.load AND e.source IN (p.source, '')"

    # Replay

    def path_fields(self, source: str) -> PathFields:
        """For an error record's file, by the patterns as they are now. Empty if those do not tell."""
        return {}

    def other_names(self, split: Split, among: Collection[str]) -> list[str]:
        """The other values of `source` under which the split's input was read before. Only those `among` matter."""
        return []

    def first_read_between(self, split: Split) -> tuple[int, int]:
        """The loads that brought the split's records. By default any: a place always has the same record."""
        return 0, sys.maxsize

    def decode_rejected(self, records: pl.DataFrame, reading: str, options: ReadOptions) -> RawBatch:
        """Error records as they were read, with the columns SPLIT, LINE, `record` and `key`, and their `reading`."""
        return RawBatch(parse_rejected(records.select(SPLIT, LINE, "record"), reading, options))
