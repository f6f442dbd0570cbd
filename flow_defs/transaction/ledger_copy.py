"""Condenses the journal: one entry with a copy of the ledger takes the place of all before it."""

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath

from pydantic_core import to_json

from flow_defs.ledger.copies import CopiedRows
from flow_defs.ledger.records import UPKEEP_RUN, LoadId
from flow_defs.ledger.updates import MoveCheckpoint, RecordLoad, Update
from flow_defs.problems import FlowError
from flow_defs.records.result import Result
from flow_defs.services import Services
from flow_defs.storage.store import ChangedError, Store
from flow_defs.transaction.decision import FORMAT, Decision
from flow_defs.transaction.journal import write_journal

_SUFFIX = "-ledger.jsonl.gz"


def restart_journal(services: Services, holder: LoadId) -> None:
    """`holder` has the lease, and the ledger agrees with the tables."""
    ledger, store = services.ledger, services.metadata_store
    known, path, rows = ledger.pipelines.get(holder.pipeline), f"{holder.pipeline}/loads/{holder.number}{_SUFFIX}", 0
    with store.writing(path) as draft, gzip.open(draft, "wb", compresslevel=1) as file:
        for page in ledger.copies.read(holder.pipeline):
            file.write(to_json(page) + b"\n")
            rows += len(next(iter(page["columns"].values())))
    updates: list[Update] = [RecordLoad(targets=[], origin=known.origin)]
    updates += [] if known.checkpoint is None else [MoveCheckpoint(after=known.checkpoint)]
    entry = Decision(
        format=FORMAT,
        pipeline=holder.pipeline,
        number=holder.number,
        previous=None,
        changes=[],
        updates=updates,
        result=Result(run_id=f"{UPKEEP_RUN}{holder.number}", status="succeeded"),
        write_retries=0,
        ledger_copy=path,
    )
    ledger.loads.require_lease(holder)
    write_journal(store, entry)
    with ledger.fenced(holder):
        ledger.pipelines.set_copied(holder, rows)
    # The last load's own entry stays, for a step of its run that is repeated.
    last = known.last_committed or 0
    entries = _entries(store, holder.pipeline)
    store.delete([path for path, number in entries if number < last or number == known.copied_in != holder.number])


def newest_copy(store: Store, pipeline: str) -> int:
    """The number of its entry, or 0."""
    entries = dict(_entries(store, pipeline))
    whole = (n for path, n in entries.items() if path.endswith(_SUFFIX) and f"{pipeline}/loads/{n}.json" in entries)
    return max(whole, default=0)


def copied_rows(store: Store, path: str) -> Iterator[CopiedRows]:
    try:
        with store.open(path) as stream, gzip.open(stream) as lines:
            yield from map(json.loads, lines)
    except (ChangedError, EOFError, ValueError, zlib.error):
        raise FlowError(
            f"The journal's file {store.locate(path)} is missing or damaged. Restore it, or the ledger, from a backup."
        ) from None


def _entries(store: Store, pipeline: str) -> Iterator[tuple[str, int]]:
    for entry in store.list(f"{pipeline}/loads"):
        number = PurePosixPath(entry.path).name.removesuffix(_SUFFIX).removesuffix(".json")
        if number.isdigit():
            yield entry.path, int(number)
