"""Evaluates an expression for every record, and finds the records for which it fails."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import duckdb
import polars as pl

from flow_defs.records.batch import NO_FAULTS, faults_where, fields_of, has_column
from flow_defs.spec.variables import env_values
from flow_defs.storage.sql import Sql, quote
from flow_defs.transform.syntax import Parsed, carried, explain, parse_expression

# What a record's values can cause. Anything else, such as a lack of memory, is not the record's fault.
RECORD_ERRORS = (duckdb.DataError, duckdb.InvalidInputException, duckdb.NotImplementedException)
BIND_ERRORS = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException)
_FAILED = "expression_failed"
_MAY_NOT_FIT_A_DOUBLE = r"[0-9.]{17}|[0-9][eE][+-]?[0-9]{3}"
_JSON_STRING_OR_FRACTION = re.compile(r'"(?:[^"\\]|\\.)*"|(-?\d+(?:\.\d+(?:[eE][+-]?\d+)?|[eE][+-]?\d+))')


@dataclass(frozen=True)
class Value:
    series: pl.Series
    # The DuckDB type, if it holds JSON.
    json_type: str | None
    faults: pl.DataFrame
    fields: tuple[str, ...]


def with_json(relation: str, columns: list[str], json_types: Mapping[str, str]) -> str:
    values = (f"{quote(c)}::{json_types[c]} AS {quote(c)}" if c in json_types else quote(c) for c in columns)
    return f"(SELECT {', '.join(values)} FROM {relation})"


def protect_json(rows: pl.DataFrame, json_types: Mapping[str, str]) -> pl.DataFrame:
    """The rows with each JSON fraction that a double would change put in quotes, since DuckDB reads it as one."""
    for name in rows.columns:
        if json_types.get(name) == "JSON":
            suspects = rows[name].str.contains(_MAY_NOT_FIT_A_DOUBLE).arg_true()
            if len(suspects):
                texts = [_JSON_STRING_OR_FRACTION.sub(_quote_if_inexact, text) for text in rows[name][suspects]]
                rows = rows.with_columns(rows[name].clone().scatter(suspects, pl.Series(texts)))
    return rows


def _quote_if_inexact(match: re.Match[str]) -> str:
    return f'"{match[1]}"' if match[1] and Decimal(repr(float(match[1]))) != Decimal(match[1]) else match[0]


class Evaluator:
    """Evaluates expressions for one thread."""

    def __init__(self) -> None:
        self._parsed: dict[tuple[str, tuple[str, ...]], Parsed] = {}

    @cached_property
    def sql(self) -> Sql:
        """The connection, opened on use: a pipeline that only renames fields never needs it."""
        return Sql(threads=1)

    def close(self) -> None:
        if "sql" in self.__dict__:
            self.sql.close()

    def parse(self, text: str, rows: pl.DataFrame) -> Parsed:
        if not text.startswith("__") and has_column(rows, text):
            return Parsed(text, (text,), text)
        key = (text, tuple(fields_of(rows)))
        if key not in self._parsed:
            self._parsed[key] = parse_expression(self.sql, *key)
        return self._parsed[key]

    def evaluate(
        self, text: str, rows: pl.DataFrame, json_types: Mapping[str, str], name: str | None, *, as_list: bool = False
    ) -> Value:
        """The expression's value for each row. `name` is the field that faults are reported for."""
        parsed = self.parse(text, rows)
        if parsed.only_field and not as_list:
            field = parsed.only_field
            return Value(rows[field], json_types.get(field), NO_FAULTS, parsed.fields)
        inputs = protect_json(rows.select(*parsed.fields, pl.first().is_null().alias("__any")), json_types)
        expression = quote(parsed.only_field) if parsed.only_field else parsed.sql
        try:
            source = with_json(self.sql.register(inputs.clear(), "chunk"), inputs.columns, json_types)
            found = self.sql.types(f"SELECT {expression} AS v FROM {source} WHERE {expression} IS NULL")["v"]
        except (*BIND_ERRORS, *RECORD_ERRORS) as error:
            raise explain(error, fields_of(rows)) from None
        kind = "JSON[]" if as_list and found in ("JSON", "VARCHAR") else carried(found)
        expression = f"{expression}::JSON::{kind}" if as_list and kind == "JSON[]" != found else f"{expression}::{kind}"
        series, faults = self._run(expression, inputs, json_types, name, parsed.text)
        return Value(series, kind if "JSON" in kind else None, faults, parsed.fields)

    def _run(
        self, expression: str, inputs: pl.DataFrame, json_types: Mapping[str, str], name: str | None, text: str
    ) -> tuple[pl.Series, pl.DataFrame]:
        def select(value: str, rows: pl.DataFrame) -> pl.Series:
            source = with_json(self.sql.register(rows, "chunk"), rows.columns, json_types)
            return self.sql.frame(f"SELECT {value} AS v FROM {source}").to_series()

        try:
            return select(expression, inputs), NO_FAULTS
        except RECORD_ERRORS:
            pass
        message = f"The expression {' '.join(text.split())} fails for this record."
        try:
            # The struct tells an error, which makes all of it null, from a null value.
            tried = select(f"TRY({{'v': {expression}}})", inputs)
            return tried.struct.field("v"), faults_where(tried.is_null(), name, _FAILED, message)
        except (duckdb.BinderException, *RECORD_ERRORS):
            pass

        # TRY refuses volatile functions, such as error(), and subqueries. So the rows are halved instead.
        nothing = select(expression, inputs.clear())
        values: list[pl.Series] = []
        reasons: list[str | None] = []
        waiting = [inputs]
        while waiting:
            rows = waiting.pop()
            try:
                values.append(select(expression, rows))
                reasons += [None] * rows.height
            except RECORD_ERRORS as error:
                if rows.height > 1:
                    waiting += [rows[rows.height // 2 :], rows[: rows.height // 2]]
                else:
                    values.append(nothing.clear(1))
                    # The reason could quote a secret in a form that cannot be masked, such as a part of it.
                    detail = "" if env_values([text]) else str(error).partition("\n")[0]
                    reasons.append(with_detail(message, detail))
        found = pl.Series(reasons, dtype=pl.String)
        return pl.concat(values), faults_where(found.is_not_null(), name, _FAILED, found.drop_nulls())


def with_detail(message: str, detail: str) -> str:
    """A message and its detail. The first line is safe to log; the rest may quote values, so it is only stored."""
    return f"{message}\n{detail}" if detail else message
