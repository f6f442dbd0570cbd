"""A SQL step over the whole load, spilling to disk when it has to."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import duckdb
import polars as pl

from flow_defs.problems import UsageError
from flow_defs.records.hidden_columns import IDENTITY
from flow_defs.storage.sql import Sql, literal, quote, quoted, subquery
from flow_defs.transform.expressions import BIND_ERRORS, RECORD_ERRORS, protect_json, with_json
from flow_defs.transform.lineage import (
    ORIGIN,
    Given,
    MadeFrom,
    check_names,
    count_growth,
    fits_a_float,
    reattach,
    refuse_replay,
    untraced,
)
from flow_defs.transform.parking import Parked, with_rows
from flow_defs.transform.python_step import StepFailure
from flow_defs.transform.record_batch import RecordBatch
from flow_defs.transform.syntax import carried, explain, find_field, nodes, parse_query

# How the names of aggregates begin that pick or rank a record, and add nothing up.
_PICKING_ONE_VALUE = (
    "min",
    "max",
    "arg",
    "first",
    "last",
    "any_value",
    "row_number",
    "rank",
    "dense_rank",
    "lag",
    "lead",
    "nth",
)
_NOT_THE_SAME_IN_EACH_CHUNK = re.compile(
    r"rowid|\b(?:now|today|age|ago|pg_\w+_time|\w+_timestamp)\s*\(|current_|localtime", re.IGNORECASE
)


def bind_query(sql: Sql, query: str, fields: list[str]) -> dict[str, str]:
    """The result's columns and types. `input` and the lookups must exist."""
    parse_query(sql, query)
    try:
        relation = sql.connection.sql(query)
    except (*BIND_ERRORS, *RECORD_ERRORS) as error:
        raise explain(error, fields) from None
    check_names(relation.columns)
    return {name: carried(str(kind)) for name, kind in zip(relation.columns, relation.types, strict=True)}


@dataclass(frozen=True)
class _QueryResult:
    # The temporary table that holds it, and the DuckDB type of each column.
    table: str
    types: Mapping[str, str]
    made_from: MadeFrom

    @property
    def select_list(self) -> str:
        return ", ".join(f"{quote(name)}::{kind} AS {quote(name)}" for name, kind in self.types.items())

    @property
    def json_types(self) -> dict[str, str]:
        return {name: kind for name, kind in self.types.items() if "JSON" in kind}

    def batch_like(self, batch: RecordBatch, rows: pl.DataFrame) -> RecordBatch:
        """A new batch at the same step, with these rows and the result's JSON types."""
        return replace(with_rows(batch, rows), json_types=self.json_types)


class SqlStep:
    def __init__(self, sql: Sql, query: str, stage: str) -> None:
        self._sql = sql
        self._query = query
        self._stage = stage

    def apply(self, parked: Sequence[Parked], *, is_late: bool) -> Iterator[RecordBatch]:
        sql = self._sql
        json_types = {name: kind for chunk in parked for name, kind in chunk.batch.json_types.items()}
        fields = self._fill_input(parked, json_types)
        types = bind_query(sql, self._query, fields)
        made_from = self._made_from(fields)
        has_own_rowid = any(name.lower() == "rowid" for name in fields)
        tracing = None if has_own_rowid else self._with_origins(list(types))
        result = _QueryResult(self._computed(tracing or self._query), types, made_from)
        if tracing and not sql.exists(f"{result.table} WHERE {ORIGIN} IS NULL"):
            yield from self._traced_batches(parked, result, json_types)
            return
        if is_late:
            # A query that takes each record by itself gives twice the rows for twice the records.
            sql.run("INSERT INTO input FROM input")
            if sql.count(self._computed(self._query)) != 2 * sql.count(result.table):
                raise refuse_replay()
        yield from self._untraced_batches(parked, result)

    def apply_by_itself(self, batch: RecordBatch) -> bool:
        """Applies a query that takes each record by itself, so that no chunk waits. False for any other."""
        if _NOT_THE_SAME_IN_EACH_CHUNK.search(" ".join([self._query, *batch.fields])):
            return False
        if not _takes_each_record_by_itself(parse_query(self._sql, self._query)):
            return False
        given, json_types = batch.rows.select(batch.fields), batch.json_types
        self._make_input(given.clear(), json_types)
        types = bind_query(self._sql, self._query, batch.fields)
        tracing = self._with_origins(list(types))
        if tracing is None:
            return False
        self._add_input(given, json_types)
        result = _QueryResult(subquery(tracing), types, self._made_from(batch.fields))
        with self._failing_on_values():
            rows = self._sql.frame(f"SELECT {result.select_list}, {ORIGIN} FROM {result.table}")
        batch.json_types = result.json_types
        reattach(batch, _with_exact_json(rows, given, json_types), result.made_from)
        return True

    def _traced_batches(
        self, parked: Sequence[Parked], result: _QueryResult, json_types: Mapping[str, str]
    ) -> Iterator[RecordBatch]:
        """Each input chunk again, with the result rows that come from its records."""
        sql = self._sql
        ordered = sql.table(f"SELECT {result.select_list}, {ORIGIN} FROM {result.table} ORDER BY {ORIGIN}, rowid")
        start, has_totals = 0, self._puts_totals_on_records()
        for chunk in parked:
            batch = result.batch_like(chunk.batch, chunk.rows())
            batch.counts["totals_on_records"] += has_totals
            of_chunk = f"{ORIGIN} >= {start} AND {ORIGIN} < {start + batch.rows.height}"
            rows = sql.frame(f"SELECT * REPLACE ({ORIGIN} - {start} AS {ORIGIN}) FROM {ordered} WHERE {of_chunk}")
            start += batch.rows.height
            reattach(batch, _with_exact_json(rows, batch.rows, json_types), result.made_from)
            yield batch

    def _untraced_batches(self, parked: Sequence[Parked], result: _QueryResult) -> Iterator[RecordBatch]:
        """An empty batch that counts the records added or filtered, and then the result rows as new records."""
        sql = self._sql
        account = result.batch_like(parked[0].batch, parked[0].batch.rows)
        records, made = sum(chunk.batch.records_in(chunk.rows(IDENTITY)) for chunk in parked), sql.count(result.table)
        count_growth(account, made - records)
        aggregates = self._aggregates()
        account.counts["combined"] += aggregates
        if aggregates or self._groups():
            account.counts.update(records_combined=records, rows_of_combined=made)
        yield account
        given = Given.of(chunk.rows() for chunk in parked)
        number = 1
        for frame in sql.frames(f"SELECT {result.select_list} FROM {result.table}"):
            rows = untraced(frame, given, result.made_from, number)
            yield replace(result.batch_like(account, rows), repeats=False)
            number += frame.height

    def _aggregates(self) -> bool:
        """Whether the query calls an aggregate function, other than over a window."""
        return bool(self._aggregate_functions(parse_query(self._sql, self._query), "FUNCTION"))

    def _groups(self) -> bool:
        return any(
            node.get("group_expressions") or node.get("aggregate_handling") == "FORCE_AGGREGATES"
            for node in nodes(parse_query(self._sql, self._query))
        )

    def _puts_totals_on_records(self) -> bool:
        """Whether a column adds up other records of the load, in a window or a subquery."""
        selected = [node["select_list"] for node in nodes(parse_query(self._sql, self._query)) if "select_list" in node]
        subqueries = [node for node in nodes(selected) if node.get("class") == "SUBQUERY" and _reads_input(node)]
        called = self._aggregate_functions(selected, "WINDOW") | self._aggregate_functions(subqueries, "FUNCTION")
        return any(not name.startswith(_PICKING_ONE_VALUE) for name in called)

    def _aggregate_functions(self, tree: Any, node_class: str) -> set[str]:
        called = {node["function_name"].lower() for node in nodes(tree) if node.get("class") == node_class}
        aggregates = "SELECT DISTINCT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'"
        return called and called.intersection(name for (name,) in self._sql.rows(aggregates))

    def _fill_input(self, parked: Sequence[Parked], json_types: Mapping[str, str]) -> list[str]:
        """Fills the table `input`, where a row's `rowid` is its place in the load. Returns its columns."""
        shape = pl.concat([chunk.batch.rows.select(chunk.batch.fields) for chunk in parked], how="diagonal_relaxed")
        self._make_input(shape, json_types)
        for chunk in parked:
            rows = chunk.rows(chunk.batch.fields)
            for column in rows:
                if shape.schema[column.name].is_float() and not fits_a_float(column):
                    raise UsageError(f"'{column.name}' is a float in some chunks and too exact for one in others")
            self._add_input(rows, json_types)
        return shape.columns

    def _make_input(self, shape: pl.DataFrame, json_types: Mapping[str, str]) -> None:
        empty = self._sql.register(shape.with_columns(pl.col(pl.Null).cast(pl.String)))
        self._sql.run(f"CREATE TEMP TABLE input AS FROM {with_json(empty, shape.columns, json_types)}")

    def _add_input(self, rows: pl.DataFrame, json_types: Mapping[str, str]) -> None:
        self._sql.run(f"INSERT INTO input BY NAME FROM {self._sql.register(protect_json(rows, json_types), 'chunk')}")

    def _computed(self, query: str) -> str:
        with self._failing_on_values():
            return self._sql.table(query)

    @contextmanager
    def _failing_on_values(self) -> Iterator[None]:
        try:
            yield
        except RECORD_ERRORS as error:
            raise StepFailure(f"{self._stage} failed on a value, with a {type(error).__name__}.", str(error)) from None

    def _made_from(self, fields: list[str]) -> MadeFrom:
        """The fields that each named column mentions, at any depth of the query."""
        made_from: dict[str, list[str]] = {}
        for node in reversed(list(nodes(parse_query(self._sql, self._query)))):
            if node.get("class") and node.get("alias"):
                names = [n["column_names"][-1] for n in nodes(node) if n.get("class") == "COLUMN_REF"]
                sources = [field for name in names for field in (find_field(name, fields), *made_from.get(name, ()))]
                made_from[node["alias"]] = list(filter(None, sources))
        result = self._sql.types(self._query)
        return {name: sources for name, sources in made_from.items() if name in result}

    def _with_origins(self, columns: list[str]) -> str | None:
        """The query with one more column, the input row of each result row; None if its rows have no such origin."""
        tree = parse_query(self._sql, self._query)
        node = tree["statements"][0]["node"]
        if not _is_ungrouped_select(node) or not _has_traceable_modifiers(node):
            return None
        alias = _input_alias(node)
        if alias is None:
            return None
        addition = parse_query(self._sql, f"SELECT {quote(alias)}.rowid AS {ORIGIN}")
        node["select_list"].append(next(n for n in nodes(addition) if n.get("class") == "COLUMN_REF"))
        try:
            query: str = self._sql.value(f"SELECT json_deserialize_sql({literal(json.dumps(tree))})")
            found = list(self._sql.types(query))
        except duckdb.Error:
            # An aggregate without GROUP BY shows itself only now, by failing to bind.
            return None
        if found != [*columns, ORIGIN]:
            return None
        if any(map(_is_plain_distinct, node["modifiers"])):
            # Of equal rows the last one stays, as the later line would win.
            return f"SELECT {quoted(columns)}, max({ORIGIN}) AS {ORIGIN} FROM ({query}) GROUP BY ALL"
        return query


def _takes_each_record_by_itself(tree: dict[str, Any]) -> bool:
    """Apart from aggregates, which only binding shows."""
    node = tree["statements"][0]["node"]
    if not _is_ungrouped_select(node) or node["modifiers"] or node["cte_map"]["map"]:
        return False
    sees_others = (inner.get("class") in ("WINDOW", "SUBQUERY") or inner.get("sample") for inner in nodes(node))
    return node["from_table"]["type"] == "BASE_TABLE" and not any(sees_others)


def _reads_input(tree: Any) -> bool:
    return any(node.get("table_name", "").lower() == "input" for node in nodes(tree))


def _is_ungrouped_select(node: dict[str, Any]) -> bool:
    if node["type"] != "SELECT_NODE":
        return False
    return not node["group_sets"] and node["aggregate_handling"] == "STANDARD_HANDLING"


def _is_plain_distinct(modifier: dict[str, Any]) -> bool:
    return modifier["type"] == "DISTINCT_MODIFIER" and not modifier["distinct_on_targets"]


def _has_traceable_modifiers(node: dict[str, Any]) -> bool:
    """Whether the query has no DISTINCT ON, and nothing but ORDER BY beside a plain DISTINCT."""
    others = {modifier["type"] for modifier in node["modifiers"] if not _is_plain_distinct(modifier)}
    if any(map(_is_plain_distinct, node["modifiers"])):
        return others <= {"ORDER_MODIFIER"}
    return "DISTINCT_MODIFIER" not in others


def _input_alias(node: dict[str, Any]) -> str | None:
    """What the query calls the table `input`; None unless it selects from that very table, once."""
    inputs = [table for table in _joined_tables(node["from_table"]) if table["table_name"].lower() == "input"]
    if len(inputs) != 1 or any(entry["key"].lower() == "input" for entry in node["cte_map"]["map"]):
        return None
    return str(inputs[0]["alias"] or "input")


def _joined_tables(source: dict[str, Any]) -> list[dict[str, Any]]:
    if source["type"] == "JOIN":
        return _joined_tables(source["left"]) + _joined_tables(source["right"])
    return [source] if source["type"] == "BASE_TABLE" else []


def _with_exact_json(result: pl.DataFrame, given: pl.DataFrame, json_types: Mapping[str, str]) -> pl.DataFrame:
    """The result, in which JSON that the query only passed on has its own text back."""
    names = [name for name in json_types if result.schema.get(name) == given.schema.get(name) == pl.String]
    if not names:
        return result
    exact = given.select(names)[result[ORIGIN]]
    shown = protect_json(exact, json_types)
    return result.with_columns(
        exact[name].zip_with(result[name].eq_missing(shown[name]), result[name]) for name in names
    )
