"""What an exception in the user's code means, and what may be said about it in a log."""

import errno
import traceback
from collections.abc import Iterator
from pathlib import Path

# Refused credentials, a time-out, a rate limit. Every status from 500 counts too.
_SERVER_SIDE_STATUSES = (401, 403, 407, 408, 429)
# A value used as a path or an offset causes these.
_CAUSED_BY_VALUES = (None, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ)


class BadFile(Exception):
    """Raised by a reader or a step to fail the file that it was given. The text is shown, so keep values out of it."""


class StepRaised(Exception):
    """The user's function raised. `detail` may hold record values, so it is for the error store alone."""

    def __init__(self, summary: str, detail: str, outage: bool, bad_file: bool = False) -> None:
        super().__init__(summary)
        self.summary = summary
        self.detail = detail
        self.outage = outage
        # It was a BadFile, so the detail is meant to be shown.
        self.bad_file = bad_file

    def __reduce__(self) -> tuple[type["StepRaised"], tuple[str, str, bool, bool]]:
        return StepRaised, (self.summary, self.detail, self.outage, self.bad_file)


def describe(error: BaseException, root: Path, file: str) -> StepRaised:
    """An exception of the user's code as a StepRaised. `file` is the one that was called, relative to `root`."""
    place = file
    for frame, line in traceback.walk_tb(error.__traceback__):
        path = Path(frame.f_code.co_filename)
        if path == root / file:
            place = f"{file} line {line}"
        elif path.is_relative_to(root) and not {".flow", "site-packages"} & set(path.relative_to(root).parts):
            place = f"{path.relative_to(root)} line {line}"
    detail = traceback.format_exception_only(error)[0].partition(": ")[2].removesuffix("\n")
    summary, detail = f"{type(error).__name__} at {place}", detail.encode(errors="backslashreplace").decode()
    if isinstance(error, BadFile):
        return StepRaised(summary, detail or f"{summary}.", outage=False, bad_file=True)
    return StepRaised(summary, detail, outage=any(map(_is_outage, _causes(error))))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and its causes, since HTTP and database clients wrap a lost connection in exceptions of their own."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ if error.__suppress_context__ else error.__context__


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, MemoryError | ConnectionError | TimeoutError):
        return True
    # The first is where requests and httpx keep it, the second urllib.
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
    if isinstance(status, int):
        return status >= 500 or status in _SERVER_SIDE_STATUSES
    # Decompressors and parsers report bad bytes as an OSError without a number.
    return isinstance(error, OSError) and error.errno not in _CAUSED_BY_VALUES
