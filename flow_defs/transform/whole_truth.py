"""What an output must know of a delivery that is the whole truth, beside its rows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import polars as pl

from flow_defs.problems import UsageError
from flow_defs.records.hidden_columns import DERIVED, EFFECTIVE, IDENTITY, LINE, SPLIT
from flow_defs.records.rejects import IDENTITY_SCHEMA
from flow_defs.spec.pipeline import Output, Pipeline
from flow_defs.spec.settings import Settings
from flow_defs.transform.casting import cast_exactly
from flow_defs.transform.expressions import Evaluator, Value
from flow_defs.transform.outputs import OutputRows, Outputs
from flow_defs.transform.record_batch import RecordBatch
from flow_defs.transform.syntax import find_field


def keyed_whole_outputs(pipeline: Pipeline, settings: Settings) -> Iterator[Output]:
    """Those that delete the keys which a delivery lacks."""
    return (o for o in pipeline.outputs if o.takes_whole_deliveries and settings.targets[o.target].key)


def keys_of_records(
    outputs: Outputs, batch: RecordBatch, evaluator: Evaluator
) -> tuple[dict[str, pl.DataFrame], pl.DataFrame]:
    """For rejected records: their keys in each target, and the IDENTITY of those where that is unknown."""
    keys: dict[str, list[pl.DataFrame]] = {}
    unknown = [IDENTITY_SCHEMA.to_frame()]
    for output in keyed_whole_outputs(outputs.pipeline, outputs.settings):
        found, unreadable = OutputRows(outputs, output, batch, evaluator).keys(batch.rows)
        keys.setdefault(output.target, []).append(found)
        unknown.append(unreadable)
    return {target: pl.concat(frames) for target, frames in keys.items()}, pl.concat(unknown)


def scopes_of_splits(
    outputs: Outputs, path_fields: pl.DataFrame, splits: Sequence[int], evaluator: Evaluator
) -> dict[str, pl.DataFrame]:
    """For each target, the scopes that follow from the splits' paths alone. So an empty file has its scope too."""
    rows = pl.DataFrame({SPLIT: splits, LINE: 0, DERIVED: 0}, IDENTITY_SCHEMA)
    known = _Known(rows.with_columns(column.gather(rows[SPLIT]) for column in path_fields), evaluator)
    for step in outputs.pipeline.steps:
        known.assign(step.map or {})
        known = known.where(step.filter)
    scopes: dict[str, list[pl.DataFrame]] = {}
    for output in keyed_whole_outputs(outputs.pipeline, outputs.settings):
        columns, of_output = outputs.settings.targets[output.target].columns, known.where(output.filter)
        values = [of_output.column(name, columns[name], (output.map or {}).get(name, name)) for name in output.scope]
        effective = of_output.column(EFFECTIVE, "timestamp", output.effective) if output.effective else None
        if all(value is not None for value in values):
            found = (column for column in (*values, effective) if column is not None)
            scopes.setdefault(output.target, []).append(of_output.rows.select(IDENTITY).with_columns(found))
    return {target: pl.concat(frames, how="diagonal_relaxed") for target, frames in scopes.items()}


class _Known:
    """One row for each split, with the fields that do not depend on a record."""

    def __init__(self, rows: pl.DataFrame, evaluator: Evaluator) -> None:
        self.rows = rows
        self._evaluator = evaluator

    def assign(self, expressions: dict[str, str]) -> None:
        replaced = {}
        for name, text in expressions.items():
            value = self._value(text)
            if field := find_field(name, self.rows.columns):
                replaced[field] = value
            elif value:
                self.rows = self.rows.with_columns(value.series.alias(name))
        self.rows = self.rows.drop(replaced).with_columns(
            value.series.alias(n) for n, value in replaced.items() if value
        )

    def where(self, condition: str | None) -> "_Known":
        value = self._value(condition) if condition else None
        return _Known(self.rows.filter(value.series), self._evaluator) if value else self

    def column(self, name: str, kind: str, text: str) -> pl.Series | None:
        value = self._value(text)
        if value is None:
            return None
        column, inexact = cast_exactly(self._evaluator, value, name, kind)
        return None if inexact.height else column

    def _value(self, text: str) -> Value | None:
        """None if it needs a record's field."""
        with suppress(UsageError):
            value = self._evaluator.evaluate(text, self.rows, {}, None)
            return None if value.faults.height else value
        return None
