"""Asking a table, before the decision, which of a load's rows it would refuse."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from flow_defs.targets.change import Match

# A row's place among those of its load, from 1.
NUMBER = "__number"
# True for a row that is not written, since a later delivery in the load, or a change loaded before, takes its place.
IS_REPLACED = "__is_replaced"


class RefusedRow(NamedTuple):
    number: int
    field: str | None
    code: str
    # It names the column or constraint, and quotes no value.
    message: str


@dataclass(frozen=True)
class OfferedRows:
    # A DuckDB relation of these columns, with NUMBER, TOMBSTONE, IS_REPLACED and an ABSENT mark for each of `silent`.
    relation: str
    columns: Sequence[str]
    silent: Sequence[str]
    # Whether a column that a row says nothing of keeps its earlier value.
    merges: bool
    repeats_keys: bool
    has_deletes: bool
    # The stored rows that the load removes, unless they have one of `named_keys`. A Match without columns is all.
    leaving: Sequence[Match]
    named_keys: Match | None
    # The table has refused them for a reason that only a write shows, so each is to be written and taken back.
    needs_trial: bool


class Screen(ABC):
    """A refusal may lead to others, so the caller asks until there are no more. Each row is given only once."""

    @abstractmethod
    def withdraw(self, numbers: Sequence[int]) -> None:
        """These rows will not come after all."""

    @abstractmethod
    def invalid_rows(self) -> list[RefusedRow]:
        """Those that a type, NOT NULL, CHECK or foreign key refuses."""

    @abstractmethod
    def duplicate_rows(self) -> list[RefusedRow]:
        """Those whose unique value a stored row has, or an earlier row of the load."""

    @abstractmethod
    def rows_refused_on_trial(self) -> list[RefusedRow]:
        """With `needs_trial`, those that anything else refuses, such as a trigger."""

    @abstractmethod
    def close(self) -> None:
        """Leaves the table as it was. The screens of one load are closed together."""
