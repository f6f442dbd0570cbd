"""Which files of a Delta log may go, and which versions it still reaches."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from flow_defs.storage.store import Entry, Store
from flow_defs.targets.delta.log_tail import LOG_FOLDER

_NAME = re.compile(r"(\d{20})\.(json|crc|checkpoint\..+|\d{20}\.compacted\.json)")
_OWN_CHECKPOINT = "checkpoint.parquet"
_INTERVAL = re.compile(r"(?:interval\s+)?(\d+)\s+(hour|day|week)s?", re.IGNORECASE)
_SECONDS = {"hour": 3600, "day": 86_400, "week": 604_800}
# A reader may have chosen the one before the last.
_NEWEST_CHECKPOINTS_KEPT = 2


@dataclass(frozen=True)
class _LogFile:
    version: int
    kind: str
    entry: Entry


class LogListing:
    def __init__(self, store: Store, table: str) -> None:
        names = ((_NAME.fullmatch(e.path.rpartition("/")[2]), e) for e in store.list(f"{table}/{LOG_FOLDER}"))
        files = (_LogFile(int(name[1]), name[2], entry) for name, entry in names if name)
        self._files = sorted(files, key=lambda file: file.version)

    def reaches(self, version: int) -> bool:
        starts = (file for file in self._files if file.version == 0 or file.kind.startswith("checkpoint"))
        return any(file.version <= version for file in starts)

    def version_at(self, time: float) -> int:
        """The one that was current then, or else the first."""
        entries = [file for file in self._files if file.kind == "json"]
        first_later = next((index for index, file in enumerate(entries) if file.entry.modified >= time), len(entries))
        return entries[max(first_later - 1, 0)].version if entries else 0

    def needless(self, keep_from: int) -> list[str]:
        """What no version from that one on needs, oldest first. Of the later checkpoints, one a day is enough."""
        checkpoints = [file for file in self._files if file.kind == _OWN_CHECKPOINT]
        start = max((file.version for file in checkpoints if file.version <= keep_from), default=0)
        later = [file for file in checkpoints[:-_NEWEST_CHECKPOINTS_KEPT] if file.version >= start]
        days = groupby(later, key=lambda file: file.entry.modified // _SECONDS["day"])
        surplus = [file for _, of_a_day in days for file in list(of_a_day)[1:]]
        return [file.entry.path for file in (*(file for file in self._files if file.version < start), *surplus)]


def stated_seconds(configuration: Mapping[str, str], name: str) -> float:
    """A period that the table's owner has set as a property, or 0."""
    stated = _INTERVAL.fullmatch(configuration.get(name, "").strip())
    return int(stated[1]) * _SECONDS[stated[2].lower()] if stated else 0
