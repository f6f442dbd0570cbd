"""Lets deltalake open a local table without listing its whole log, which may have a month's entries.

It is shown a folder of links to the last checkpoint and the entries since. A bucket lists from a name on by itself.
"""

import json
import tempfile
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from urllib.parse import unquote

LOG_FOLDER, HINT = "_delta_log", "_last_checkpoint"
ENGINE = "Flow Defs"
# The most versions to look through for a checkpoint.
_BACKWARDS = 100
# An entry that came into the folder longer than this after its commit began may be a copy.
_SECONDS_TO_WRITE = 0.5
# One call stamps a file and its folder, but the clock may tick in between.
_SECONDS_IN_A_TICK = 0.011


def entry_name(version: int) -> str:
    return f"{version:020}.json"


def checkpoint_name(version: int) -> str:
    return f"{version:020}.checkpoint.parquet"


def link_tail(table: Path, version: int | None, scratch: Path) -> Path | None:
    """A folder that opens as the table at that version, without its data. None if the whole log has to be listed."""
    log = table / LOG_FOLDER
    start = _checkpoint_before(log, version)
    # deltalake would decode a `%20` in the folder's name.
    if start is None or (log / "_sidecars").exists() or unquote(str(scratch)) != str(scratch):
        return None
    wanted = count(start) if version is None else range(start, version + 1)
    versions = list(takewhile(lambda number: (log / entry_name(number)).exists(), wanted))
    if not versions or not (_is_surely_the_end(log, versions[-1]) if version is None else versions[-1] == version):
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


def _is_surely_the_end(log: Path, version: int) -> bool:
    """Whether we wrote this entry at the log's end, and no file has come or gone since.

    Otherwise it may only be the last before a gap, as when a backup is copied over the table.
    """
    with suppress(OSError, ValueError, KeyError, TypeError):
        entry = log / entry_name(version)
        with entry.open("rb") as lines:
            about = json.loads(lines.readline())["commitInfo"]
        # No copy keeps a ctime. A checkpoint of this version, and then the hint, are written after the entry.
        last = log / HINT if (log / checkpoint_name(version)).exists() else entry
        is_original = abs(entry.stat().st_ctime - about["timestamp"] / 1000) < _SECONDS_TO_WRITE
        is_last_change = log.stat().st_ctime - last.stat().st_ctime < _SECONDS_IN_A_TICK
        return bool(about["engineInfo"] == ENGINE and is_original and is_last_change)
    return False
