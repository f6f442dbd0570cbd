"""A loaded file has gone, and a new one begins with its bytes. Was it moved, or has the sender replaced it?"""

import re
from enum import Enum, auto
from functools import cached_property

from flow_defs.ledger.file_state import FileRecord
from flow_defs.ledger.records import Delivery
from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.run import Run


class Likeness(Enum):
    SAME_FILE = auto()
    OTHER_FILE = auto()
    # The tables would differ by the answer, so `files.skip_identical` has to give it.
    IN_DOUBT = auto()


class LikenessJudge:
    def __init__(self, run: Run, collection: FileCollection) -> None:
        self._run = run
        self._collection = collection

    def of(self, delivery: Delivery, new: FileRecord, *, is_name_reused: bool) -> Likeness:
        """`is_name_reused`: the delivery's path has other bytes now, as after the rotation of a log."""
        has_same_time, has_grown = delivery.modified == new.modified, new.size > delivery.size
        before, now = self._collection.fields_of(delivery), self._collection.paths.fields(new.path)
        if before != now:
            if has_grown or not has_same_time or is_name_reused:
                return Likeness.OTHER_FILE
            if not self._collection.paths.matches(delivery.path) and all(before[n] in (None, now[n]) for n in now):
                # The patterns have gained a field.
                return Likeness.SAME_FILE
            would_double = self._run.appends and not delivery.placement.is_empty
            return self._as_stated(Likeness.IN_DOUBT) if would_double else Likeness.OTHER_FILE
        if has_same_time or is_name_reused or _have_like_names(delivery.path, new.path):
            return Likeness.SAME_FILE
        if has_grown:
            return Likeness.OTHER_FILE if delivery.placement.is_empty else self._as_stated(Likeness.IN_DOUBT)
        # A move between disks, or in a bucket, sets a new time. But a snapshot may well be as it was some days ago.
        may_be_back = self._run.pipeline.takes_whole_deliveries and delivery.placement.position < self._last_position
        return self._as_stated(Likeness.IN_DOUBT if may_be_back else Likeness.SAME_FILE)

    def _as_stated(self, otherwise: Likeness) -> Likeness:
        skips = self._run.runtime.files.skip_identical
        return otherwise if skips is None else Likeness.SAME_FILE if skips else Likeness.OTHER_FILE

    @cached_property
    def _last_position(self) -> str:
        loaded = self._run.services.ledger.deliveries.all(self._run.pipeline.name)
        return max(delivery.placement.position for delivery in loaded)


def _have_like_names(first: str, second: str) -> bool:
    """Whether one has all the other's words in their order, as in `a.csv` and `done/a.1.csv`."""
    fewer, more = sorted((_words(first), _words(second)), key=len)
    remaining = iter(more)
    return all(word in remaining for word in fewer)


def _words(path: str) -> list[str]:
    """Of its folders, only those with digits tell one delivery from another."""
    folders, _, name = path.rpartition("/")
    return re.findall(r"[^\W_]*\d[^\W_]*", folders) + re.findall(r"[^\W_]+", name)
