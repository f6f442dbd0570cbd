"""A pipeline's open error records."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from flow_defs.operations.audit import record_act
from flow_defs.problems import plural
from flow_defs.rejects.store import listing, open_errors
from flow_defs.services import Services
from flow_defs.sources.corrections import AcceptedChanges, corrections_in, stage_corrections
from flow_defs.spec.pipeline import Pipeline
from flow_defs.storage.blobs import write_query
from flow_defs.storage.sql import Sql, literal
from flow_defs.transaction.progress import Progress
from flow_defs.upkeep.dismiss import dismiss_errors

_MOST_REASONS = 50


@dataclass(frozen=True)
class ErrorFilter:
    file: str | None = None
    # Or a file's path.
    glob: str | None = None
    # Empty for the records that are at fault as a whole.
    field: str | None = None
    code: str | None = None
    stage: str | None = None
    run_id: str | None = None
    ids: tuple[str, ...] | None = None

    @property
    def condition(self) -> str:
        tests = {
            "source = {0}": self.file,
            "(source = {0} OR source GLOB {0})": self.glob,
            "lower(coalesce(field, '')) = lower({0})": self.field,
            "code = {0}": self.code,
            "starts_with(stage, {0})": self.stage,
            "starts_with(run_id, {0})": self.run_id,
        }
        given = [test.format(literal(value)) for test, value in tests.items() if value is not None]
        if self.ids is not None:
            given.append(f"id IN ({', '.join(map(literal, self.ids)) or 'NULL'})")
        return " AND ".join(given) or "true"


class ErrorReason(NamedTuple):
    field: str | None
    code: str
    records: int


class OpenErrors:
    def __init__(self, services: Services, sql: Sql, pipeline: str) -> None:
        self._services = services
        self._sql = sql
        self._pipeline = pipeline
        self._view = open_errors(services, sql, pipeline) if services.has_ledger else None

    def count(self, wanted: ErrorFilter) -> int:
        return self._sql.count(f"{self._view} WHERE {wanted.condition}") if self._view else 0

    def reasons(self, wanted: ErrorFilter) -> list[ErrorReason]:
        """The commonest first."""
        query = f"SELECT field, code, count(*) FROM {self._view} WHERE {wanted.condition} GROUP BY ALL"
        found = self._sql.rows(f"{query} ORDER BY 3 DESC, 1, 2 LIMIT {_MOST_REASONS}") if self._view else []
        return [ErrorReason(*row) for row in found]

    def records(self, wanted: ErrorFilter, limit: int | None = None, offset: int = 0) -> Iterator[dict[str, Any]]:
        """Unmasked, and with `resume`: see `shown_errors`."""
        return chain.from_iterable(self._sql.records(self._listing(wanted, limit, offset)) if self._view else ())

    def frames(self, wanted: ErrorFilter, limit: int | None) -> Iterator[pl.DataFrame]:
        return self._sql.frames(self._listing(wanted, limit, 0)) if self._view else iter(())

    def stage_unchanged(self, wanted: ErrorFilter) -> str:
        """For a replay of just these."""
        query = f"SELECT id, NULL::VARCHAR AS correction FROM {self._view} WHERE committed AND {wanted.condition}"
        return write_query(self._sql, self._services.staging, f"{self._pipeline}/corrections/", query).path

    def _listing(self, wanted: ErrorFilter, limit: int | None, offset: int) -> str:
        assert self._view is not None
        if limit is None:
            return listing(self._view, wanted.condition)
        # The records themselves are too large to sort a million of.
        places = f"SELECT id, load FROM {self._view} WHERE {wanted.condition}"
        page = self._sql.table(f"{places} ORDER BY part_load, part_order, place, derived LIMIT {limit} OFFSET {offset}")
        return listing(f"{self._view} SEMI JOIN {page} USING (id, load)")


def stage_edits(
    services: Services,
    pipeline: Pipeline,
    rows: Mapping[str, Mapping[str, Any]],
    origin: str,
    changes: AcceptedChanges | None,
    user: str,
) -> str:
    """From an export's rows by their ids. Gives the staged file for a replay."""
    corrections = corrections_in(services, pipeline, rows, origin, changes)
    if corrected := [key for key, correction in corrections.items() if correction is not None]:
        record_act(services, pipeline.name, user, "corrected", plural(len(corrected), "error record"), corrected)
    return stage_corrections(services, pipeline, corrections)


def dismiss(services: Services, name: str, wanted: ErrorFilter, user: str, tell: Callable[[str], None]) -> int:
    count = dismiss_errors(services, services.project.pipeline(name), wanted.condition, Progress(tell))
    if count:
        filters = [f"{part} {value}" for part, value in vars(wanted).items() if value and part != "ids"]
        what = " of ".join(filter(None, [plural(count, "error record"), ", ".join(filters)]))
        record_act(services, name, user, "dismissed", what, list(wanted.ids or ()))
    return count
