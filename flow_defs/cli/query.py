"""flow query."""

import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flow_defs.cli import console
from flow_defs.cli.console import JsonOption, ProjectOption
from flow_defs.problems import UsageError, plural, some

if TYPE_CHECKING:
    import polars as pl

    from flow_defs.services import Services
    from flow_defs.storage.sql import Sql

_SHOWN = 1000


def query(
    statement: Annotated[str, typer.Argument(metavar="SQL", help="A DuckDB query. Each target is a table.")],
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Query the targets by name."""
    import duckdb

    from flow_defs.services import Services
    from flow_defs.storage.sql import Sql
    from flow_defs.transaction.retries import as_outage
    from flow_defs.transform.syntax import parse_query

    opened = console.open_project(project)
    targets = list(opened.settings.targets)
    with Services(opened, leaves_no_trace=True) as services, Sql(services.scratch, for_user_query=True) as sql:
        tree = parse_query(sql, statement)
        try:
            _create_views(services, sql, targets, tree)
            relation = sql.connection.sql(statement)
            columns = _distinct(relation.columns)
            types = [str(kind) for kind in relation.types]
            shown = relation.project(_select_list(columns, types))
            if not as_json:
                shown = shown.limit(_SHOWN + 1)
            frames = sql.frames(f"FROM {sql.table_of(shown)}")
        except duckdb.Error as error:
            hint = f"\nThe targets are: {some(targets, 30)}." if isinstance(error, duckdb.CatalogException) else ""
            raise as_outage(error) or UsageError(f"{error}{hint}") from None
        if as_json:
            is_json = [kind == "JSON" for kind in types]
            console.print_json_items(_as_json(row, columns, is_json) for row in _rows(frames))
            return
        rows = list(_rows(frames))
    console.print_table(columns, rows[:_SHOWN])
    console.say(plural(len(rows), "row") if len(rows) <= _SHOWN else f"The first {_SHOWN:,} rows. For all, use --json.")


def _create_views(services: "Services", sql: "Sql", targets: list[str], tree: dict[str, Any]) -> None:
    """Makes a view of each target that the query names, or of all if it lists tables."""
    from flow_defs.storage.sql import quote
    from flow_defs.transform.syntax import nodes

    named = {str(node.get("table_name", "")).strip('"').casefold() for node in nodes(tree)}
    lists_tables = any(node.get("type") == "SHOW_REF" for node in nodes(tree))
    for name in targets:
        is_named = name.casefold() in named
        if is_named or lists_tables:
            # Only the tables that the query names are opened, so another's server may be down.
            snapshot = services.warehouse.table(name).snapshot(sql) if is_named else None
            sql.run(f"CREATE VIEW {quote(name)} AS {services.warehouse.query(sql, name, snapshot)}")


def _select_list(columns: list[str], types: list[str]) -> str:
    """The result's columns by position, under distinct names and in types that Polars can hold."""
    from flow_defs.storage.sql import quote
    from flow_defs.transform.syntax import carried

    return ", ".join(
        f"#{index}::{carried(kind)} AS {quote(name)}"
        for index, (name, kind) in enumerate(zip(columns, types, strict=True), start=1)
    )


def _distinct(columns: list[str]) -> list[str]:
    names: dict[str, str] = {}
    for column in columns:
        candidates = (column if number == 0 else f"{column}_{number}" for number in range(len(columns) + 1))
        name = next(candidate for candidate in candidates if candidate.casefold() not in names)
        names[name.casefold()] = name
    return list(names.values())


def _rows(frames: Iterator["pl.DataFrame"]) -> Iterator[tuple[Any, ...]]:
    return (row for frame in frames for row in frame.iter_rows())


def _as_json(row: tuple[Any, ...], columns: list[str], is_json: list[bool]) -> str:
    members = (
        f"{json.dumps(name)}: {value if raw and value is not None else _dumps(value)}"
        for name, value, raw in zip(columns, row, is_json, strict=True)
    )
    return f"{{{', '.join(members)}}}"


def _dumps(value: Any) -> str:
    return json.dumps(_finite(value), default=console.plain)


def _finite(value: Any) -> Any:
    """The value with NaN and Infinity as text, since JSON has neither."""
    if isinstance(value, list):
        return list(map(_finite, value))
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
