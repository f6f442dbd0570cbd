"""Removing what a pipeline archived, once it is old enough."""

import time
from contextlib import suppress

from sqlalchemy import delete, update

from flow_defs.ledger import tables
from flow_defs.ledger.database import in_groups
from flow_defs.services import Services
from flow_defs.sources.files.collection import Collection
from flow_defs.spec.pipeline import Pipeline
from flow_defs.storage.store import ChangedError

_DAY_SECONDS = 86_400


def archived_name(url: str, path: str) -> str:
    return f"{url.rstrip('/')}/{path}"


def apply_retention(services: Services, pipeline: Pipeline, days: float) -> None:
    archives, collection = tables.archives.c, Collection(services, pipeline)
    expired = archives.archived_at <= time.time() - days * _DAY_SECONDS
    rows, removed = services.ledger.rows(tables.archives, pipeline.name, expired), []
    owed = (d for name in services.project.pipelines for d in services.ledger.files.owed(name)) if rows else ()
    needed = {(d.copy["url"], d.copy["path"]) for d in owed if d.copy}
    try:
        for row in (row for row in rows if (row.url, row.path) not in needed):
            # A file that someone has put in its place is not this pipeline's to remove.
            with suppress(ChangedError):
                collection.archive(row.url).delete_version(row.path, row.version)
                removed.append(archived_name(row.url, row.path))
            this = (archives.pipeline == pipeline.name) & (archives.url == row.url) & (archives.path == row.path)
            services.ledger.database.execute(delete(tables.archives).where(this, expired))
    finally:
        noted = update(tables.files).values(archived_to=None, note="Archived, and removed after the retention.")
        for group in in_groups(removed):
            services.ledger.database.execute(noted.where(tables.files.c.archived_to.in_(group)))
