"""From a URL in a definition to its store."""

from pathlib import Path

from flow_defs.spec.places import resolved
from flow_defs.spec.systems import S3Options
from flow_defs.storage.local import LocalStore
from flow_defs.storage.store import Store


def open_store(url: str, root: Path, options: S3Options) -> Store:
    """`root` is the project, to which a folder is relative."""
    if url.startswith("s3://"):
        from flow_defs.storage.s3 import S3Store

        return S3Store(url, options)
    return LocalStore(Path(resolved(url, root)))
