"""From a URL in a definition to its store."""

from pathlib import Path

from flow_defs import plugins
from flow_defs.spec.places import scheme_of
from flow_defs.spec.systems import S3Options
from flow_defs.storage.store import Store


def open_store(url: str, root: Path, options: S3Options) -> Store:
    """`root` is the project, to which a folder is relative. `options` may be a whole system, with its credentials."""
    plugin = plugins.stores[scheme_of(url)]
    settings = options.model_dump(by_alias=True, include=set(plugin.config.model_fields))
    store: Store = plugin.load()(plugin.config.model_validate(settings | {"type": "files", "url": url}), root)
    return store
