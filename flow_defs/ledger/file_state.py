"""A file in a pipeline's file list: its states, and every transition between them."""

from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from typing import Self


class FileState(StrEnum):
    # The tables do not have these bytes.
    PENDING = "pending"
    PROCESSING = "processing"
    FAILED = "failed"
    # They do not, and a reset has asked for the file. That still holds if bytes come back that were loaded.
    RESET_NEW_PENDING = "reset_new_pending"
    RESET_NEW_PROCESSING = "reset_new_processing"
    RESET_NEW_FAILED = "reset_new_failed"
    # They do, and a reset has asked for the file again.
    RESET_PENDING = "reset_pending"
    RESET_PROCESSING = "reset_processing"
    # Only in a ledger that 0.1.0 left: a reset that fails leaves its file LOADED.
    RESET_FAILED = "reset_failed"
    # They do, and a run that takes every file, such as `read: full`, reads it again.
    REREAD_PENDING = "reread_pending"
    REREAD_PROCESSING = "reread_processing"
    REREAD_FAILED = "reread_failed"
    # Nothing is left to do.
    LOADED = "loaded"
    SKIPPED = "skipped"
    # No run takes it: an operator has given it up, or its path only nearly matches.
    DISMISSED = "dismissed"
    UNMATCHED = "unmatched"
    # It has left the source: after it was dealt with, or before.
    REMOVED = "removed"
    MISSING = "missing"


class FileEvent(Enum):
    CLAIM = auto()
    # Its load ended without a commit, through no fault of this file.
    RELEASE = auto()
    FAIL = auto()
    RETRY = auto()
    RESET = auto()
    VANISH = auto()


_S = FileState
# What users see of each state.
STATES_BY_STATUS: dict[str, tuple[FileState, ...]] = {
    "pending": (_S.PENDING, _S.RESET_NEW_PENDING, _S.RESET_PENDING, _S.REREAD_PENDING),
    "processing": (_S.PROCESSING, _S.RESET_NEW_PROCESSING, _S.RESET_PROCESSING, _S.REREAD_PROCESSING),
    "processed": (_S.LOADED, _S.SKIPPED, _S.REMOVED),
    "failed": (_S.FAILED, _S.RESET_NEW_FAILED, _S.RESET_FAILED, _S.REREAD_FAILED),
    "missing": (_S.MISSING,),
    "dismissed": (_S.DISMISSED,),
    "unmatched": (_S.UNMATCHED,),
}
STATUS_OF = {state: status for status, states in STATES_BY_STATUS.items() for state in states}

_UNLOADED = (_S.PENDING, _S.PROCESSING, _S.FAILED, _S.SKIPPED)
_RESET_NEW = (_S.RESET_NEW_PENDING, _S.RESET_NEW_PROCESSING, _S.RESET_NEW_FAILED)
_RESET = (_S.RESET_PENDING, _S.RESET_PROCESSING, _S.RESET_FAILED)
_REREAD = (_S.REREAD_PENDING, _S.REREAD_PROCESSING, _S.REREAD_FAILED)
LOADED_STATES = (_S.LOADED, *_RESET, *_REREAD)
GONE_STATES = (_S.REMOVED, _S.MISSING)

# For each event, the states that it leads to, and from which. It leaves any other state as it is.
# What comes of a file's bytes does not depend on its state: see `changed`, `loaded`, `skipped` and `unloaded` below.
_TRANSITIONS: dict[FileEvent, dict[FileState, tuple[FileState, ...]]] = {
    FileEvent.CLAIM: {
        _S.PROCESSING: _UNLOADED,
        _S.RESET_NEW_PROCESSING: _RESET_NEW,
        _S.RESET_PROCESSING: _RESET,
        _S.REREAD_PROCESSING: (_S.LOADED, *_REREAD),
    },
    FileEvent.RELEASE: {
        _S.PENDING: (_S.PROCESSING,),
        _S.RESET_NEW_PENDING: (_S.RESET_NEW_PROCESSING,),
        _S.RESET_PENDING: (_S.RESET_PROCESSING,),
        _S.LOADED: (_S.REREAD_PROCESSING,),
    },
    FileEvent.FAIL: {
        _S.FAILED: _UNLOADED,
        _S.RESET_NEW_FAILED: _RESET_NEW,
        _S.LOADED: _RESET,
        _S.REREAD_FAILED: (_S.LOADED, *_REREAD),
    },
    FileEvent.RETRY: {
        _S.PENDING: (_S.FAILED,),
        _S.RESET_NEW_PENDING: (_S.RESET_NEW_FAILED,),
        _S.RESET_PENDING: (_S.RESET_FAILED,),
        _S.REREAD_PENDING: (_S.REREAD_FAILED,),
    },
    FileEvent.RESET: {
        _S.RESET_NEW_PENDING: (*_UNLOADED, *_RESET_NEW, _S.DISMISSED),
        _S.RESET_PENDING: LOADED_STATES,
    },
    FileEvent.VANISH: {
        _S.REMOVED: (_S.LOADED, _S.SKIPPED, _S.DISMISSED, _S.RESET_PENDING, _S.RESET_FAILED),
        _S.MISSING: (
            _S.PENDING,
            _S.FAILED,
            _S.RESET_NEW_PENDING,
            _S.RESET_NEW_FAILED,
            _S.REREAD_PENDING,
            _S.REREAD_FAILED,
        ),
    },
}


def next_state(state: FileState, event: FileEvent) -> FileState:
    for after, states_before in _TRANSITIONS[event].items():
        if state in states_before:
            return after
    return state


@dataclass(frozen=True)
class AfterAction:
    """The archiving or deleting that is still to be done for a loaded file."""

    # None deletes it.
    archive_url: str | None
    # It comes from the pipeline's file and follows that file's changes, unlike what one run was told.
    is_default: bool
    # Of the bytes that were loaded.
    digest: str = ""
    # Its path in the archive. That is noted before copying, so that a repeat knows its own copy from someone else's.
    place: str | None = None


@dataclass(frozen=True)
class LoadedFile:
    path: str
    size: int
    modified: float
    version: str
    digest: str
    changed_at: float | None = None


# The revision of a file that the ledger does not have yet.
UNSAVED = -1


@dataclass(frozen=True, kw_only=True)
class FileRecord:
    """Each method gives the record after one transition. The file list applies CLAIM and RELEASE, to many at once."""

    pipeline: str
    path: str
    size: int
    modified: float
    version: str
    # When these bytes came, by a clock that the sender cannot set; or when a sync found them gone.
    changed_at: float
    state: FileState = FileState.PENDING
    # These bytes came after the name had been gone, so they are a new delivery and not a change in place.
    redelivered: bool = False
    error: str | None = None
    note: str | None = None
    # The targets whose change could fix this failed file.
    waits_on: list[str] | None = None
    after: AfterAction | None = None
    archived_to: str | None = None
    # Where no delivery has come of it: the version of a marker, with the size and time of the file that it released.
    released_by: list[str | float] | None = None
    # The `files.on_change` of the reset that asked for these bytes, for whichever run gets to load them.
    reset_with: str | None = None
    revision: int = UNSAVED

    @property
    def status(self) -> str:
        return STATUS_OF[self.state]

    @property
    def is_loaded(self) -> bool:
        """Whether the tables have the bytes that lie in the source."""
        return self.state in LOADED_STATES

    @property
    def is_reset(self) -> bool:
        return self.state in (*_RESET, *_RESET_NEW)

    @property
    def is_gone(self) -> bool:
        return self.state in GONE_STATES

    @property
    def remark(self) -> str:
        """What an operator should know of it, beside its status."""
        return self.error or self.note or (f"Archived to {self.archived_to}" if self.archived_to else "")

    def failed(self, reason: str, waits_on: list[str] | None) -> Self:
        # A reason may quote a column's name, and PostgreSQL stores no NUL.
        file, reason = self._on(FileEvent.FAIL), reason.replace("\0", "\\0")
        if file.state == FileState.LOADED:
            return replace(file, note=f"Its rows stay as they were, since a reset failed. {reason}")
        return replace(file, error=reason, waits_on=waits_on)

    def dismissed(self) -> Self:
        """Until it is sent again, or a reset names it."""
        return replace(self, state=FileState.DISMISSED, note=f"Dismissed. {self.remark}", error=None, waits_on=None)

    def unmatched(self, note: str) -> Self:
        return replace(self, state=FileState.UNMATCHED, note=note, error=None, waits_on=None, after=None)

    def retried(self) -> Self:
        """A target that it waited on has changed."""
        return self._on(FileEvent.RETRY)

    def reset(self, on_change: str | None = None) -> Self:
        return replace(self._on(FileEvent.RESET), after=None, reset_with=on_change)

    def reset_called_off(self) -> Self:
        """Its reset has failed on another file."""
        return self._on(FileEvent.FAIL) if self.state in _RESET else self

    def vanished(self, noticed_at: float = 0) -> Self:
        """`noticed_at` is 0 if a run has archived or deleted it."""
        return replace(self._on(FileEvent.VANISH), changed_at=noticed_at)

    def changed(self, loaded_digest: str | None, after: AfterAction | None) -> Self:
        """The source has another version of it. `loaded_digest` is set if every table has those very bytes."""
        present = replace(self, error=None, waits_on=None, archived_to=None if self.is_gone else self.archived_to)
        if loaded_digest is None or self.is_reset:
            present = present if loaded_digest else replace(present, reset_with=None)
            state = FileState.PENDING
            if self.is_reset:
                state = FileState.RESET_PENDING if loaded_digest else FileState.RESET_NEW_PENDING
            return replace(present, state=state, redelivered=self.redelivered or self.is_gone, note=None, after=None)
        if self.is_gone or (self.after is None and not self.is_loaded):
            present = replace(present, after=after and replace(after, digest=loaded_digest))
        return replace(present, state=FileState.LOADED, redelivered=False)

    @classmethod
    def loaded(cls, pipeline: str, file: LoadedFile, after: AfterAction | None) -> Self:
        """A load has committed this version, whatever the file's state was."""
        return cls(
            pipeline=pipeline,
            path=file.path,
            size=file.size,
            modified=file.modified,
            version=file.version,
            changed_at=file.changed_at or file.modified,
            state=FileState.LOADED,
            after=after and replace(after, digest=file.digest),
        )

    def skipped(self, note: str | None, *, is_loaded: bool) -> Self:
        """No load will take these bytes. `is_loaded`: the tables have them, or have no need of them."""
        return replace(self, state=FileState.LOADED if is_loaded else FileState.SKIPPED, note=note, error=None)

    def unloaded(self) -> Self:
        """A table has lost its rows."""
        return replace(self, state=FileState.PENDING, after=None, note=None, error=None, waits_on=None)

    def searched_for(self, *, is_in_archive: bool) -> Self:
        """A table lacks its rows, and a recovery has looked for a copy. That matters only if it is gone."""
        if not self.is_gone:
            return self
        return replace(self, state=FileState.REMOVED if is_in_archive else FileState.MISSING)

    def _on(self, event: FileEvent) -> Self:
        return replace(self, state=next_state(self.state, event), error=None, waits_on=None)
