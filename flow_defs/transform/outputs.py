"""From records to one output's rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from flow_defs.plugins import TargetPlugin
from flow_defs.problems import UsageError
from flow_defs.records.batch import NO_FAULTS, faults_where, fields_of
from flow_defs.records.dtypes import polars_type
from flow_defs.records.hidden_columns import (
    ABSENT,
    COMMITTED,
    EFFECTIVE,
    EVENT_DIGEST,
    IDENTITY,
    LOG_POSITION,
    PARENT_AGE,
    TIME,
    TOMBSTONE,
    UNAVAILABLE,
)
from flow_defs.spec.envelope import COMMITTED_FIELD
from flow_defs.spec.pipeline import Output, Pipeline
from flow_defs.spec.settings import Settings
from flow_defs.targets.table import Refusals
from flow_defs.transform.casting import cast_exactly
from flow_defs.transform.columns import ITEM_FIELD, ITEM_INDEX_FIELD, column_expressions, require_of_the_record
from flow_defs.transform.exploding import FilledTarget, explode, parent_age_values, parent_columns
from flow_defs.transform.expressions import Evaluator, Value
from flow_defs.transform.record_batch import RecordBatch, marked
from flow_defs.transform.steps import (
    bad_fields,
    condition,
    filter_condition,
    inherited_marks,
    unavailable_faults,
)

# The row of `RecordBatch.rows` that an output row comes from.
SOURCE_ROW = "__source"


@dataclass(frozen=True)
class Outputs:
    pipeline: Pipeline
    settings: Settings
    # The source's fields, and the columns that the run adds to every target.
    read: Collection[str]
    added: Mapping[str, str]
    # Of the targets whose tables exist.
    refusals: Mapping[str, Refusals]


class OutputRows:
    """One output's rows for one batch."""

    def __init__(self, outputs: Outputs, output: Output, batch: RecordBatch, evaluator: Evaluator) -> None:
        self._outputs = outputs
        self._output = output
        self._batch = batch
        self._evaluator = evaluator
        self._target = outputs.settings.targets[output.target]
        self._plugin = outputs.settings.target_plugin(output.target)
        unstorable = () if self._plugin.stores_empty_partition_values else output.partition_columns
        self._refusals = outputs.refusals.get(output.target, Refusals(empty_texts=unstorable))
        self._json_types = dict(batch.json_types)
        # A dataset takes a change event that deletes like any other.
        self._deletes = batch.tombstones and bool(self._target.key)
        # The faults that reject a record in any error mode, by SOURCE_ROW; and those that inline mode flags, by row.
        self._fatal: list[pl.DataFrame] = []
        self._field_faults: list[pl.DataFrame] = []
        # The expression and type of each value that tells which of two records of an exploded parent is the newer.
        self._parent_ages: list[tuple[str, str]] = []

    def expressions(self, fields: Collection[str], output: Output | None = None) -> dict[str, str]:
        output, outputs = output or self._output, self._outputs
        fields = [*fields, ITEM_FIELD, ITEM_INDEX_FIELD] if output.explode else fields
        return column_expressions(outputs.pipeline, output, outputs.settings.targets, fields, outputs.read)

    def scopes(self, records: pl.DataFrame) -> pl.DataFrame | None:
        """For an output that explodes: the scope that each record is the whole truth for. None if it has none."""
        output = self._output
        if not output.explode or not (output.has_scope or (output.mode is None and self._target.key)):
            return None
        with_item = records.clear().with_columns(pl.lit(None).alias(name) for name in (ITEM_FIELD, ITEM_INDEX_FIELD))
        expressions = self.expressions(fields_of(records))

        def is_of_record(text: str) -> bool:
            return {ITEM_FIELD, ITEM_INDEX_FIELD}.isdisjoint(self._evaluator.parse(text, with_item).fields)

        require_of_the_record(output, expressions, lambda text: self._evaluator.parse(text, with_item).fields)
        child = FilledTarget(self._target, {name: text for name, text in expressions.items() if is_of_record(text)})
        parents = self._parents(fields_of(records))
        scope = output.scope or parent_columns(child, parents)
        if not scope or output.delete_when or (output.effective and not is_of_record(output.effective)):
            return None
        self._parent_ages = parent_age_values(child, parents)
        # A record that has no such field says nothing of its items.
        rows = records.filter(~marked(records, ABSENT, self._evaluator.parse(output.explode, records).fields))
        if output.filter and is_of_record(output.filter):
            rows = rows.filter(condition(self._evaluator, output.filter, rows, self._json_types).series)
        columns = [self.decisive(rows, name, self._target.columns[name], expressions[name]) for name in scope]
        named = rows.select(SOURCE_ROW, *IDENTITY, *({TIME} & set(rows.columns)), *columns, *self.order_columns(rows))
        return named.drop_nulls([name for name in scope if name in self._target.key or not output.has_scope])

    def _parents(self, fields: Collection[str]) -> list[FilledTarget]:
        """The keyed targets of the outputs that do not explode."""
        targets = self._outputs.settings.targets
        parents = (
            output for output in self._outputs.pipeline.outputs if not output.explode and targets[output.target].key
        )
        return [FilledTarget(targets[parent.target], self.expressions(fields, parent)) for parent in parents]

    def _has_no_age(self, rows: pl.DataFrame, ages: Sequence[pl.Series | pl.Expr]) -> pl.Expr:
        """Whether the parent says nothing of its age, or is deleted without one. It is then as new as the last was."""
        fields = (self._evaluator.parse(text, rows).fields for text, _ in self._parent_ages)
        tests: list[pl.Expr | pl.Series] = [pl.all_horizontal(marked(rows, ABSENT, names) for names in fields)]
        for parent in self._outputs.pipeline.outputs:
            if parent.delete_when and not parent.explode:
                tests.append(condition(self._evaluator, parent.delete_when, rows, self._json_types).series)
        return pl.all_horizontal(age.is_null() for age in ages) & pl.any_horizontal(tests).fill_null(False)

    def order_columns(self, rows: pl.DataFrame) -> list[pl.Series | pl.Expr]:
        columns: list[pl.Series | pl.Expr] = [
            self.decisive(rows, "order_by", kind, text).alias(f"{PARENT_AGE}{index}")
            for index, (text, kind) in enumerate(self._parent_ages)
        ]
        if self._parent_ages:
            columns.append(self._has_no_age(rows, columns).alias(ABSENT + PARENT_AGE))
        if self._outputs.pipeline.source.envelope and not self._target.key:
            if EVENT_DIGEST not in rows.columns or self._batch.counts["totals_on_records"]:
                raise UsageError(
                    "a step combines change events, so an event that comes again would count twice. "
                    "Append the events as they are, and put that step in a pipeline that reads the dataset"
                )
            return [pl.col(EVENT_DIGEST), pl.col(LOG_POSITION)]
        if self._outputs.pipeline.source.envelope:
            columns += [pl.col(LOG_POSITION), pl.col(COMMITTED_FIELD).alias(COMMITTED)]
            is_stated = self._output.effective and not (self._batch.tombstones or self._batch.truncates)
            if not is_stated and (self._output.effective or self._outputs.settings.histories(self._output.target)):
                # A snapshot's time may be after that of a change that it lacks, so the log has the last word.
                return [*columns, pl.col(COMMITTED_FIELD).alias(EFFECTIVE), pl.lit(True).alias(ABSENT + EFFECTIVE)]
        if self._output.effective and self._batch.tombstones:
            # It has only its key, and its message's time.
            sent = pl.from_epoch(pl.col(TIME), "ms") if TIME in rows.columns else pl.lit(None)
            columns += [sent.cast(polars_type("timestamp")).alias(EFFECTIVE), pl.lit(True).alias(ABSENT + EFFECTIVE)]
        elif self._output.effective:
            field = self._evaluator.parse(self._output.effective, rows).only_field or "effective"
            effective = self.decisive(rows, field, "timestamp", self._output.effective)
            message = "`effective` is empty, so nobody can tell from when the record holds."
            self._reject(faults_where(effective.is_null(), field, "null_effective", message), rows)
            columns.append(effective.alias(EFFECTIVE))
        return columns

    def decisive(self, rows: pl.DataFrame, name: str, kind: str, expression: str) -> pl.Series:
        """A value that the row's place depends on. A fault in it rejects the record, even in inline mode."""
        value = self._evaluator.evaluate(expression, rows, self._json_types, name)
        column, inexact = cast_exactly(self._evaluator, value, name, kind)
        for faults in (value.faults, inexact, *self._undecided(value, rows)):
            self._reject(faults, rows)
        return column

    def _undecided(self, value: Value, rows: pl.DataFrame) -> list[pl.DataFrame]:
        message = f"This field is bad, and the record's place in {self._output.target} depends on it."
        undecided = [faults_where(bad, field, "undecided", message) for field, bad in bad_fields(value, rows)]
        return undecided + unavailable_faults(value, rows)

    def keys(self, records: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The keys that the records would have, and the IDENTITY of those whose key cannot be told."""
        records = records.with_row_index(SOURCE_ROW)
        rows = self._exploded(records)
        if self._output.filter:
            rows = rows.filter(
                condition(self._evaluator, self._output.filter, rows, self._json_types).series.fill_null(True)
            )
        expressions = self.expressions(fields_of(records))
        columns = [
            self.decisive(rows, name, self._target.columns[name], expressions[name]) for name in self._target.key
        ]
        keys = rows.select(SOURCE_ROW, *IDENTITY, *columns)
        self._reject_empty_keys(keys)
        unknown = records.filter(among(pl.concat(self._fatal))) if self._fatal else records.clear()
        return keys.filter(~among(unknown)).drop(SOURCE_ROW), unknown.select(IDENTITY)

    def make(self, records: pl.DataFrame) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
        """The rows, and the faults that reject a record."""
        outputs, batch = self._outputs, self._batch
        rows = self._filtered(self._exploded(records))
        expressions = self.expressions(fields_of(records))
        columns: list[pl.Series | pl.Expr] = []
        for name, kind in {**self._target.columns, **outputs.added}.items():
            columns += self._column(rows, name, kind, expressions.get(name, name if name in outputs.added else None))
        if self._output.delete_when and not self._deletes:
            deletes = condition(self._evaluator, self._output.delete_when, rows, self._json_types)
            self._reject(deletes.faults, rows)
            columns.append(deletes.series.fill_null(False).alias(TOMBSTONE))
        result = rows.select(SOURCE_ROW, *IDENTITY, *({TIME} & set(rows.columns)), *columns, *self.order_columns(rows))

        faults = pl.concat(self._field_faults) if self._field_faults else NO_FAULTS
        if not batch.flags_faults:
            self._reject(faults, result)
        elif faults.height:
            result = batch.flag(result, faults, stage_of(self._output))
        self._reject_empty_keys(result)
        if not self._deletes:
            self._reject_refused_nulls(result, expressions)
        self._reject_long_keys(result)
        return result.with_columns(pl.lit(True).alias(TOMBSTONE)) if self._deletes else result, self._fatal

    def _exploded(self, records: pl.DataFrame) -> pl.DataFrame:
        if not self._output.explode:
            return records
        rows, faults = explode(self._output.explode, records, self._json_types, self._evaluator)
        self._reject(faults, records)
        return rows

    def _filtered(self, rows: pl.DataFrame) -> pl.DataFrame:
        output = self._output
        value = None
        if output.filter and self._deletes:
            value = filter_condition(self._evaluator, output.filter, self._batch, rows)
        elif output.filter:
            value = condition(self._evaluator, output.filter, rows, self._json_types)
        if value:
            self._reject(value.faults, rows)
            rows = rows.filter(value.series)
        return rows

    def _column(self, rows: pl.DataFrame, name: str, kind: str, expression: str | None) -> list[pl.Series | pl.Expr]:
        """The column, and the mark of where it has no known value."""
        if expression is None or (self._deletes and name not in self._target.key):
            return [pl.lit(None, dtype=polars_type(kind)).alias(name), pl.lit(True).alias(ABSENT + name)]
        value = self._evaluator.evaluate(expression, rows, self._json_types, name)
        column, inexact = cast_exactly(self._evaluator, value, name, kind)
        column, unstorable = _storable(column, self._plugin, self._refusals)
        failed = [faults for faults in (value.faults, inexact, unstorable) if faults.height]
        if self._places_the_row(name):
            for faults in (*failed, *self._undecided(value, rows)):
                self._reject(faults, rows)
        else:
            self._field_faults += failed
        if not self._target.key or len(value.fields) > 1:
            self._field_faults += [faults for faults in unavailable_faults(value, rows) if faults.height]
        wanted = (ABSENT + name, UNAVAILABLE + name)
        return [column, *(mark for mark in inherited_marks(rows, value, name) if mark.meta.output_name() in wanted)]

    def _places_the_row(self, name: str) -> bool:
        if name in (*self._target.key, *self._target.order_by, *self._output.scope):
            return True
        return self._output.overwrites and name in self._output.partition_columns

    def _reject_empty_keys(self, result: pl.DataFrame) -> None:
        for name in self._target.key:
            if result[name].has_nulls():
                self._reject(faults_where(result[name].is_null(), name, "null_key", "A key cannot be empty."), result)

    def _reject_refused_nulls(self, result: pl.DataFrame, filled: Collection[str]) -> None:
        message = f"The table {self._output.target} does not allow a null in this column."
        for name in self._refusals.nulls:
            if name not in filled:
                continue
            is_null = result[name].is_null() & ~result.get_column(TOMBSTONE, default=pl.Series([False]))
            if self._output.write_mode(self._target).merges:
                # Where a record says nothing, the stored value stays.
                is_null &= ~result.with_columns(marked(result, ABSENT, [name]).alias(name))[name]
            self._reject(faults_where(is_null, name, "null_value", message), result)

    def _reject_long_keys(self, result: pl.DataFrame) -> None:
        limit = self._plugin.max_key_bytes
        texts = [name for name in self._target.key if result[name].dtype == pl.String]
        if limit and texts:
            size = result.select(pl.sum_horizontal(pl.col(name).str.len_bytes() for name in texts)).to_series()
            message = f"{self._plugin.title} cannot index a key of more than {limit} bytes."
            self._reject(faults_where(size > limit, texts[0], "long_key", message), result)

    def _reject(self, faults: pl.DataFrame, rows: pl.DataFrame) -> None:
        if faults.height:
            self._fatal.append(faults.with_columns(rows[SOURCE_ROW].gather(faults["row"])).drop("row"))


def _storable(column: pl.Series, plugin: TargetPlugin, refusals: Refusals) -> tuple[pl.Series, pl.DataFrame]:
    """Finds the text that this kind of table would refuse or change."""
    if column.dtype != pl.String:
        return column, NO_FAULTS
    if not plugin.stores_nul_characters:
        bad, code = column.str.contains("\0", literal=True), "nul_character"
        message = f"{plugin.title} cannot store the NUL character in this value."
    elif column.name in refusals.empty_texts:
        bad, code = column == "", "empty_partition_value"
        message = f"{plugin.title} would read an empty partition value back as null. Map it with nullif(value, '')."
    else:
        return column, NO_FAULTS
    faults = faults_where(bad, column.name, code, message)
    return column.set(bad.fill_null(False), None) if faults.height else column, faults


def among(rows: pl.DataFrame) -> pl.Expr:
    return pl.col(SOURCE_ROW).is_in(rows[SOURCE_ROW].implode())


def stage_of(output: Output) -> str:
    return f"output {output.target}"
