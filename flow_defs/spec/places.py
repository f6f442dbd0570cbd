"""Locations in definitions, in a form that can be compared."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

from flow_defs import plugins
from flow_defs.plugins import StorePlugin

OWN_PLACES = ("warehouse", "error_store", "staging")
DEFAULT_ARCHIVE = "archive"
LOCAL_SCHEME = "file"


def scheme_of(url: str) -> str:
    """The name of its store's plugin."""
    scheme, is_url, _ = url.partition("://")
    return scheme if is_url else LOCAL_SCHEME


def store_plugin(url: str) -> StorePlugin | None:
    return plugins.stores.get(scheme_of(url))


def is_shared(url: str) -> bool:
    """Whether other machines see the same files there."""
    plugin = store_plugin(url)
    return plugin is None or plugin.is_shared


def example_urls(suits: Callable[[StorePlugin], bool] = lambda plugin: True) -> str:
    """For a message, such as "a folder or s3://bucket/prefix"."""
    *others, last = sorted(plugin.example_url for plugin in plugins.stores.all().values() if suits(plugin))
    return f"{', '.join(others)} or {last}" if others else last


def shared_example_urls() -> str:
    return example_urls(lambda plugin: plugin.is_shared and plugin.holds_state)


def resolved(url: str, root: Path) -> str:
    """A bucket's URL or an absolute folder, without a slash at its end. `root` is the project."""
    if scheme_of(url) != LOCAL_SCHEME:
        return url.rstrip("/")
    folder = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
    return str((root / Path(folder).expanduser()).resolve())


def lies_in(place: str, folder: str) -> bool:
    return f"{place}/".startswith(f"{folder.rstrip('/')}/")


def server_of(url: str) -> str:
    """A URL up to its path: a bucket, or a user at a host."""
    return "/".join(url.split("/")[:3])
