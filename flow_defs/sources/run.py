"""One run of a pipeline, as sources and the load protocol see it."""

import hashlib
from dataclasses import dataclass

from flow_defs.problems import UsageError
from flow_defs.services import Services
from flow_defs.spec.fields import SchemaField
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.runtime import Runtime


@dataclass(frozen=True)
class Request:
    """The body of an HTTP request. `name` has the extension of its format."""

    name: str
    body: bytes
    idempotency_key: str | None = None
    # The charset that the sender named.
    encoding: str | None = None

    @property
    def stored_key(self) -> str | None:
        return None if self.idempotency_key is None else hashlib.sha256(self.idempotency_key.encode()).hexdigest()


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
    # Those that came before it and share its load. Each gets its own result.
    shared_with: tuple[Request, ...] = ()
    # How many tasks the executor can stage at once, each in a process of its own.
    runners: int = 1
    # Its steps run in different processes.
    spans_processes: bool = False

    @property
    def requests(self) -> tuple[Request, ...]:
        return (*self.shared_with, self.request) if self.request else ()

    @property
    def wipes(self) -> bool:
        return self.runtime.reprocess.existing_data == "delete"

    @property
    def appends(self) -> bool:
        return self.pipeline.appends(self.services.settings.targets)

    @property
    def is_keyed(self) -> bool:
        return self.pipeline.is_keyed(self.services.settings.targets)

    @property
    def fields(self) -> dict[str, SchemaField]:
        return self.pipeline.fields(self.services.settings.targets)

    @property
    def resets(self) -> bool:
        return self.runtime.reprocess.resets

    @property
    def reads_everything(self) -> bool:
        """Whether it also takes input that was loaded before."""
        return self.pipeline.source.read == "full" or self.resets

    def may_read_again(self, what: str) -> bool:
        """Whether a reset goes ahead, for a source that has no file to fail. Raises if it would double rows."""
        if self.runtime.files.on_change is None and self.appends and not self.wipes:
            raise UsageError(
                f"Reading {what} again would append its rows a second time. Set files.on_change=append if that is "
                "meant, or reprocess.existing_data=delete to start the targets afresh. Where that is not allowed, "
                f"drop them, and then: flow recover {self.pipeline.name}"
            )
        return self.wipes or self.runtime.files.on_change != "skip"
