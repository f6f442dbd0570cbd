"""Locations in definitions, in a form that can be compared."""

from pathlib import Path
from urllib.parse import unquote

OWN_PLACES = ("warehouse", "error_store", "staging")
DEFAULT_ARCHIVE = "archive"


def resolved(url: str, root: Path) -> str:
    """A bucket's URL or an absolute folder, without a slash at its end. `root` is the project."""
    if "://" in url and not url.startswith("file://"):
        return url.rstrip("/")
    folder = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
    return str((root / Path(folder).expanduser()).resolve())


def lies_in(place: str, folder: str) -> bool:
    return f"{place}/".startswith(f"{folder.rstrip('/')}/")
