"""A SQL step over the whole load, spilling to disk when it has to."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import duckdb
import polars as pl

from flow_defs.problems import UsageError
from flow_defs.storage.sql import Sql, literal, quote, quoted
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


def bind_query(sql: Sql, query: str, fields: list[str]) -> dict[str, str]:
    """The result's columns and types. `input` and the lookups must exist."""
    parse_query(sql, query)
    try:
        relation = sql.connection.sql(query)
    except (*BIND_ERRORS, *RECORD_ERRORS) as error:
        raise explain(error, fields) from None
    check_names(relation.columns)
    return {name: carried(str(kind)) for name, kind in zip(relation.columns, relation.types, strict=True)}


class SqlStep:
    def __init__(self, sql: Sql, query: str, stage: str) -> None:
        self._sql = sql
        self._query = query
        self._stage = stage

    def apply(self, parked: Sequence[Parked], *, is_replay: bool) -> Iterator[RecordBatch]:
        sql = self._sql
        json_types = {name: kind for chunk in parked for name, kind in chunk.work.json_types.items()}
        fields = self._fill_input(parked, json_types)
        types = bind_query(sql, self._query, fields)
        values = ", ".join(f"{quote(name)}::{kind} AS {quote(name)}" for name, kind in types.items())
        made_from = self._made_from(fields)

        def chunk_of(batch: RecordBatch, rows: pl.DataFrame) -> RecordBatch:
            return replace(with_rows(batch, rows), json_types={n: kind for n, kind in types.items() if "JSON" in kind})

        tracing = None if any(name.lower() == "rowid" for name in fields) else self._with_origins(list(types))
        result = self._computed(tracing or self._query)
        if tracing and not sql.exists(f"{result} WHERE {ORIGIN} IS NULL"):
            ordered, start = sql.table(f"SELECT {values}, {ORIGIN} FROM {result} ORDER BY {ORIGIN}, rowid"), 0
            for chunk in parked:
                batch = chunk_of(chunk.work, chunk.rows())
                of_chunk = f"{ORIGIN} >= {start} AND {ORIGIN} < {start + batch.rows.height}"
                rows = sql.frame(f"SELECT * REPLACE ({ORIGIN} - {start} AS {ORIGIN}) FROM {ordered} WHERE {of_chunk}")
                start += batch.rows.height
                reattach(batch, _with_exact_json(rows, batch.rows, json_types), made_from)
                yield batch
            return
        if is_replay:
            # A query that takes each record by itself gives twice the rows for twice the records.
            sql.run("INSERT INTO input FROM input")
            if sql.count(self._computed(self._query)) != 2 * sql.count(result):
                raise refuse_replay()
        account = chunk_of(parked[0].work, parked[0].work.rows)
        count_growth(account, sql.count(result) - sum(chunk.work.records_in(chunk.rows()) for chunk in parked))
        yield account
        given, number = Given.of(chunk.rows() for chunk in parked), 1
        for frame in sql.frames(f"SELECT {values} FROM {result}"):
            yield replace(chunk_of(account, untraced(frame, given, made_from, number)), repeats=False)
            number += frame.height

    def _fill_input(self, parked: Sequence[Parked], json_types: Mapping[str, str]) -> list[str]:
        """A row's `rowid` there is its place in the load."""
        shape = pl.concat([chunk.work.rows.select(chunk.work.fields) for chunk in parked], how="diagonal_relaxed")
        empty = self._sql.register(shape.with_columns(pl.col(pl.Null).cast(pl.String)))
        self._sql.run(f"CREATE TEMP TABLE input AS FROM {with_json(empty, shape.columns, json_types)}")
        for chunk in parked:
            rows = protect_json(chunk.rows().select(chunk.work.fields), json_types)
            for column in rows:
                if shape.schema[column.name].is_float() and not fits_a_float(column):
                    raise UsageError(f"'{column.name}' is a float in some chunks and too exact for one in others")
            self._sql.run(f"INSERT INTO input BY NAME FROM {self._sql.register(rows, 'chunk')}")
        return shape.columns

    def _computed(self, query: str) -> str:
        try:
            return self._sql.table(query)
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
        if node["type"] != "SELECT_NODE" or node["group_sets"] or node["aggregate_handling"] != "STANDARD_HANDLING":
            return None
        others = [m for m in node["modifiers"] if m["type"] != "DISTINCT_MODIFIER" or m["distinct_on_targets"]]
        is_distinct = len(others) < len(node["modifiers"])
        if any(m["type"] == "DISTINCT_MODIFIER" or (is_distinct and m["type"] != "ORDER_MODIFIER") for m in others):
            return None
        inputs = [table for table in _joined_tables(node["from_table"]) if table["table_name"].lower() == "input"]
        if len(inputs) != 1 or any(entry["key"].lower() == "input" for entry in node["cte_map"]["map"]):
            return None
        addition = parse_query(self._sql, f"SELECT {quote(inputs[0]['alias'] or 'input')}.rowid AS {ORIGIN}")
        node["select_list"].append(next(n for n in nodes(addition) if n.get("class") == "COLUMN_REF"))
        # An aggregate without GROUP BY shows itself only now, by failing to bind.
        with suppress(duckdb.Error):
            query: str = self._sql.value(f"SELECT json_deserialize_sql({literal(json.dumps(tree))})")
            if list(self._sql.types(query)) == [*columns, ORIGIN]:
                # Of equal rows the last one stays, as the later line would win.
                return (
                    f"SELECT {quoted(columns)}, max({ORIGIN}) AS {ORIGIN} FROM ({query}) GROUP BY ALL"
                    if is_distinct
                    else query
                )
        return None


def _joined_tables(source: dict[str, Any]) -> list[dict[str, Any]]:
    if source["type"] == "JOIN":
        return _joined_tables(source["left"]) + _joined_tables(source["right"])
    return [source] if source["type"] == "BASE_TABLE" else []


def _with_exact_json(result: pl.DataFrame, given: pl.DataFrame, json_types: Mapping[str, str]) -> pl.DataFrame:
    """JSON that the query only passed on gets its own text back."""
    names = [name for name in json_types if result.schema.get(name) == given.schema.get(name) == pl.String]
    if not names:
        return result
    exact = given.select(names)[result[ORIGIN]]
    shown = protect_json(exact, json_types)
    return result.with_columns(
        exact[name].zip_with(result[name].eq_missing(shown[name]), result[name]) for name in names
    )
