"""From a batch's records to each target's rows. A record that is bad for one output reaches none."""

from collections.abc import Mapping, Sequence

import polars as pl

from flow_defs.problems import UsageError
from flow_defs.records.batch import fields_of
from flow_defs.records.hidden_columns import (
    IDENTITY,
    ITEM,
)
from flow_defs.transform.expressions import Evaluator
from flow_defs.transform.outputs import SOURCE_ROW, OutputRows, Outputs, among, stage_of
from flow_defs.transform.record_batch import RecordBatch
from flow_defs.transform.reports import SCOPES


def rows_by_target(outputs: Outputs, batch: RecordBatch, evaluator: Evaluator) -> dict[str, pl.DataFrame]:
    """Each target's rows, with IDENTITY and ITEM, and under SCOPES those of exploded records.

    Afterwards `batch.rows` holds the records that reached one.
    """
    batch.rows = batch.rows.with_row_index(SOURCE_ROW)
    if batch.truncates:
        return _truncated(outputs, batch, evaluator)
    source = batch.rows
    made, scopes = [], []
    for index, output in enumerate(outputs.pipeline.outputs):
        try:
            maker = OutputRows(outputs, output, batch, evaluator)
            scopes.append(maker.scopes(source))
            made.append(maker.make(source))
        except UsageError as error:
            raise UsageError(f"outputs[{index}]: {error}") from None
    for output, (_, faults) in zip(outputs.pipeline.outputs, made, strict=True):
        if faults:
            places = batch.rows.select(SOURCE_ROW).with_row_index("row")
            batch.reject(
                pl.concat(faults).join(places, on=SOURCE_ROW, maintain_order="left").drop(SOURCE_ROW), stage_of(output)
            )
    by_target: dict[str, list[pl.DataFrame]] = {}
    for output, (rows, _) in zip(outputs.pipeline.outputs, made, strict=True):
        valid = rows if batch.rows.height == source.height else rows.filter(among(batch.rows))
        by_target.setdefault(output.target, []).append(valid)
    results = {name: pl.concat(frames, how="diagonal_relaxed") for name, frames in by_target.items()}
    named = _scopes_by_target(outputs, scopes, batch)
    _count(outputs, batch, results)
    batch.rows = batch.rows.drop(SOURCE_ROW)
    return {name: rows.drop(SOURCE_ROW).with_row_index(ITEM) for name, rows in results.items()} | named


def _truncated(outputs: Outputs, batch: RecordBatch, evaluator: Evaluator) -> dict[str, pl.DataFrame]:
    """Each truncate is the whole truth for all the rows of a keyed target, and has none."""
    keyed = (output for output in outputs.pipeline.outputs if outputs.settings.targets[output.target].key)
    named = {
        SCOPES + output.target: batch.rows.select(
            *IDENTITY, *OutputRows(outputs, output, batch, evaluator).order_columns(batch.rows)
        )
        for output in keyed
    }
    batch.keep(batch.rows.clear().drop(SOURCE_ROW))
    return named


def _scopes_by_target(
    outputs: Outputs, scopes: Sequence[pl.DataFrame | None], batch: RecordBatch
) -> dict[str, pl.DataFrame]:
    """Only where all the outputs to a target name the same columns."""
    by_target: dict[str, list[pl.DataFrame | None]] = {}
    for output, frame in zip(outputs.pipeline.outputs, scopes, strict=True):
        by_target.setdefault(output.target, []).append(frame)
    named = {}
    for name, frames in by_target.items():
        found = [frame for frame in frames if frame is not None]
        if len(found) == len(frames) and len({tuple(fields_of(frame)) for frame in found}) == 1:
            of_all_records = pl.concat(found, how="diagonal_relaxed")
            named[SCOPES + name] = of_all_records.filter(among(batch.rows)).drop(SOURCE_ROW)
    return named


def _count(outputs: Outputs, batch: RecordBatch, results: Mapping[str, pl.DataFrame]) -> None:
    if any(output.filter or output.explode for output in outputs.pipeline.outputs):
        for name, rows in results.items():
            batch.counts[f"filtered:{name}"] += batch.records_in(batch.rows) - batch.records_in(
                batch.rows.filter(among(rows))
            )
        batch.keep(batch.rows.filter(pl.any_horizontal(among(rows) for rows in results.values())))
    batch.counts["passed"] += batch.records_in(batch.rows)
