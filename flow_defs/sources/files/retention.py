"""Removing what a pipeline archived, once it is old enough."""

import time
from contextlib import suppress

from flow_defs.services import Services
from flow_defs.sources.files.collection import FileCollection
from flow_defs.spec.maintenance import DAY_SECONDS
from flow_defs.spec.pipeline import Pipeline
from flow_defs.storage.store import ChangedError


def archived_name(url: str, path: str) -> str:
    return f"{url.rstrip('/')}/{path}"


def apply_retention(services: Services, pipeline: Pipeline, days: float) -> None:
    ledger, collection = services.ledger, FileCollection(services, pipeline)
    expired = ledger.archives.archived_by(pipeline.name, time.time() - days * DAY_SECONDS)
    needed = _needed_for_reloads(services) if expired else set()
    removed = []
    try:
        for file in expired:
            if (file.url, file.path) in needed:
                continue
            # A file that someone has put in its place is not this pipeline's to remove.
            with suppress(ChangedError):
                collection.archive(file.url).delete_version(file.path, file.version)
                removed.append(archived_name(file.url, file.path))
            ledger.archives.forget(file)
    finally:
        ledger.files.forget_archived_copies(removed, "Archived, and removed after the retention.")


def _needed_for_reloads(services: Services) -> set[tuple[str, str]]:
    lost = (
        delivery for name in services.project.pipelines for delivery in services.ledger.deliveries.awaiting_reload(name)
    )
    copies = filter(None, (delivery.archived_copy for delivery in lost))
    return {(found["url"], found["path"]) for found in copies}
