"""What upkeep must keep for the pipelines that read a table: its versions, or the digests of its rows."""

import time
from collections.abc import Iterable

from flow_defs.ledger.records import Checkpoint
from flow_defs.services import Services


def versions_still_read(services: Services, table_id: str, open_checkpoints: Iterable[Checkpoint]) -> set[int]:
    """Also by pipelines that have left the project. `open_checkpoints` are where the open loads will end."""
    checkpoints = list(open_checkpoints)
    for known in services.ledger.pipelines.all():
        if "table_id" in (known.checkpoint or ()):
            checkpoints += _needed_checkpoints(services, known.pipeline)
    return {checkpoint["version"] for checkpoint in checkpoints if checkpoint.get("table_id") == table_id}


def prune_digests(services: Services, pipeline: str, retention_hours: float) -> None:
    """The caller holds the lease."""
    store = services.metadata_store
    if "digests" in services.ledger.pipelines.checkpoint(pipeline):
        needed = {checkpoint.get("digests") for checkpoint in _needed_checkpoints(services, pipeline)}
        before = time.time() - retention_hours * 3600
        store.delete({entry.path for entry in store.list(f"{pipeline}/digests") if entry.changed < before} - needed)


def _needed_checkpoints(services: Services, pipeline: str) -> list[Checkpoint]:
    """Where it stands, where its last load ended, and both ends of each load that awaits a reload."""
    ledger = services.ledger
    held = [
        load.checkpoint for load in ledger.loads.committed(pipeline) if load.checkpoint and load.holders(load.targets)
    ]
    needed: list[Checkpoint | None] = [ledger.pipelines.checkpoint(pipeline), *held[-1:]]
    for load in ledger.loads.awaiting_reload(pipeline):
        needed += [load.checkpoint_before, load.checkpoint]
    return list(filter(None, needed))
