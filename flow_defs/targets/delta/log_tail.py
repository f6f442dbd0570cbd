"""Lets deltalake open a local table without listing its whole log, which may have a month's entries.

It is shown a folder of links to the last checkpoint and the entries since. A bucket lists from a name on by itself.
"""

import json
import tempfile
from itertools import count, takewhile
from pathlib import Path

LOG_FOLDER, HINT = "_delta_log", "_last_checkpoint"
# The most versions to look through for a checkpoint, and for an entry after a missing one.
_BACKWARDS, _PAST_A_GAP = 100, 10


def entry_name(version: int) -> str:
    return f"{version:020}.json"


def checkpoint_name(version: int) -> str:
    return f"{version:020}.checkpoint.parquet"


def link_tail(table: Path, version: int | None, scratch: Path) -> Path | None:
    """A folder that opens as the table at that version, without its data. None unless its log is in plain order."""
    log = table / LOG_FOLDER
    start = _checkpoint_before(log, version)
    if start is None or (log / "_sidecars").exists():
        return None
    wanted = count(start) if version is None else range(start, version + 1)
    versions = list(takewhile(lambda number: (log / entry_name(number)).exists(), wanted))
    if not versions or (_goes_on_after_a_gap(log, versions[-1]) if version is None else versions[-1] < version):
        return None
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / LOG_FOLDER).mkdir()
    for name in (checkpoint_name(start), *map(entry_name, versions)):
        (folder / LOG_FOLDER / name).symlink_to(log / name)
    return folder


def _checkpoint_before(log: Path, version: int | None) -> int | None:
    if version is None:
        try:
            version = int(json.loads((log / HINT).read_bytes())["version"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
    earlier = range(version, max(version - _BACKWARDS, -1), -1)
    return next((start for start in earlier if (log / checkpoint_name(start)).exists()), None)


def _goes_on_after_a_gap(log: Path, last: int) -> bool:
    return any((log / entry_name(later)).exists() for later in range(last + 2, last + 2 + _PAST_A_GAP))
