"""The steps that see one record at a time: map, filter and on_error."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from flow_defs.problems import UsageError, suggest
from flow_defs.records.batch import NO_FAULTS, faults_where, has_column
from flow_defs.records.changes import NO_EARLIER_VALUE
from flow_defs.records.hidden_columns import ABSENT, BAD, UNAVAILABLE
from flow_defs.spec.envelope import OPERATION_FIELD
from flow_defs.transform.casting import cast_exactly
from flow_defs.transform.expressions import Evaluator, Value
from flow_defs.transform.record_batch import RecordBatch, marked, mask
from flow_defs.transform.syntax import find_field


def inherited_marks(rows: pl.DataFrame, value: Value, name: str) -> list[pl.Expr]:
    """The marks of a computed field: a null that comes from an absent or bad field is itself absent or bad."""
    fields = dict.fromkeys((*value.fields, name))
    prefixes = [mark for mark in (ABSENT, BAD, UNAVAILABLE) if any(has_column(rows, mark + field) for field in fields)]
    if not prefixes:
        return []
    # Whatever is made from a placeholder is unknown, also if it is not null.
    unavailable = marked(rows, UNAVAILABLE, value.fields)
    marks = {
        ABSENT: (marked(rows, ABSENT, value.fields) & value.series.is_null()) | unavailable,
        BAD: marked(rows, BAD, value.fields) & value.series.is_null(),
        UNAVAILABLE: unavailable,
    }
    return [marks[prefix].alias(prefix + name) for prefix in prefixes]


def apply_map(batch: RecordBatch, expressions: Mapping[str, str], evaluator: Evaluator, stage: str) -> None:
    """Applies a map step. As in SQL, an expression sees the fields from before the step, and the new ones above it."""
    before = batch.rows
    visible, visible_json = batch.rows, dict(batch.json_types)
    result, result_json = batch.rows, dict(batch.json_types)
    faults = [NO_FAULTS]
    for written, text in expressions.items():
        existing = find_field(written, batch.fields)
        name = existing or written
        value = evaluator.evaluate(text, visible, visible_json, name)
        faults += [value.faults, *(unavailable_faults(value, visible) if len(value.fields) > 1 else ())]
        inherited = inherited_marks(visible, value, name)
        marks = visible.with_columns(inherited)
        columns = [value.series.alias(name), *(marks[mark.meta.output_name()] for mark in inherited)]
        result = result.with_columns(columns)
        result_json.pop(name, None)
        json_type = {name: value.json_type} if value.json_type else {}
        result_json |= json_type
        if existing is None:
            visible = visible.with_columns(columns)
            visible_json |= json_type
    found = pl.concat(faults)
    # A tombstone has only its key: if that fails, it is null, and the output refuses it.
    if not (batch.flags_faults or batch.tombstones or found.is_empty()):
        # The error record shows the record as it entered the step, which is where a replay takes it up.
        batch.rows = before.with_row_index("__before")
        batch.reject(found, stage)
        result = result[batch.rows["__before"]]
    batch.rows, batch.json_types = result, result_json
    if batch.flags_faults:
        batch.handle(found, stage)


def condition(evaluator: Evaluator, text: str, rows: pl.DataFrame, json_types: Mapping[str, str]) -> Value:
    value = evaluator.evaluate(text, rows, json_types, None)
    if value.series.dtype != pl.Boolean:
        raise UsageError("a filter must be true or false, as in `amount > 0`")
    return with_undecided(value, rows)


def with_undecided(value: Value, rows: pl.DataFrame) -> Value:
    """The value with a fault for each null that comes from a bad field, which would drop its record without a trace."""
    message = "This field is bad, and without it nobody can tell where the record belongs."
    found = [
        faults_where(bad & value.series.is_null(), name, "undecided", message) for name, bad in bad_fields(value, rows)
    ]
    found += unavailable_faults(value, rows)
    return replace(value, faults=pl.concat([value.faults, *found])) if found else value


def unavailable_faults(value: Value, rows: pl.DataFrame) -> list[pl.DataFrame]:
    """For where no earlier value can stand in: in a dataset, a key, a test, or beside fields that may have changed."""
    marks = (name for name in value.fields if has_column(rows, UNAVAILABLE + name))
    return [faults_where(rows[UNAVAILABLE + name].fill_null(False), name, *NO_EARLIER_VALUE) for name in marks]


def filter_condition(evaluator: Evaluator, text: str, batch: RecordBatch, rows: pl.DataFrame) -> Value | None:
    """None if all pass. A delete may have no more than its key, so only a filter on `_op` can hold it back."""
    if not batch.tombstones:
        return condition(evaluator, text, rows, batch.json_types)
    if OPERATION_FIELD not in evaluator.parse(text, rows).fields:
        return None
    value = condition(evaluator, text, rows, batch.json_types)
    return replace(value, series=value.series.fill_null(True))


def bad_fields(value: Value, rows: pl.DataFrame) -> list[tuple[str, pl.Series]]:
    return [(name, rows[BAD + name].fill_null(False)) for name in value.fields if has_column(rows, BAD + name)]


def apply_filter(batch: RecordBatch, text: str, evaluator: Evaluator, stage: str) -> None:
    value = filter_condition(evaluator, text, batch, batch.rows)
    if value is None:
        return
    batch.rows = batch.rows.with_columns(value.series.alias("__passes"))
    # Even in inline mode: nobody can say whether this record belongs in the target.
    batch.reject(value.faults, stage)
    batch.keep(batch.rows.filter("__passes").drop("__passes"))


def apply_on_error(batch: RecordBatch, fallbacks: Mapping[str, str], evaluator: Evaluator) -> None:
    """Fills bad fields from their fallbacks. `_errors` keeps its entry, so a fixed value can be told from one read."""
    for written, text in fallbacks.items():
        name = find_field(written, batch.fields)
        if name is None:
            raise UsageError(f"unknown field '{written}'. {suggest(written, batch.fields)}")
        if BAD + name not in batch.rows.columns:
            continue
        bad = batch.rows[BAD + name].fill_null(False)
        value = evaluator.evaluate(text, batch.rows, batch.json_types, name)
        fallback, inexact = cast_exactly(evaluator, value, name, batch.type_of(name))
        fixed = bad & ~mask(pl.concat([value.faults["row"], inexact["row"]]), len(bad))
        batch.rows = batch.rows.with_columns(
            pl.when(fixed).then(fallback.cast(batch.rows.schema[name])).otherwise(pl.col(name)).alias(name),
            *((marked(batch.rows, prefix, [name]) & ~fixed).alias(prefix + name) for prefix in (BAD, ABSENT)),
        )
