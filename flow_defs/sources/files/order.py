"""A file's position among its pipeline's deliveries: `source.order` as a text that sorts bytewise."""

import hashlib
from bisect import bisect_right
from collections.abc import Collection
from itertools import accumulate

from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.ledger import Ledger
from flow_defs.ledger.records import Delivery, LoadId
from flow_defs.records.split import PathFields, arrival_position
from flow_defs.spec.builtin_sources import FilesConfig
from flow_defs.spec.patterns import natural_key

# It sorts before every character of a name.
_END = "\x01"
_LOAD_DIGITS = len(arrival_position(0))


class FileOrder:
    def __init__(self, source: FilesConfig) -> None:
        self._terms = source.order_terms
        self._types = source.path_fields
        # Keys that were made by another `order` cannot be compared with these.
        self._signature = _short_digest(repr([(term, self._types.get(term)) for term in self._terms]))

    def key(self, file: FileRecord | Delivery, fields: PathFields) -> str:
        """For a delivery, the key that it would get if it came now."""
        came_at = file.changed_at if isinstance(file, FileRecord) else file.load / 1000
        own = {"modified": _time_key(file.modified or 0), "arrival": _time_key(came_at), "name": natural_key(file.path)}
        keys = [own.get(term) or self._field_key(term, fields.get(term)) for term in self._terms]
        # Natural order cannot tell part1 from part01.
        return _END.join([self._signature, *keys, _short_digest(file.path)])

    def _field_key(self, name: str, value: str | None) -> str:
        if value is None:
            return ""
        return "=" + (value if self._types[name] in ("date", "timestamp") else natural_key(value))

    def key_after(self, key: str, earlier: Delivery) -> str:
        """A file that has changed comes after its earlier version, whatever its time says."""
        earlier_key = (earlier.sort_key or "")[:-_LOAD_DIGITS]
        return max(key, earlier_key) if earlier_key.startswith(self._signature) else key

    def positions(self, ledger: Ledger, load: LoadId, keys: Collection[str]) -> dict[str, str]:
        """The position of each new delivery.

        It begins with this load's number, or with that of the first loaded delivery that comes after it. So the
        positions of one pipeline are in its own order, and those of different pipelines in the order of arrival.
        """
        if not keys:
            return {}
        later = ledger.deliveries.sorted_between(load.pipeline, min(keys), self._signature + "~")
        by_key = sorted((delivery.sort_key or "", delivery.placement.delivery[:_LOAD_DIGITS]) for delivery in later)
        now = arrival_position(load.number)
        earliest_from = [*accumulate([now, *(since for _, since in reversed(by_key))], min)][::-1]
        loaded_keys = [key for key, _ in by_key]
        return {key: f"{earliest_from[bisect_right(loaded_keys, key + now)]}.{key}{now}" for key in keys}


def sort_key_in(position: str) -> str | None:
    """None for a position that is only that of arrival."""
    return position[_LOAD_DIGITS + 1 :] if position[_LOAD_DIGITS:].startswith(".") else None


def _time_key(seconds: float) -> str:
    # The offset is for times before 1970.
    return f"{round(seconds * 1e6) + 10**17:019}"


def _short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
