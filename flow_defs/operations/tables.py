"""A target's rows."""

from typing import Any

from flow_defs.problems import UsageError, suggest
from flow_defs.records.dtypes import stored_type
from flow_defs.services import Services
from flow_defs.spec.targets import Target
from flow_defs.storage.sql import Sql, literal, quote, quoted
from flow_defs.targets.change import Match


def target_named(services: Services, name: str) -> Target:
    targets = services.settings.targets
    if name not in targets:
        raise UsageError(f"There is no target '{name}'. {suggest(name, targets)}")
    return targets[name]


def as_arrow(services: Services, name: str) -> Any:
    """Without rows if nothing has been loaded."""
    target_named(services, name)
    with services.sql() as sql:
        query = services.warehouse.query(sql, name, services.warehouse.table(name).snapshot(sql))
        return sql.connection.sql(query).to_arrow_table()


def rows_as_text(
    services: Services, sql: Sql, name: str, limit: int, offset: int, having: tuple[str, str] | None = None
) -> tuple[list[str], list[tuple[str | None, ...]]]:
    """The columns and one page. `having` is a column, and the value that the rows have in it."""
    table, condition = services.warehouse.table(name), "true"
    if having is None:
        snapshot = table.first_rows(sql, offset + limit)
    else:
        match = _match(sql, target_named(services, name), *having)
        snapshot, condition = table.snapshot(sql, matching=match), match.found("s")
    query = services.warehouse.query(sql, name, snapshot)
    columns = list(sql.types(query))
    page = f"SELECT {quoted(columns)} FROM ({query}) s WHERE {condition} LIMIT {limit} OFFSET {offset}"
    return columns, sql.rows(f"SELECT COLUMNS(*)::VARCHAR FROM ({page})")


def _match(sql: Sql, target: Target, column: str, text: str) -> Match:
    if column not in target.columns:
        raise UsageError("Choose one of the table's columns.")
    kind = target.columns[column]
    wanted = sql.table(f"SELECT try_cast({literal(text)} AS {stored_type(kind)}) AS {quote(column)}")
    if sql.exists(f"{wanted} WHERE {quote(column)} IS NULL"):
        raise UsageError(f"That is no value for {column}, which is of the type {kind}.")
    return Match((column,), wanted)
