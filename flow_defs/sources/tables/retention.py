"""What upkeep must keep for the pipelines that read a table: its versions, or the digests of its rows."""

import time
from collections.abc import Iterable

from flow_defs.ledger.records import Checkpoint
from flow_defs.services import Services
from flow_defs.spec.maintenance import DAY_SECONDS

_DAYS_AFTER_LEAVING = 90


def versions_still_read(services: Services, table_id: str, open_checkpoints: Iterable[Checkpoint]) -> set[int]:
    """`open_checkpoints` are where the open loads will end."""
    checkpoints = list(open_checkpoints)
    for known in services.ledger.pipelines.all():
        if "table_id" in (known.checkpoint or ()) and not _has_long_left(
            services, known.pipeline, known.last_committed
        ):
            checkpoints += _needed_checkpoints(services, known.pipeline)
    return {checkpoint["version"] for checkpoint in checkpoints if checkpoint.get("table_id") == table_id}


def _has_long_left(services: Services, pipeline: str, last_load: int | None) -> bool:
    """A pipeline whose file was removed may come back, but it does not hold the log for ever."""
    if last_load is None or any(file.name == pipeline for file in services.project.files):
        return False
    return time.time() - last_load / 1000 > _DAYS_AFTER_LEAVING * DAY_SECONDS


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
