"""How a run tells that a file has stopped growing: by two equal listings, on our own clock."""

import time

from flow_defs.sources.files.collection import FileCollection
from flow_defs.sources.files.sync import sync
from flow_defs.sources.run import Run

# Long enough for an upload to show, and for a time in whole seconds to move on.
_SECONDS_BY_HAND = 1.5
_LONGEST_WAIT = 60


class Settling:
    def __init__(self, run: Run, collection: FileCollection) -> None:
        self._run = run
        self._is_blind = collection.store.shows_partial_files
        self._listed_at = time.time()
        self._seconds: float | None = run.runtime.files.settle_seconds
        if not run.automatic:
            # A run by hand waits only where nothing else would tell it of an upload.
            must_look = self._is_blind and not collection.companions.templates
            self._seconds = min(run.runtime.files.settle_seconds, _SECONDS_BY_HAND) if must_look else None

    def sync(self) -> list[str]:
        """Lists once more after a wait, if it is the first to see a file: the next run may be a day away."""
        run = self._run
        notes = sync(run.services, run.pipeline, run.runtime)
        if not (self._is_blind and self._seconds):
            return notes
        pending = run.services.ledger.files.with_status(run.pipeline.name, "pending")
        settled_at = max((file.changed_at + self._seconds for file in pending if not file.is_loaded), default=0)
        if settled_at <= self._listed_at:
            return notes
        time.sleep(min(max(settled_at - time.time(), 0), _LONGEST_WAIT))
        self._listed_at = time.time()
        return list(dict.fromkeys([*notes, *sync(run.services, run.pipeline, run.runtime)]))

    def least_age(self) -> float | None:
        """Of a file that the run may take, in seconds. None if any may be."""
        if self._is_blind and self._seconds:
            return self._seconds + time.time() - self._listed_at
        return self._seconds
