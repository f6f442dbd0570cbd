"""From records to each target's rows. A record that is bad for one output reaches none."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import polars as pl

from flow_defs.problems import UsageError
from flow_defs.records.batch import NO_FAULTS, faults_where, fields_of
from flow_defs.records.dtypes import polars_type
from flow_defs.records.rejects import ABSENT, IDENTITY, ITEM, TIME, TOMBSTONE
from flow_defs.spec.pipeline import Output, Pipeline
from flow_defs.spec.targets import Target
from flow_defs.targets.table import Refusals
from flow_defs.transform.casting import cast_exactly
from flow_defs.transform.columns import ITEM_FIELD, ITEM_INDEX_FIELD, column_expressions
from flow_defs.transform.expressions import Evaluator
from flow_defs.transform.record_batch import RecordBatch, marked
from flow_defs.transform.steps import bad_fields, condition, inherited_marks, with_undecided

# The row of `Work.rows` that an output row comes from.
_SOURCE = "__source"
# A B-tree entry holds 2,704 bytes, its header and the key's other columns included.
_LONGEST_POSTGRES_KEY = 2500


@dataclass(frozen=True)
class Outputs:
    pipeline: Pipeline
    targets: Mapping[str, Target]
    # The source's fields, and the columns that the run adds to every target.
    read: Collection[str]
    added: Mapping[str, str]
    # Of the targets whose tables exist.
    refusals: Mapping[str, Refusals]

    def rows(self, work: RecordBatch, evaluator: Evaluator) -> dict[str, pl.DataFrame]:
        """Each target's rows, with IDENTITY and ITEM. Afterwards `work.rows` holds the records that reached one."""
        work.rows = work.rows.with_row_index(_SOURCE)
        source = work.rows
        made = []
        for index, output in enumerate(self.pipeline.outputs):
            try:
                made.append(self._one(output, work, source, evaluator))
            except UsageError as error:
                raise UsageError(f"outputs[{index}]: {error}") from None
        for output, (_, faults) in zip(self.pipeline.outputs, made, strict=True):
            if faults:
                places = work.rows.select(_SOURCE).with_row_index("row")
                work.reject(
                    pl.concat(faults).join(places, on=_SOURCE, maintain_order="left").drop(_SOURCE), _stage(output)
                )
        by_target: dict[str, list[pl.DataFrame]] = {}
        for output, (rows, _) in zip(self.pipeline.outputs, made, strict=True):
            sound = rows if work.rows.height == source.height else rows.filter(_among(work.rows))
            by_target.setdefault(output.target, []).append(sound)
        results = {name: pl.concat(frames, how="diagonal_relaxed") for name, frames in by_target.items()}
        self._count(work, results)
        work.rows = work.rows.drop(_SOURCE)
        return {name: rows.drop(_SOURCE).with_row_index(ITEM) for name, rows in results.items()}

    def _count(self, work: RecordBatch, results: Mapping[str, pl.DataFrame]) -> None:
        if any(output.filter or output.explode for output in self.pipeline.outputs):
            for name, rows in results.items():
                work.counts[f"filtered:{name}"] += work.records_in(work.rows) - work.records_in(
                    work.rows.filter(_among(rows))
                )
            work.keep(work.rows.filter(pl.any_horizontal(_among(rows) for rows in results.values())))
        work.counts["passed"] += work.records_in(work.rows)
        for name, rows in results.items():
            work.counts[f"rows:{name}"] += rows.height

    def _one(
        self, output: Output, work: RecordBatch, rows: pl.DataFrame, evaluator: Evaluator
    ) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
        """The output's rows, and the faults that set a record aside, by _SOURCE."""
        target = self.targets[output.target]
        json_types = dict(work.json_types)
        fatal = []
        if output.explode:
            rows, faults = _explode(output.explode, rows, json_types, evaluator)
            fatal.append(faults)
        if output.filter and not work.tombstones:
            value = condition(evaluator, output.filter, rows, json_types)
            fatal.append(_by_source(value.faults, rows))
            rows = rows.filter(value.series)

        refusals = self.refusals.get(output.target, Refusals(empty_texts=output.partition_columns))
        expressions = column_expressions(self.pipeline, output, self.targets, fields_of(rows), self.read)
        columns: list[pl.Series | pl.Expr] = []
        found = []
        # A fault in one of these sets the record aside in any error mode.
        placing = (*target.key, target.order_by, *(output.partition_columns if output.overwrites else ()))
        for name, kind in {**target.columns, **self.added}.items():
            text = expressions.get(name, name if name in self.added else None)
            if text is None or (work.tombstones and name not in target.key):
                columns += [pl.lit(None, dtype=polars_type(kind)).alias(name), pl.lit(True).alias(ABSENT + name)]
                continue
            value = evaluator.evaluate(text, rows, json_types, name)
            column, inexact = cast_exactly(evaluator, value, name, kind)
            column, unstorable = _storable(column, target, refusals)
            failed = [faults for faults in (value.faults, inexact, unstorable) if faults.height]
            if name in placing:
                message = f"This field is bad, and the record's place in {output.target} depends on it."
                failed += [faults_where(bad, field, "undecided", message) for field, bad in bad_fields(value, rows)]
                fatal += [_by_source(faults, rows) for faults in failed]
            else:
                found += failed
            marks = [mark for mark in inherited_marks(rows, value, name) if mark.meta.output_name() == ABSENT + name]
            columns += [column, *marks]
        result = rows.select(_SOURCE, *IDENTITY, *({TIME} & set(rows.columns)), *columns)

        faults = pl.concat(found) if found else NO_FAULTS
        if work.flags_faults:
            result = result if faults.is_empty() else work.flag(result, faults, _stage(output))
        else:
            fatal.append(_by_source(faults, result))
        for name in (name for name in target.key if result[name].has_nulls()):
            empty = faults_where(result[name].is_null(), name, "null_key", "A key cannot be empty.")
            fatal.append(_by_source(empty, result))
        for name in (name for name in refusals.nulls if name in expressions and not work.tombstones):
            is_null = result[name].is_null()
            if output.write_mode(target) == "upsert":
                # Where a record says nothing, the stored value stays.
                is_null &= ~result.with_columns(marked(result, ABSENT, [name]).alias(name))[name]
            message = f"The table {output.target} does not allow a null in this column."
            fatal.append(_by_source(faults_where(is_null, name, "null_value", message), result))
        if target.system and (texts := [name for name in target.key if result[name].dtype == pl.String]):
            size = result.select(pl.sum_horizontal(pl.col(name).str.len_bytes() for name in texts)).to_series()
            message = f"PostgreSQL cannot index a key of more than {_LONGEST_POSTGRES_KEY} bytes."
            fatal.append(_by_source(faults_where(size > _LONGEST_POSTGRES_KEY, texts[0], "long_key", message), result))
        if work.tombstones:
            result = result.with_columns(pl.lit(True).alias(TOMBSTONE))
        return result, [faults for faults in fatal if faults.height]


def _explode(
    text: str, rows: pl.DataFrame, json_types: dict[str, str], evaluator: Evaluator
) -> tuple[pl.DataFrame, pl.DataFrame]:
    value = evaluator.evaluate(text, rows, json_types, evaluator.parse(text, rows).only_field, as_list=True)
    if value.series.dtype != pl.List:
        raise UsageError("`explode` needs an array")
    json_types.pop(ITEM_FIELD, None)
    json_types |= {ITEM_FIELD: value.json_type.removesuffix("[]")} if value.json_type else {}
    length = pl.col(ITEM_FIELD).list.len()
    exploded = (
        rows.with_columns(value.series.alias(ITEM_FIELD))
        .filter(length > 0)
        .with_columns(pl.int_ranges(length, dtype=pl.Int64).alias(ITEM_INDEX_FIELD))
        .explode(ITEM_FIELD, ITEM_INDEX_FIELD)
    )
    return exploded, _by_source(with_undecided(value, rows).faults, rows)


def _storable(column: pl.Series, target: Target, refusals: Refusals) -> tuple[pl.Series, pl.DataFrame]:
    """Finds the text that this kind of table would refuse or change."""
    if column.dtype != pl.String:
        return column, NO_FAULTS
    if target.system:
        bad, code = column.str.contains("\0", literal=True), "nul_character"
        message = "PostgreSQL cannot store the NUL character in this value."
    elif column.name in refusals.empty_texts:
        bad, code = column == "", "empty_partition_value"
        message = "Delta Lake would read an empty partition value back as null. Map it with nullif(value, '')."
    else:
        return column, NO_FAULTS
    faults = faults_where(bad, column.name, code, message)
    return column.set(bad.fill_null(False), None) if faults.height else column, faults


def _by_source(faults: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    return faults.with_columns(rows[_SOURCE].gather(faults["row"])).drop("row") if faults.height else faults


def _among(rows: pl.DataFrame) -> pl.Expr:
    return pl.col(_SOURCE).is_in(rows[_SOURCE].implode())


def _stage(output: Output) -> str:
    return f"output {output.target}"
