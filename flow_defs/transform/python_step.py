"""A Python step, and the search for the records on which it raises."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from flow_defs.problems import FlowError, OutageError
from flow_defs.records.batch import faults_where
from flow_defs.records.hidden_columns import DERIVED, SPLIT
from flow_defs.spec.runtime import ERRORS_COLUMN
from flow_defs.transform.expressions import with_detail
from flow_defs.transform.lineage import (
    ORIGIN,
    Given,
    check_names,
    count_growth,
    joined,
    reattach,
    refuse_replay,
    untraced,
)
from flow_defs.transform.record_batch import RecordBatch, mask
from flow_defs.usercode.runner import StepRaised, UserCode

_SAMPLE_RECORDS = 1000


class StepFailure(FlowError):
    """A step failed on more than single records."""

    def __init__(self, message: str, detail: str = "", splits: Sequence[int] = ()) -> None:
        super().__init__(message, detail)
        # The splits to blame; none if it is the load as a whole.
        self.splits = list(splits)


class PythonStep:
    def __init__(self, code: UserCode, reference: str, lookups: Mapping[str, Any], stage: str) -> None:
        self._code = code
        self._reference = reference
        self._lookups = lookups
        self._stage = stage

    def apply(self, batch: RecordBatch, *, find_bad_records: bool, is_late: bool = False) -> None:
        if batch.rows.is_empty():
            return
        batch.rows = batch.rows.with_row_index(ORIGIN)
        try:
            results = [self._call(batch, batch.rows)]
            # A step that takes each record by itself gives twice the rows for twice the records.
            if is_late and ORIGIN not in results[0].columns:
                twice = self._call(batch, pl.concat([batch.rows] * 2))
                if twice.height != 2 * results[0].height:
                    raise refuse_replay()
        except StepRaised as error:
            if not find_bad_records:
                hint = "With `scope: chunk`, the records that cause it are found."
                raise StepFailure(f"{self._stage} raised {error.summary}. {hint}", error.detail) from None
            results = self._search(batch, error)
        remaining = batch.rows[ORIGIN]
        batch.rows = batch.rows.drop(ORIGIN)
        if results:
            _replace_rows(batch, joined(results), remaining)

    def combines(self, given: RecordBatch) -> bool:
        """Whether it works out totals: for some records twice, it gives as many rows, but other ones."""
        sample = given.rows.head(_SAMPLE_RECORDS).with_row_index(ORIGIN)
        try:
            once, twice = self._call(given, sample), self._call(given, pl.concat([sample] * 2))
        except StepRaised:
            return False
        return once.height == twice.height and not once.equals(twice)

    def _call(self, batch: RecordBatch, rows: pl.DataFrame) -> pl.DataFrame:
        try:
            answer = self._code.call(self._reference, rows.select(batch.fields).to_arrow(), self._lookups)
        except StepRaised as error:
            if error.outage:
                raise OutageError(
                    f"{self._stage} raised {error.summary}, which is no record's fault.", error.detail
                ) from None
            # The search for bad records makes a call with none, and that says nothing of any file.
            if error.bad_file and rows.height:
                # A row that an earlier step made may come from any split.
                splits = [] if (rows[DERIVED] > 0).any() else rows[SPLIT].unique().to_list()
                raise StepFailure(error.detail, splits=splits) from None
            raise
        check_names(answer.table.column_names)
        result = pl.DataFrame(answer.table).with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
        if answer.origins is None and result.height:
            return result
        origins = pl.Series(answer.origins if result.height else [], dtype=pl.UInt32)
        return result.with_columns(rows[ORIGIN].gather(origins))

    def _search(self, batch: RecordBatch, first: StepRaised) -> list[pl.DataFrame]:
        """Halves the chunk until each record that raises stands alone, and rejects those."""
        try:
            self._call(batch, batch.rows.clear())
        except StepRaised as error:
            if error.summary == first.summary and self._never_succeeds(batch):
                message = f"{self._stage} raised {error.summary} even with no records, so the fault is in the code."
                raise StepFailure(message, error.detail) from None
        retries = 0 if batch.errors.mode == "forgiving" else batch.errors.record_retries
        results, messages = [], {}
        waiting = [(batch.rows, retries)]
        while waiting:
            rows, tries_left = waiting.pop()
            if rows is not batch.rows or (rows.height == 1 and tries_left < retries):
                try:
                    results.append(self._call(batch, rows))
                    continue
                except StepRaised as error:
                    first = error
            if rows.height > 1:
                waiting += [(rows[rows.height // 2 :], retries), (rows[: rows.height // 2], retries)]
            elif tries_left:
                waiting.append((rows, tries_left - 1))
            else:
                messages[rows[ORIGIN][0]] = with_detail(f"The step raised {first.summary}.", first.detail)
        if messages:
            bad = mask(pl.Series(list(messages), dtype=pl.UInt32), batch.rows.height)
            batch.reject(faults_where(bad, None, "step_raised", pl.Series(list(messages.values()))), self._stage)
        return results

    def _never_succeeds(self, batch: RecordBatch) -> bool:
        """Whether the step also raises on a spread of single records. Some valid functions raise on an empty frame."""
        for row in batch.rows.gather_every(max(1, batch.rows.height // 20)).iter_slices(1):
            try:
                self._call(batch, row)
            except StepRaised:
                continue
            return False
        return True


def _replace_rows(batch: RecordBatch, result: pl.DataFrame, remaining: pl.Series) -> None:
    """Puts a step's result in the batch. `remaining` is the ORIGIN of each row that was not rejected."""
    # A field that is new while others are gone may be one of them, renamed.
    dropped = [name for name in batch.fields if name not in result.columns]
    made_from = {name: dropped for name in result.columns if name not in (*batch.fields, ORIGIN)}
    if ORIGIN in result.columns and result[ORIGIN].null_count() == 0:
        reattach(batch, result.with_columns(remaining.search_sorted(result[ORIGIN]).alias(ORIGIN)), made_from)
    else:
        count_growth(batch, result.height - batch.records_in(batch.rows))
        batch.rows = untraced(result.drop(ORIGIN, strict=False), Given.of([batch.rows]), made_from, 1)
        batch.originals, batch.repeats = None, False
    if ERRORS_COLUMN in batch.rows.columns:
        batch.rows = batch.rows.with_columns(pl.col(ERRORS_COLUMN).cast(pl.String))
    schema = batch.rows.schema
    batch.json_types = {name: kind for name, kind in batch.json_types.items() if schema.get(name) == pl.String}
