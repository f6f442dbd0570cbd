"""What DuckDB's parser says of a user's SQL. Nothing here runs it."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import duckdb

from flow_defs.problems import UsageError, suggest
from flow_defs.storage.sql import Sql, literal
from flow_defs.transform.functions import define_functions

# Types that Polars cannot carry between steps, and narrow ones that would make later arithmetic overflow.
_AS_TEXT = re.compile(r'INTERVAL|UUID|ENUM\(.*|BIT|BIGNUM|TIME WITH TIME ZONE|UNION\(.*|VARIANT|"?NULL"?')
_WIDER = dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "UTINYINT", "USMALLINT", "UINTEGER"), "BIGINT")
_WIDER |= {"HUGEINT": "DECIMAL(38,0)", "UHUGEINT": "DECIMAL(38,0)"}


@dataclass(frozen=True)
class Parsed:
    text: str
    # The fields that it uses; and the one that it merely names, if that is all it does.
    fields: tuple[str, ...]
    only_field: str | None = None
    is_constant: bool = False

    @property
    def sql(self) -> str:
        # The line break ends a trailing comment.
        return f"({self.text}\n)"


def carried(duckdb_type: str) -> str:
    return "VARCHAR" if _AS_TEXT.fullmatch(duckdb_type) else _WIDER.get(duckdb_type, duckdb_type)


def find_field(name: str, fields: Iterable[str]) -> str | None:
    return next((field for field in fields if field.casefold() == name.casefold()), None)


def parse_query(sql: Sql, query: str) -> dict[str, Any]:
    """The query's syntax tree. The connection gains the functions that the query needs."""
    tree: dict[str, Any] = json.loads(sql.value(f"SELECT json_serialize_sql({literal(query)})"))
    if tree["error"]:
        reason = tree["error_message"] if tree["error_type"] == "parser" else "only a SELECT query is allowed here"
        raise UsageError(f"this is not valid SQL: {reason}")
    if len(tree["statements"]) != 1:
        raise UsageError("give exactly one query")
    define_functions(sql, query, nodes(tree))
    return tree


def parse_expression(sql: Sql, text: str, fields: Iterable[str]) -> Parsed:
    fields = list(fields)
    # A field's bare name always means the field, even `order` or `First Name`.
    if text.strip() in fields:
        return Parsed(text, (text.strip(),), text.strip())
    expression = _expression_tree(sql, text)
    used = _fields_used(expression, fields)
    is_name = expression["class"] == "COLUMN_REF" and len(expression["column_names"]) == 1
    only_field = used[0] if is_name and used else None
    return Parsed(text, used, only_field, is_constant=expression["class"] == "CONSTANT")


def _expression_tree(sql: Sql, text: str) -> dict[str, Any]:
    """The syntax tree of a text that must be one expression and nothing more."""
    node = parse_query(sql, f"SELECT {text}\n")["statements"][0]["node"]
    items: list[dict[str, Any]] = node.get("select_list", [])
    clauses = ("where_clause", "modifiers", "group_expressions", "having", "qualify")
    if len(items) != 1 or items[0]["alias"] or node["from_table"]["type"] != "EMPTY" or any(node[c] for c in clauses):
        raise UsageError('give one expression; put double quotes around a field with spaces, as in "First Name"')
    if any(inner.get("class") == "STAR" for inner in nodes(items[0])):
        raise UsageError("* and COLUMNS are for a `sql` step; name the fields here")
    return items[0]


def _fields_used(expression: dict[str, Any], fields: list[str]) -> tuple[str, ...]:
    names = []
    for node in nodes(expression):
        if node.get("class") == "COLUMN_REF":
            names += node["column_names"][:1]
    found = (find_field(name, fields) for name in names)
    return tuple(dict.fromkeys(field for field in found if field))


def nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        for child in tree.values():
            yield from nodes(child)
    elif isinstance(tree, list):
        for child in tree:
            yield from nodes(child)


def explain(error: duckdb.Error, fields: Iterable[str]) -> UsageError:
    """The error for a query that does not bind. Such a message is about names and types, never about rows."""
    reason = re.sub(r"^\w+( \w+)? Error: ", "", str(error).partition("\n")[0])
    if unknown := re.match(r'Referenced (?:column|table) "?(.+?)"? (?:was )?not found', reason):
        return UsageError(f"unknown field '{unknown[1]}'. {suggest(unknown[1], fields)} Text needs 'single quotes'.")
    if "WHERE clause cannot contain" in reason or "UNNEST not supported" in reason:
        return UsageError("an expression sees one record; use a `sql` step for aggregates and windows, or `explode`")
    return UsageError(reason)
