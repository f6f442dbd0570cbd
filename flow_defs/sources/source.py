"""What every kind of source does for the load protocol."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from flow_defs.ledger.effects import Effects
from flow_defs.ledger.ledger import Ledger
from flow_defs.ledger.loads import LoadId
from flow_defs.problems import UsageError
from flow_defs.records.raw_batch import Chunks
from flow_defs.records.stored import Blob, Split, Stored
from flow_defs.services import Services
from flow_defs.sources.findings import Findings
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.runtime import Runtime
from flow_defs.usercode.runner import UserCode


@dataclass(frozen=True)
class Request:
    """The body of an HTTP request. `name` has the extension of its format."""

    name: str
    body: bytes
    idempotency_key: str | None = None
    # The charset that the sender named.
    encoding: str | None = None


class KeyReusedError(UsageError):
    pass


@dataclass(frozen=True)
class Run:
    """One run of a pipeline."""

    services: Services
    pipeline: Pipeline
    runtime: Runtime
    id: str
    # Started by a sensor or a schedule.
    automatic: bool = False
    # The run whose files or offsets this one tries again.
    retry_of: str | None = None
    # For a replay: a staged file of the ids to take, with their corrected records.
    corrections: str | None = None
    request: Request | None = None
    # How many tasks the executor can stage at once, each in a process of its own.
    runners: int = 1
    # Its steps run in different processes.
    spans_processes: bool = False

    @property
    def wipes(self) -> bool:
        return self.runtime.reprocess.existing_data == "delete"

    @property
    def is_replay(self) -> bool:
        return self.runtime.reprocess.replay

    @property
    def reads_whole_files(self) -> bool:
        """A request's body is one too. Messages, rows and error records come in no such wholes."""
        return self.request is not None or (self.pipeline.source.kind == "files" and not self.is_replay)

    @property
    def appends(self) -> bool:
        return self.pipeline.appends(self.services.settings.targets)

    @property
    def is_keyed(self) -> bool:
        return any(self.services.settings.targets[name].key for name in self.pipeline.target_names)

    @property
    def fields(self) -> dict[str, SchemaField]:
        return self.pipeline.fields(self.services.settings.targets)

    def may_read_again(self, what: str) -> bool:
        """For topics and tables, which have no file to fail."""
        if self.runtime.files.on_change is None and self.appends and not self.wipes:
            raise UsageError(
                f"Reading {what} again would append its rows a second time. Set files.on_change=append if that is "
                "meant, or reprocess.existing_data=delete to start the targets afresh."
            )
        return self.wipes or self.runtime.files.on_change != "skip"


class Task(Stored):
    """One runner's share of a load."""

    splits: list[int]
    # Of a file that several runners share, this one takes every `stripes`-th chunk.
    stripe: int = 0
    stripes: int = 1


class Selection(Stored):
    """What a load is to read."""

    splits: list[Split] = []
    # Sources that are at fault before a byte is read, with the reason.
    faults: dict[str, str] = {}
    # For input that some targets have lost: the other targets, whether any of them holds it, and its records that
    # have error records already.
    skip: list[str] = []
    is_held: bool = False
    set_aside: Blob | None = None
    # Rows that were worked out while planning, in the staging store.
    input: Blob | None = None
    # What the ledger is to remember if the load commits.
    effects: Effects = Field(default_factory=Effects)
    notes: list[str] = []
    # Files that were skipped for having the bytes of another.
    identical: dict[str, str] = {}
    # Messages that are left waiting.
    lag: int | None = None
    # The result that an earlier request with the same Idempotency-Key got.
    answered: dict[str, Any] | None = None


class Source(ABC):
    # Whether a runner can take some of the splits, and whether it can take some chunks of one split.
    splits_splits = False
    splits_chunks = False

    def __init__(self, run: Run) -> None:
        self.run = run
        self.services = run.services
        self.name = run.pipeline.name

    @property
    def ledger(self) -> Ledger:
        return self.services.ledger

    @abstractmethod
    def select(self, load: LoadId, retried: Selection | None, code: UserCode) -> Selection:
        """Claims what is new. No splits and no faults means that there is nothing to do."""

    @abstractmethod
    def read(self, selection: Selection, task: Task, code: UserCode, findings: Findings) -> Chunks: ...

    def sample(self, records: int) -> Selection:
        """Input for a preview, without claiming it."""
        raise UsageError("This pipeline has no source to look at. Give it a sample with --file.")

    def after_load(self) -> list[str]:
        """Whatever may follow a commit and can be repeated. Gives warnings."""
        return []
