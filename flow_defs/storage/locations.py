"""From a URL in a definition to its store."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from flow_defs import plugins
from flow_defs.problems import FlowError, not_installed
from flow_defs.spec.places import scheme_of
from flow_defs.storage.store import Store


def open_store(url: str, root: Path, login: BaseModel | None = None, *, is_private: bool = False) -> Store:
    """`root` is the project, to which a folder is relative. `login` may be a whole system."""
    scheme = scheme_of(url)
    plugin = plugins.stores[scheme]
    settings = login.model_dump(by_alias=True, include=set(plugin.config.model_fields)) if login else {}
    try:
        config = plugin.config.model_validate(settings | {"type": "files", "url": url})
        store: Store = plugin.load()(config, root)
    except ValidationError:
        raise FlowError(f"No system in flow.yaml says how to reach {url}.") from None
    except ImportError:
        if plugin.extra is None:
            raise
        raise FlowError(not_installed(f"The client for {scheme}://", plugin.extra)) from None
    store.is_private = is_private
    return store
