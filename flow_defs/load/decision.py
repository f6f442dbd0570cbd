"""A decision: everything that the commit and the finish need, without YAML or user code."""

from pathlib import PurePosixPath

from flow_defs.ledger.effects import Effects
from flow_defs.ledger.loads import LoadId
from flow_defs.load.result import Result
from flow_defs.problems import FlowError
from flow_defs.records.stored import Stored
from flow_defs.storage.store import Store
from flow_defs.targets.change import Change, Marker

FORMAT = 2


class Decision(Stored):
    format: int = FORMAT
    pipeline: str
    number: int
    # The pipeline's committed load, or recovery, before this one. Loads that were discarded are not in this chain.
    previous: int | None
    # In the order of committing.
    changes: list[Change]
    effects: Effects
    result: Result
    write_retries: int

    @property
    def load(self) -> LoadId:
        return LoadId(self.pipeline, self.number)

    @property
    def marker(self) -> Marker:
        return Marker(self.pipeline, self.number)


def _journal_path(load: LoadId) -> str:
    return f"{load.pipeline}/loads/{load.number}.json"


def write_journal(metadata_store: Store, decision: Decision) -> None:
    """The copy from which `flow recover` rebuilds a ledger. It is written first, so every commit has one."""
    brief = decision.model_copy(update={"result": decision.result.model_copy(update={"files": []})})
    metadata_store.write(_journal_path(decision.load), brief.model_dump_json().encode())


def newest_in_journal(metadata_store: Store, pipeline: str) -> LoadId | None:
    names = (PurePosixPath(entry.path).stem for entry in metadata_store.list(f"{pipeline}/loads"))
    number = max(map(int, filter(str.isdigit, names)), default=None)
    return None if number is None else LoadId(pipeline, number)


def has_journal(metadata_store: Store, load: LoadId) -> bool:
    return metadata_store.entry(_journal_path(load)) is not None


def read_journal(metadata_store: Store, load: LoadId) -> Decision:
    path = _journal_path(load)
    if not has_journal(metadata_store, load):
        raise FlowError(
            f"The journal entry {metadata_store.locate(path)} is missing. Restore it, or the ledger, from a backup."
        )
    decision = Decision.model_validate_json(metadata_store.read(path))
    if decision.format > FORMAT:
        raise FlowError(
            f"The journal entry {metadata_store.locate(path)} comes from a newer Flow Defs. Upgrade to read it."
        )
    return decision
