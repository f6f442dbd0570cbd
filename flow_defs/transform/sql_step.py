"""A SQL step over the whole load, spilling to disk when it has to."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import duckdb
import polars as pl

from flow_defs.records.rejects import ABSENT, IDENTITY
from flow_defs.storage.sql import Sql, literal, quote, quoted
from flow_defs.transform.expressions import BIND_ERRORS, RECORD_ERRORS, with_json
from flow_defs.transform.lineage import carried_along, check_names, untraced
from flow_defs.transform.python_step import StepFailure
from flow_defs.transform.syntax import carried, explain, nodes, parse_query

_ORIGIN = "__origin"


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
        self.counts: Counter[str] = Counter()
        self.json_types: dict[str, str] = {}

    def run(self, gathered: str, json_types: Mapping[str, str]) -> Iterator[pl.DataFrame]:
        """`gathered` is a query for the load's rows in order. All rows of one record come out together."""
        sql = self._sql
        columns = list(sql.types(gathered))
        fields = [name for name in columns if not name.startswith("__")]
        given = sql.table(gathered)
        sql.run(f"CREATE OR REPLACE TEMP TABLE input AS FROM {with_json(given, fields, json_types)}")
        types = bind_query(sql, self._query, fields)
        self.json_types = {name: kind for name, kind in types.items() if "JSON" in kind}
        tracing = None if any(name.lower() == "rowid" for name in fields) else self._with_origins(list(types))
        try:
            result = sql.table(tracing or self._query)
        except RECORD_ERRORS as error:
            raise StepFailure(f"{self._stage} failed on a value, with a {type(error).__name__}.", str(error)) from None
        values = ", ".join(f"r.{quote(name)}::{kind} AS {quote(name)}" for name, kind in types.items())
        records = sql.count(f"(SELECT DISTINCT {quoted(IDENTITY)} FROM {given})")
        if tracing and not sql.exists(f"{result} WHERE {_ORIGIN} IS NULL"):
            joined = f"{result} r JOIN {given} g ON g.rowid = r.{_ORIGIN}"
            self.counts["filtered"] = records - sql.count(f"(SELECT DISTINCT {quoted(IDENTITY, 'g')} FROM {joined})")
            hidden = quoted(carried_along(columns, list(types)), "g")
            yield from _whole_records(sql.frames(f"SELECT {values}, {hidden} FROM {joined} ORDER BY g.rowid, r.rowid"))
            return
        growth = sql.count(result) - records
        self.counts["added" if growth > 0 else "filtered"] = abs(growth)
        last = sql.frame(f"SELECT {quoted(carried_along(columns, []))} FROM {given} ORDER BY rowid DESC LIMIT 1")
        marks = [name for name in columns if name.startswith(ABSENT) and sql.exists(f"{given} WHERE {quote(name)}")]
        number = 1
        for frame in sql.frames(f"SELECT {values} FROM {result} r"):
            yield untraced(frame, last, [mark.removeprefix(ABSENT) for mark in marks], number)
            number += frame.height

    def _with_origins(self, columns: list[str]) -> str | None:
        """The query with one more column, the input row of each result row; None if its rows have no such origin."""
        tree = parse_query(self._sql, self._query)
        node = tree["statements"][0]["node"]
        if node["type"] != "SELECT_NODE" or node["group_sets"] or node["aggregate_handling"] != "STANDARD_HANDLING":
            return None
        if any(modifier["type"] == "DISTINCT_MODIFIER" for modifier in node["modifiers"]):
            return None
        inputs = [table for table in _joined_tables(node["from_table"]) if table["table_name"].lower() == "input"]
        if len(inputs) != 1 or any(entry["key"].lower() == "input" for entry in node["cte_map"]["map"]):
            return None
        addition = parse_query(self._sql, f"SELECT {quote(inputs[0]['alias'] or 'input')}.rowid AS {_ORIGIN}")
        node["select_list"].append(next(n for n in nodes(addition) if n.get("class") == "COLUMN_REF"))
        # An aggregate without GROUP BY shows itself only now, by failing to bind.
        with suppress(duckdb.Error):
            query: str = self._sql.value(f"SELECT json_deserialize_sql({literal(json.dumps(tree))})")
            if list(self._sql.types(query)) == [*columns, _ORIGIN]:
                return query
        return None


def _joined_tables(source: dict[str, Any]) -> list[dict[str, Any]]:
    if source["type"] == "JOIN":
        return _joined_tables(source["left"]) + _joined_tables(source["right"])
    return [source] if source["type"] == "BASE_TABLE" else []


def _whole_records(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    held = None
    for frame in frames:
        rows = frame if held is None else pl.concat([held, frame])
        of_last = pl.all_horizontal(pl.col(name) == pl.col(name).last() for name in IDENTITY)
        held = rows.filter(of_last)
        yield rows.filter(~of_last)
    if held is not None:
        yield held
