"""A pipeline's schema, steps and outputs, ready to take a load's records."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import polars as pl

from flow_defs.problems import UsageError
from flow_defs.records.hidden_columns import DERIVED
from flow_defs.records.load_kind import LoadKind
from flow_defs.records.raw_batch import RawBatch
from flow_defs.records.rejects import Resume
from flow_defs.records.split import Split
from flow_defs.spec.pipeline import Pipeline
from flow_defs.spec.project import Project
from flow_defs.spec.runtime import ERRORS_COLUMN, Runtime
from flow_defs.spec.targets import SOURCE_FILE
from flow_defs.storage.sql import Sql, quote
from flow_defs.targets.table import Refusals
from flow_defs.transform.expressions import Evaluator
from flow_defs.transform.intake import Intake
from flow_defs.transform.lineage import joined
from flow_defs.transform.outputs import Outputs
from flow_defs.transform.parking import Parked, with_rows
from flow_defs.transform.python_step import PythonStep
from flow_defs.transform.record_batch import RecordBatch
from flow_defs.transform.routing import rows_by_target
from flow_defs.transform.sql_step import SqlStep
from flow_defs.transform.steps import apply_filter, apply_map, apply_on_error
from flow_defs.transform.whole_truth import keys_of_records, scopes_of_splits
from flow_defs.usercode.runner import UserCode

# A query for a lookup's rows, on a given connection.
LookupQuery = Callable[[Sql, str], str]


def digest_of_steps(pipeline: Pipeline, count: int) -> str:
    steps = "".join(step.model_dump_json(exclude_defaults=True) for step in pipeline.steps[:count])
    return hashlib.sha256(steps.encode()).hexdigest()[:16]


def step_groups(pipeline: Pipeline, kind: LoadKind, splits: Sequence[Split]) -> list[object]:
    """A whole-load step sees together the splits that have equal values here."""
    if kind.is_late or any(split.is_removed for split in splits):
        # Late splits come from different loads, and each has to keep its own place in the order.
        return list(range(len(splits)))
    if pipeline.source.delivery and pipeline.has_whole_load_step:
        return [split.placement.delivery for split in splits]
    return [None] * len(splits)


def mixes_splits(pipeline: Pipeline, kind: LoadKind, splits: Sequence[Split]) -> bool:
    """Whether one call of a step may get the records of several splits."""
    return pipeline.has_whole_load_step and len(set(step_groups(pipeline, kind, splits))) < len(splits)


class Transformer:
    """`begin`, `advance` and `finish` may run in several threads at once."""

    def __init__(
        self,
        project: Project,
        pipeline: Pipeline,
        runtime: Runtime,
        splits: Sequence[Split],
        *,
        kind: LoadKind,
        run_id: str,
        started_at: float,
        code: UserCode,
        lookup: LookupQuery,
        refusals: Mapping[str, Refusals],
        scratch: Path,
        before_step: Callable[[], None],
        only_keys: bool = False,
    ) -> None:
        """`only_keys` is for taking rejected records as far as `keys`: no filter drops them."""
        self.intake = Intake(pipeline, project.settings, runtime, splits, kind, run_id, started_at)
        self._outputs = Outputs(pipeline, project.settings, self.intake.fields, runtime.added_columns, refusals)
        self._pipeline = pipeline
        self._runtime = runtime
        self._file = project.file(pipeline.name).document.file
        self._mixes_splits = mixes_splits(pipeline, kind, splits)
        self._groups = step_groups(pipeline, kind, splits)
        self._only_keys = only_keys
        modes = (output.write_mode(project.settings.targets[output.target]) for output in pipeline.outputs)
        is_partial = pipeline.source.read != "full" and pipeline.source.delivery is None and not only_keys
        self._looks_for_totals = is_partial and any(mode.name == "upsert" for mode in modes)
        self._is_late = kind.is_late
        self._code = code
        self._lookup = lookup
        self._scratch = scratch
        self._before_step = before_step
        self._evaluators: dict[int, Evaluator] = {}
        self._lookup_tables: dict[str, Any] = {}
        self._lookup_lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for evaluator in self._evaluators.values():
            evaluator.close()

    def can_resume(self, resume: Resume) -> bool:
        return resume.steps_before == digest_of_steps(self._pipeline, resume.step)

    def begin(self, raw: RawBatch) -> RecordBatch:
        if raw.resume and not self.can_resume(raw.resume):
            raise UsageError(
                f"Some of these records were kept as they stood after step {raw.resume.step}, and the steps up to "
                "there have changed since. Put them back as they were, replay, and change them again."
            )
        return self.intake.begin(raw, lambda count: digest_of_steps(self._pipeline, count))

    def advance(self, batch: RecordBatch, until: int | None = None) -> bool:
        """Applies steps up to the next that needs the whole load. True if there is none, or no row is left."""
        steps = self._pipeline.steps
        while (
            batch.step < (len(steps) if until is None else until) and not batch.rows.is_empty() and not batch.truncates
        ):
            step = steps[batch.step]
            if self._only_keys:
                batch.rows = batch.rows.with_columns(pl.lit(None, dtype=pl.String).alias(ERRORS_COLUMN))
            with self._applying(batch.step) as stage:
                if step.sees_whole_load and not self._applied_by_itself(batch, stage):
                    return False
                if step.map:
                    apply_map(batch, step.map, self._evaluator(), stage)
                elif step.filter and not self._only_keys:
                    apply_filter(batch, step.filter, self._evaluator(), stage)
                elif step.on_error:
                    apply_on_error(batch, step.on_error, self._evaluator())
                elif step.python:
                    self._python(batch.step, stage).apply(batch, find_bad_records=True)
            batch.step += 1
        return True

    def _applied_by_itself(self, batch: RecordBatch, stage: str) -> bool:
        """After a Python step, a column may have another type in each chunk."""
        *earlier, step = self._pipeline.steps[: batch.step + 1]
        if not step.sql or step.lookups or self._only_keys or any(other.python for other in earlier):
            return False
        with Sql(self._scratch, threads=1, for_user_query=True) as sql:
            return SqlStep(sql, step.sql, stage).apply_by_itself(batch)

    def finish(self, batch: RecordBatch) -> dict[str, pl.DataFrame]:
        if batch.rows.is_empty():
            return {}
        self._before_step()
        lost = SOURCE_FILE in self._runtime.metadata.types and SOURCE_FILE not in batch.rows.columns
        if lost and self._mixes_splits and (batch.rows[DERIVED] > 0).any():
            raise UsageError(f"{self._file}: a step mixes the rows of several files and drops _source_file; keep it.")
        batch.rows = self.intake.with_metadata(batch.rows, several_splits_mixed=self._mixes_splits)
        try:
            return rows_by_target(self._outputs, batch, self._evaluator())
        except UsageError as error:
            raise UsageError(f"{self._file}: {error}") from None

    def keys(self, batch: RecordBatch) -> tuple[dict[str, pl.DataFrame], pl.DataFrame]:
        """In place of `finish`: see whole_truth.keys_of_records."""
        batch.rows = self.intake.with_metadata(batch.rows, several_splits_mixed=self._mixes_splits)
        return keys_of_records(self._outputs, batch, self._evaluator())

    def scopes_of_splits(self, splits: Sequence[int]) -> dict[str, pl.DataFrame]:
        return scopes_of_splits(self._outputs, self.intake.path_fields, splits, self._evaluator())

    def park(self, batch: RecordBatch) -> Parked:
        return Parked.of(batch, self._scratch)

    def apply_to_whole_load(self, parked: Sequence[Parked]) -> Iterator[RecordBatch]:
        """The step that these chunks wait at. Each result still has the later steps before it."""
        number = parked[0].batch.step
        in_order = sorted(parked, key=lambda chunk: chunk.first_split)
        by_split = groupby(in_order, key=lambda chunk: self._groups[chunk.first_split])
        with self._applying(number) as stage:
            for _, chunks in by_split:
                for batch in self._whole_load_step(list(chunks), number, stage):
                    batch.step, batch.rows = number + 1, self.intake.with_splits(batch.rows)
                    yield batch

    def _whole_load_step(self, parked: list[Parked], number: int, stage: str) -> Iterator[RecordBatch]:
        step = self._pipeline.steps[number]
        if step.sql:
            with Sql(self._scratch, for_user_query=True) as sql:
                for name in step.lookups:
                    sql.run(f"CREATE TEMP VIEW {quote(name)} AS {self._lookup(sql, name)}")
                yield from SqlStep(sql, step.sql, stage).apply(parked, is_late=self._is_late)
            return
        batch = with_rows(parked[0].batch, joined([chunk.rows() for chunk in parked]))
        batch.json_types = {name: kind for chunk in parked for name, kind in chunk.batch.json_types.items()}
        batch.repeats = any(chunk.batch.repeats for chunk in parked)
        python, given = self._python(number, stage), batch.rows
        python.apply(batch, find_bad_records=False, is_late=self._is_late)
        if self._looks_for_totals and batch.rows.height and (batch.rows[DERIVED] > 0).any():
            batch.counts["combined"] += python.combines(with_rows(parked[0].batch, given))
        yield batch

    @contextmanager
    def _applying(self, number: int) -> Iterator[str]:
        self._before_step()
        try:
            yield f"step {number + 1} ({self._pipeline.steps[number].kind})"
        except UsageError as error:
            raise UsageError(f"{self._file}: steps[{number}]: {error}") from None

    def _evaluator(self) -> Evaluator:
        thread = threading.get_ident()
        if thread not in self._evaluators:
            self._evaluators[thread] = Evaluator()
        return self._evaluators[thread]

    def _python(self, number: int, stage: str) -> PythonStep:
        step = self._pipeline.steps[number]
        with self._lookup_lock:
            for name in set(step.lookups) - set(self._lookup_tables):
                with Sql(self._scratch) as sql:
                    self._lookup_tables[name] = sql.frame(self._lookup(sql, name)).to_arrow()
        return PythonStep(self._code, step.python or "", {n: self._lookup_tables[n] for n in step.lookups}, stage)
