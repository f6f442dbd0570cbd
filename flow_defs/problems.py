"""Failures that carry a message for a person. None of them holds a record's value."""

import difflib
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


class FlowError(Exception):
    """Shown without a traceback; the run or command fails (exit status 1)."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        # An exception's text, which may quote records. It is for the error store alone.
        self.detail = detail


class UsageError(FlowError):
    """A wrong call or definition (exit status 2). Trying again cannot help."""


class OutageError(FlowError):
    """A disk, server or network failed. No record or file is at fault, and trying again can help."""


@dataclass(frozen=True)
class Problem:
    """One mistake in a YAML file or an override."""

    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class DefinitionError(UsageError):
    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = tuple(problems)


def unexpected(error: Exception) -> FlowError:
    """A library's or plugin's message may quote a record or a secret, so only its type and place are shown."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return FlowError(f"Unexpected {type(error).__name__} in {frame.name}.", "".join(traceback.format_exception(error)))


def not_installed(what: str, extra: str) -> str:
    return f'{what} is not installed. In the Flow Defs checkout: pip install ".[{extra}]"'


def suggest(name: str, valid: Iterable[str]) -> str:
    """The sentence that follows "unknown X": the nearest valid name, or else all of them."""
    by_folded = {choice.casefold(): choice for choice in valid}
    if nearest := difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    return f"Choose from: {some(list(by_folded.values()), 20)}." if by_folded else "None is defined."


def some(names: Sequence[object], limit: int = 5) -> str:
    shown = ", ".join(map(str, names[:limit]))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
